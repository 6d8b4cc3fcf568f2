import Proofs.Evaluator
import Proofs.Operations

/-! Progress and preservation: a well-typed program never gets stuck. -/

namespace Kina

variable {A : Arithmetic} {P : Program} {Φ : Instances} {Γ : Context} {σ : Sizes} {Δ : Ty Dim} {env : Value}

/-- `Awaits P Φ final stack τ`: given a `τ`, the stack ends with a `final`. -/
inductive Awaits (P : Program) (Φ : Instances) (final : Ty Int) : List Frame → Ty Int → Prop where
  | done {τ : Ty Int} : τ.Sub final → Awaits P Φ final [] τ
  | block {Γ : Context} {σ rest K} {env : Value} {Δ ρ τ : Ty Dim} {υ : Ty Int} : Γ σ → env.HasType P Φ (Δ.eval σ) →
      υ.Sub (ρ.eval σ) → Typed P Φ Γ (.pair ρ Δ) rest τ → Awaits P Φ final K (τ.eval σ) →
      Awaits P Φ final (.block σ env rest :: K) υ
  | for {Γ : Context} {σ index body K} {k : Nat} {start stop : Dim} {env : Value} {Δ ρ : Ty Dim} {υ : Ty Int} :
      Γ σ → env.HasType P Φ (Δ.eval σ) → υ.Sub (ρ.eval σ) → start.eval σ ≤ k →
      (∀ d ∈ (Ty.pair ρ Δ).dims, d.mentions index = false) →
      Typed P Φ (Γ.loop index start stop) (.pair ρ Δ) body ρ → Awaits P Φ final K (ρ.eval σ) →
      Awaits P Φ final (.for σ env index k (stop.eval σ) body :: K) υ
  | while {Γ : Context} {σ test body K} {env : Value} {Δ ρ : Ty Dim} {υ : Ty Int} :
      Γ σ → env.HasType P Φ (Δ.eval σ) → υ.Sub (ρ.eval σ) → Typed P Φ Γ (.pair ρ Δ) test .bool →
      Typed P Φ Γ (.pair ρ Δ) body ρ → Awaits P Φ final K (ρ.eval σ) →
      Awaits P Φ final (.while σ env test body :: K) υ
  | tested {Γ : Context} {σ test body K} {env v : Value} {Δ ρ : Ty Dim} {υ : Ty Int} :
      Γ σ → env.HasType P Φ (Δ.eval σ) → υ.Sub .bool → v.HasType P Φ (ρ.eval σ) →
      Typed P Φ Γ (.pair ρ Δ) test .bool → Typed P Φ Γ (.pair ρ Δ) body ρ → Awaits P Φ final K (ρ.eval σ) →
      Awaits P Φ final (.tested σ env test body v :: K) υ

/-- The state is well typed, and its run ends, if with a result, with a `final`. -/
inductive State.HasType (P : Program) (Φ : Instances) (final : Ty Int) : State → Prop where
  | run {Γ : Context} {σ term K} {env : Value} {Δ τ : Ty Dim} : Typed P Φ Γ Δ term τ → Γ σ →
      env.HasType P Φ (Δ.eval σ) → Awaits P Φ final K (τ.eval σ) → HasType P Φ final (.run σ env term K)
  | give {v : Value} {K τ} : v.HasType P Φ τ → Awaits P Φ final K τ → HasType P Φ final (.give v K)
  | failed : HasType P Φ final .failed

theorem Awaits.sub {final K} {τ ρ : Ty Int} (h : Awaits P Φ final K ρ) (sub : τ.Sub ρ) : Awaits P Φ final K τ := by
  cases h with
  | done s => exact .done (Ty.sub_trans sub s)
  | block m e s rest K => exact .block m e (Ty.sub_trans sub s) rest K
  | «for» m e s low fresh body K => exact .for m e (Ty.sub_trans sub s) low fresh body K
  | «while» m e s test body K => exact .while m e (Ty.sub_trans sub s) test body K
  | tested m e s v test body K => exact .tested m e (Ty.sub_trans sub s) v test body K

private theorem part_sound {v : Value} {τ ρ : Ty Dim} {k} (h : v.HasType P Φ (τ.eval σ)) (e : τ.part k = some ρ) :
    Gives (v.part k) (·.HasType P Φ (ρ.eval σ)) := by
  induction τ generalizing v k with
  | pair _ _ _ ih =>
    obtain _ | _ | ⟨first, rest⟩ := h
    cases k with
    | zero => cases e; exact .some first
    | succ k => exact (ih (k := k) rest e :)
  | _ => simp [Ty.part] at e

private theorem atom_sound (h : env.HasType P Φ (Δ.eval σ)) {a : Atom} {τ} (e : a.type Δ = some τ) :
    Gives (a.value env) (·.HasType P Φ (τ.eval σ)) := by
  induction a generalizing τ with
  | var => exact part_sound h e
  | unit => cases e; exact .some .unit
  | pair _ _ first rest =>
    simp only [Atom.type, Option.bind_eq_some_iff, Option.map_eq_some_iff] at e
    obtain ⟨_, a, _, b, rfl⟩ := e
    exact (first a).bind fun _ v => (rest b).map fun _ w => .pair v w
  | part _ _ whole =>
    obtain ⟨_, a, b⟩ := Option.bind_eq_some_iff.1 e
    exact (whole a).bind fun _ v => part_sound v b

private theorem Supplies.sound {a τ} (s : Supplies Γ Δ a τ) (m : Γ σ) (h : env.HasType P Φ (Δ.eval σ)) :
    Gives (a.value env) (·.HasType P Φ (τ.eval σ)) :=
  let ⟨_, e, sub⟩ := s; (atom_sound h e).imp fun _ => subtyping_sound m sub

private theorem tensors_sound {v : Value} {τ : Ty Dim} {ts} (h : v.HasType P Φ (τ.eval σ)) (e : τ.tensors = some ts) :
    Gives v.tensors (Pointwise (Tensor.Fits σ) · ts) := by
  induction τ generalizing v ts with
  | unit => cases h; cases e; exact .some .nil
  | pair first _ _ ih =>
    cases first <;> simp only [Ty.tensors, Option.map_eq_some_iff, reduceCtorEq] at e
    obtain ⟨_, e, rfl⟩ := e
    cases h with | pair x rest => cases x with | tensor x => exact (ih rest e).map fun _ => .cons x
  | _ => cases e

private theorem truth_sound {v : Value} (h : v.HasType P Φ .bool) : Gives v.truth fun _ => True := by
  cases h with
  | @tensor x _ h =>
    obtain ⟨shape, data⟩ := x
    obtain ⟨rfl, size, -⟩ := h
    have : 0 < data.size := by simp only [volume] at size; omega
    exact ⟨_, by simp [Value.truth, this]; rfl, trivial⟩

private theorem Ty.map_congr {δ ε : Type} {f g : δ → ε} {τ : Ty δ} (h : ∀ d ∈ τ.dims, f d = g d) :
    τ.map f = τ.map g := by
  induction τ with
  | tensor t => obtain ⟨_ | _, s⟩ := t <;> simpa [Ty.map, TensorType.map, Element.map, Ty.dims] using h
  | unit => rfl
  | pair _ _ a b | fn _ _ a b => rw [Ty.dims, List.forall_mem_append] at h; simp only [Ty.map, a h.1, b h.2]

private theorem Ty.map_map {δ ε ζ : Type} {f : δ → ε} {g : ε → ζ} {τ : Ty δ} : (τ.map f).map g = τ.map (g ∘ f) := by
  induction τ with
  | tensor t => obtain ⟨_ | _, s⟩ := t <;> simp [Ty.map, TensorType.map, Element.map]
  | _ => simp only [Ty.map, *]

private theorem eval_set {d : Dim} {index k} (h : d.mentions index = false) : d.eval (σ.set index k) = d.eval σ := by
  induction d <;> simp_all [Dim.mentions, Dim.eval, Sizes.set]

private theorem type_set {τ : Ty Dim} {name} (k) (h : ∀ d ∈ τ.dims, d.mentions name = false) :
    τ.eval (σ.set name k) = τ.eval σ :=
  Ty.map_congr fun d mem => eval_set (h d mem)

private theorem finder_sound {finder : Finder} {name π bound ρ} {v : Value} (h : v.HasType P Φ (Ty.eval σ π))
    (gives : finder.gives name π = some (bound, ρ)) (new : ∀ d ∈ π.dims, d.mentions name = false) :
    Gives (finder.meaning v) fun found =>
      (∀ n ∈ bound, found.1 < n.eval σ) ∧ found.2.HasType P Φ (ρ.eval (σ.set name found.1)) := by
  unfold Finder.gives at gives
  split at gives <;> cases gives
  all_goals
    cases h
    rename_i x h
    obtain ⟨shape, data⟩ := x
    obtain ⟨rfl, size, elements⟩ := h
    simp only [TensorType.map, List.map, volume, Int.mul_one] at size
  next n =>
    have few := List.length_filter_le (data.getD · 0 != 0) (List.range data.size)
    rw [List.length_range] at few
    refine .some ⟨?_, .tensor ⟨by simp [TensorType.map, Dim.eval, Sizes.set], by simp [volume], fun v m => ?_⟩⟩
    · rintro _ ⟨⟩
      simp only [Dim.eval]
      omega
    · obtain ⟨k, kept, rfl⟩ := List.mem_map.1 m.val
      have := List.mem_range.1 (List.mem_filter.1 kept).1
      simp only [TensorType.map, Element.map, Element.Has, eval_set (new n (.head _)), Int.ofNat_eq_natCast]
      omega
  all_goals
    have one : 0 < data.size := by omega
    have has := elements _ (Array.getElem_mem one)
    refine Gives.map (Q := (· = data[0])) ⟨_, Array.getElem?_eq_getElem one, rfl⟩ ?_
    rintro _ rfl
    refine ⟨?_, .unit⟩
    rintro _ ⟨⟩
  exact (Int.toNat_of_nonneg has.1).symm ▸ has.2

section
variable {f : Function} {arguments : List Dim} (natural : ∀ d ∈ arguments, 0 ≤ d.eval σ)
include natural

/-- Substituting in the caller is evaluating in the callee. -/
private theorem dim_substitute (d : Dim) :
    (d.substitute (f.substitution arguments)).eval σ = d.eval (f.sizes (evalArguments σ arguments)) := by
  induction d with
  | var name =>
    cases h : arguments[f.generics.idxOf name]? with
    | none => simp [Dim.substitute, Function.substitution, dimAt, Function.sizes, evalArguments, Dim.eval, h]
    | some d =>
      have := natural d (List.mem_of_getElem? h)
      simp [Dim.substitute, Function.substitution, dimAt, Function.sizes, evalArguments, Dim.eval, h,
        Int.max_eq_left this]
  | _ => simp only [Dim.substitute, Dim.eval, *]

private theorem fact_substitute (φ : Fact) :
    (φ.substitute (f.substitution arguments)).eval σ = φ.eval (f.sizes (evalArguments σ arguments)) := by
  induction φ <;> simp only [Fact.substitute, Fact.eval, dim_substitute natural, *]

private theorem type_substitute (τ : Ty Dim) :
    Ty.eval σ (τ.map (·.substitute (f.substitution arguments))) = τ.eval (f.sizes (evalArguments σ arguments)) :=
  Ty.map_map.trans (Ty.map_congr fun d _ => dim_substitute natural d)

end

private theorem run_steps (typed : WellTyped P Φ) {final term τ K} (m : Γ σ) (e : env.HasType P Φ (Δ.eval σ))
    (h : Typed P Φ Γ Δ term τ) (stack : Awaits P Φ final K (τ.eval σ)) :
    ∃ s, Step A P (.run σ env term K) s ∧ s.HasType P Φ final := by
  have awaits {ρ} (sub : Γ.Sub ρ τ) := stack.sub (Context.sub_eval m sub)
  cases h with
  | T_Yield a => obtain ⟨v, value, h⟩ := a.sound m e; exact ⟨_, .E_Yield value, .give h stack⟩
  | T_Block _ statement rest => exact ⟨_, .E_Block, .run statement m e (.block m e (Ty.sub_refl _) rest stack)⟩
  | @T_Tensor _ _ op _ _ r _ types premises sub =>
    obtain ⟨_, a, b⟩ := Option.bind_eq_some_iff.1 types
    obtain ⟨xs, operands, fit⟩ := (atom_sound e a).bind fun _ v => tensors_sound v b
    obtain ⟨formed, rule⟩ := at_and.1 (premises.at m)
    have natural : ∀ n ∈ r.shape.map (Dim.eval σ), 0 ≤ n := List.forall_mem_map.2 fun d mem =>
      (at_natural.1 (at_each.1 formed d (by obtain ⟨_ | _, _⟩ := r <;> simp_all [Ty.dims]))).2
    obtain ⟨y, result, fits⟩ := Op.sound (A := A) natural rule fit
    refine ⟨_, .E_Tensor operands result, ?_⟩
    split
    next => exact .failed
    next passes => exact .give (.tensor (fits (Bool.eq_false_iff.2 passes))) (awaits sub)
  | T_Find a gives new _ rest =>
    have new := at_need.1 (new.at m)
    simp only [Ty.dims, List.forall_mem_append] at new
    obtain ⟨⟨k, _⟩, found, high, h⟩ := (atom_sound e a).bind fun _ v => finder_sound v gives new.1
    rw [← type_set k new.2.2] at e
    rw [← type_set k new.2.1] at stack
    exact ⟨_, .E_Find found, .run rest ⟨σ, k, m, high, rfl⟩ (.pair h e) stack⟩
  | T_Lambda body sub => exact ⟨_, .E_Lambda, .give (.closure m e body (Ty.sub_refl _) (Ty.sub_refl _)) (awaits sub)⟩
  | T_Apply f a sub =>
    obtain ⟨_, function, closure⟩ := atom_sound e f
    obtain ⟨v, value, h⟩ := a.sound m e
    cases closure with
    | closure m' e' body parameters result =>
      exact ⟨_, .E_Apply function value, .run body m' (.pair (h.sub parameters) e') ((awaits sub).sub result)⟩
  | @T_Call _ _ name arguments _ _ f found premises checked a sub =>
    obtain ⟨v, value, h⟩ := a.sound m e
    have premises := premises.at m
    simp only [callable, at_and, at_each, at_natural, at_prove] at premises
    have natural d mem := (premises.2.1 d mem).2
    have stack := awaits sub
    rw [type_substitute natural] at h stack
    obtain ⟨_, _, rfl, -⟩ := List.lookup_eq_some_iff.1 found
    refine ⟨_, .E_Call found value natural, .run (typed name f (by simp)).2 ?_ (.pair h .unit) stack⟩
    exact ⟨⟨_, checked σ m, rfl⟩, fun φ mem => fact_substitute natural φ ▸ premises.2.2 φ mem⟩
  | T_If _ yes no =>
    refine ⟨_, .E_If, ?_⟩
    split
    next holds => exact .run yes ⟨m, holds⟩ e stack
    next fails => exact .run no ⟨m, by simpa [Fact.eval] using fails⟩ e stack
  | T_IfValue a yes no =>
    obtain ⟨b, truth, -⟩ := (a.sound m e).bind fun _ => truth_sound
    exact ⟨_, .E_IfValue truth, by split <;> exact .run ‹_› m e stack⟩
  | T_For premises a body sub =>
    obtain ⟨v, value, h⟩ := a.sound m e
    have premises := premises.at m
    simp only [countable, fresh, at_and, at_need, at_natural] at premises
    exact ⟨_, .E_For value premises.2.1.2,
      .give h (.for m e (Ty.sub_refl _) (Int.self_le_toNat _) premises.1 body (awaits sub))⟩
  | T_While a test body sub =>
    obtain ⟨v, value, h⟩ := a.sound m e
    exact ⟨_, .E_While value, .give h (.while m e (Ty.sub_refl _) test body (awaits sub))⟩
  | T_Require => exact ⟨_, .E_Require, .failed⟩

private theorem give_steps {final τ frame K} {v : Value} (h : v.HasType P Φ τ)
    (stack : Awaits P Φ final (frame :: K) τ) : ∃ s, Step A P (.give v (frame :: K)) s ∧ s.HasType P Φ final := by
  cases stack with
  | block m e sub rest stack => exact ⟨_, .E_BlockNext, .run rest m (.pair (h.sub sub) e) stack⟩
  | @«for» Γ σ index _ _ k start stop _ Δ ρ _ m e sub low fresh body stack =>
    refine ⟨_, .E_ForNext, ?_⟩
    split
    next high =>
      have same := type_set (σ := σ) k fresh
      refine .run body ⟨σ, k, m, low, high, rfl⟩ (same ▸ .pair (h.sub sub) e) ?_
      rw [show ρ.eval (σ.set index k) = ρ.eval σ from (Ty.pair.inj same).1]
      exact .for m e (Ty.sub_refl _) (by omega) fresh body stack
    next => exact .give (h.sub sub) stack
  | «while» m e sub test body stack =>
    exact ⟨_, .E_WhileTest,
      .run test m (.pair (h.sub sub) e) (.tested m e (Ty.sub_refl _) (h.sub sub) test body stack)⟩
  | tested m e sub carried test body stack =>
    obtain ⟨b, truth, -⟩ := truth_sound (h.sub sub)
    refine ⟨_, .E_WhileNext truth, ?_⟩
    split
    · exact .run body m (.pair carried e) (.while m e (Ty.sub_refl _) test body stack)
    · exact .give carried stack

private theorem State.HasType.steps (typed : WellTyped P Φ) {final} {s : State} (h : s.HasType P Φ final) :
    s.isFinal = true ∨ ∃ s', Step A P s s' ∧ s'.HasType P Φ final := by
  cases h with
  | run h m e stack => exact .inr (run_steps typed m e h stack)
  | @give _ K _ h stack =>
    cases K with
    | nil => exact .inl rfl
    | cons => exact .inr (give_steps h stack)
  | failed => exact .inl rfl

theorem progress (typed : WellTyped P Φ) {final} {s : State} (h : s.HasType P Φ final) :
    s.isFinal = true ∨ ∃ s', Step A P s s' :=
  (h.steps typed).imp id fun ⟨s', step, _⟩ => ⟨s', step⟩

theorem preservation (typed : WellTyped P Φ) {final} {s s' : State} (h : s.HasType P Φ final)
    (step : Step A P s s') : s'.HasType P Φ final := by
  obtain done | ⟨_, other, h⟩ := h.steps (A := A) typed
  · cases step <;> cases done
  · exact other.deterministic step ▸ h

/-- With `Instances.all`, this is for all the sizes that meet a function's `where` facts. -/
theorem soundness (typed : WellTyped P Φ) : Safe A P Φ := by
  intro name f arguments operands declared checked facts fit s steps
  have h : (f.start arguments operands).HasType P Φ (f.results.eval (f.sizes arguments)) :=
    .run (typed name f declared).2 ⟨⟨_, checked, rfl⟩, facts⟩ (.pair fit .unit) (.done (Ty.sub_refl _))
  generalize f.start arguments operands = first at h steps
  induction steps with
  | step step _ ih => exact ih (preservation typed h step)
  | refl =>
    refine ⟨fun ⟨unfinished, stuck⟩ => ?_, ?_⟩
    · obtain done | ⟨_, step⟩ := progress (A := A) typed h
      · exact Bool.noConfusion (done ▸ unfinished)
      · exact stuck _ step
    · rintro v rfl
      cases h with | give h stack => cases stack with | done sub => exact h.sub sub

end Kina
