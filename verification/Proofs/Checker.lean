import Proofs.Soundness
import Tool.Checker

/-! What the checker accepts is well typed, and so safe, at the sizes that it was given. -/

namespace Kina

variable {Γ : Context} {Ω : Cases} {P : Program} {calls : List (String × List Nat)}

/-- The instances in a list. -/
def Instances.among (calls : List (String × List Nat)) : Instances := fun name arguments => (name, arguments) ∈ calls

private theorem demand_sound {rule p} (h : Ω.demand rule p = []) (covers : ∀ σ, Γ σ → σ ∈ Ω) : Γ.Grants p := by
  simp [Cases.demand, Cases.grants] at h
  exact ⟨h.1, fun σ m => h.2 σ (covers σ m)⟩

private theorem subtensor_sound {t t'} (h : Γ.Grants (subtensor t t')) : Γ.Sub (.tensor t) (.tensor t') := by
  obtain ⟨e, s⟩ := t
  obtain ⟨e', s'⟩ := t'
  obtain ⟨elements, shapes⟩ := Context.grants_and.1 h
  clear h
  dsimp only at elements shapes
  refine .S_Tensor ?_ ?_
  · cases e <;> cases e'
    · cases of_decide_eq_true elements.1; exact .same
    · cases elements.1
    · cases of_decide_eq_true elements.1; exact .S_Integer
    · exact .S_Index elements.2
  · induction s generalizing s' with
    | nil => cases s' with
      | nil => exact .nil
      | cons => cases shapes.1
    | cons _ _ ih => cases s' with
      | nil => cases shapes.1
      | cons =>
        obtain ⟨first, rest⟩ := Context.grants_and.1 shapes
        have same σ m := of_decide_eq_true (first.2 σ m)
        exact .cons ⟨fun σ m => decide_eq_true (Int.le_of_eq (same σ m)),
          fun σ m => decide_eq_true (Int.le_of_eq (same σ m).symm)⟩ (ih _ rest)

private theorem subtype_either {τ ρ} :
    (Γ.Grants (subtype false τ ρ) → Γ.Sub τ ρ) ∧ (Γ.Grants (subtype true τ ρ) → Γ.Sub ρ τ) := by
  induction τ generalizing ρ <;> cases ρ <;> try exact ⟨fun h => Bool.noConfusion h.1, fun h => Bool.noConfusion h.1⟩
  case tensor.tensor => exact ⟨subtensor_sound, subtensor_sound⟩
  case unit.unit => exact ⟨fun _ => .S_Unit, fun _ => .S_Unit⟩
  case pair.pair a b _ _ =>
    simp only [subtype, Context.grants_and]
    exact ⟨fun h => .S_Tuple (a.1 h.1) (b.1 h.2), fun h => .S_Tuple (a.2 h.1) (b.2 h.2)⟩
  case fn.fn a b _ _ =>
    simp only [subtype, Context.grants_and]
    exact ⟨fun h => .S_Function (a.2 h.1) (b.1 h.2), fun h => .S_Function (a.1 h.1) (b.2 h.2)⟩

theorem subtype_sound {τ ρ} (h : Γ.Grants (subtype false τ ρ)) : Γ.Sub τ ρ := subtype_either.1 h

private theorem supply_sound {Δ a τ} (h : Γ.Grants (supply Δ a τ)) : Supplies Γ Δ a τ := by
  unfold supply at h
  split at h
  next found => exact ⟨_, found, subtype_sound h⟩
  next => cases h.1

private theorem loop_covers {index start stop} (covers : ∀ σ, Γ σ → σ ∈ Ω) :
    ∀ σ, Γ.loop index start stop σ → σ ∈ Ω.loop index start stop := by
  rintro _ ⟨σ, k, m, low, high, rfl⟩
  exact List.mem_flatMap.2 ⟨σ, covers σ m, List.mem_map.2 ⟨k, by simp; omega, rfl⟩⟩

theorem Term.faults_sound {term : Term} {Δ τ} (h : term.faults P calls Ω Δ τ = []) (covers : ∀ σ, Γ σ → σ ∈ Ω) :
    Typed P (.among calls) Γ Δ term τ := by
  induction term generalizing Γ Ω Δ τ <;> simp only [Term.faults, List.append_eq_nil_iff] at h
  case yield => exact .T_Yield (supply_sound (demand_sound h covers))
  case bind statement rest => exact .T_Block (demand_sound h.1.1 covers) (statement h.1.2 covers) (rest h.2 covers)
  case tensor =>
    split at h
    next found =>
      obtain ⟨rule, sub⟩ := Context.grants_and.1 (demand_sound h covers)
      exact .T_Tensor found rule (subtype_sound sub)
    next => cases h
  case find rest =>
    split at h <;> try split at h
    next _ _ typed _ bound _ gives =>
      simp only [List.append_eq_nil_iff] at h
      have inner name σ (m : Γ.bind name (some bound) σ) : σ ∈ Ω.loop name (.lit 0) bound :=
        let ⟨σ, k, m, high, same⟩ := m
        loop_covers covers _ ⟨σ, k, m, Int.natCast_nonneg k, high _ rfl, same⟩
      exact .T_Find typed gives (demand_sound h.1.1 covers) (demand_sound h.1.2 (inner _)) (rest h.2 (inner _))
    all_goals cases h
  case lambda body => exact .T_Lambda (body h.2 covers) (subtype_sound (demand_sound h.1 covers))
  case apply =>
    split at h
    next found =>
      obtain ⟨a, sub⟩ := Context.grants_and.1 (demand_sound h covers)
      exact .T_Apply found (supply_sound a) (subtype_sound sub)
    next => cases h
  case call =>
    split at h
    next found =>
      obtain ⟨premises, h⟩ := Context.grants_and.1 (demand_sound h covers)
      simp only [Context.grants_and] at h
      exact .T_Call found premises (fun σ m => at_need.1 (h.1.at m) σ (covers σ m)) (supply_sound h.2.1)
        (subtype_sound h.2.2)
    next => cases h
  case ifFact yes no =>
    have given φ σ (m : Γ.given φ σ) : σ ∈ Ω.given φ := List.mem_filter.2 ⟨covers σ m.1, m.2⟩
    exact .T_If (demand_sound h.1.1 covers) (yes h.1.2 (given _)) (no h.2 (given _))
  case ifValue yes no => exact .T_IfValue (supply_sound (demand_sound h.1.1 covers)) (yes h.1.2 covers) (no h.2 covers)
  case «for» body =>
    obtain ⟨premises, types⟩ := Context.grants_and.1 (demand_sound h.1 covers)
    rw [Context.grants_and] at types
    exact .T_For premises (supply_sound types.1) (body h.2 (loop_covers covers)) (subtype_sound types.2)
  case «while» test body =>
    obtain ⟨a, sub⟩ := Context.grants_and.1 (demand_sound h.1.1 covers)
    exact .T_While (supply_sound a) (test h.1.2 covers) (body h.2 covers) (subtype_sound sub)
  case fail => exact .T_Require

theorem checker_sound (h : P.faults calls = []) : WellTyped P (.among calls) := by
  intro name f declared
  obtain ⟨signature, body⟩ := List.append_eq_nil_iff.1 (List.flatMap_eq_nil_iff.1 h _ declared)
  have covers σ (m : f.context (Instances.among calls name) σ) : σ ∈ f.cases name calls := by
    obtain ⟨⟨arguments, listed, rfl⟩, facts⟩ := m
    exact List.mem_filter.2 ⟨List.mem_map.2 ⟨_, List.mem_filter.2 ⟨listed, by simp⟩, rfl⟩, List.all_eq_true.2 facts⟩
  exact ⟨demand_sound signature covers, Term.faults_sound body covers⟩

theorem checked_safe (A : Arithmetic) (h : P.faults calls = []) : Safe A P (.among calls) :=
  soundness (checker_sound h)

end Kina
