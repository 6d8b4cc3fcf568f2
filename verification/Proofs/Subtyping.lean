import Spec.Soundness

/-! Subtyping is a preorder, and a value of a type is a value of its supertypes. -/

namespace Kina

section
variable {δ ε : Type} {le : δ → δ → Prop}

private theorem Sub.refl_of (refl : ∀ d, le d d) : ∀ τ, Sub le τ τ
  | .tensor ⟨e, s⟩ => .S_Tensor (by cases e <;> constructor; exact refl _) <| by
    induction s with
    | nil => exact .nil
    | cons d _ ih => exact .cons ⟨refl d, refl d⟩ ih
  | .unit => .S_Unit
  | .pair a b => .S_Tuple (refl_of refl a) (refl_of refl b)
  | .fn a b => .S_Function (refl_of refl a) (refl_of refl b)

private theorem Pointwise.trans {R : δ → δ → Prop} (trans : ∀ {a b c}, R a b → R b c → R a c) {s t u}
    (h : Pointwise R s t) (k : Pointwise R t u) : Pointwise R s u := by
  induction h generalizing u with
  | nil => exact k
  | cons r _ ih => cases k with | cons r' k => exact .cons (trans r r') (ih k)

private theorem Sub.trans_of (trans : ∀ {a b c}, le a b → le b c → le a c) {τ ρ υ} (h : Sub le τ ρ)
    (k : Sub le ρ υ) : Sub le τ υ := by
  induction ρ generalizing τ υ with
  | tensor =>
    obtain ⟨e, s⟩ := h
    obtain ⟨e', s'⟩ := k
    refine .S_Tensor ?_ (s.trans (fun p q => ⟨trans p.1 q.1, trans q.2 p.2⟩) s')
    cases e <;> cases e' <;> constructor
    exact trans ‹_› ‹_›
  | unit => cases h; exact k
  | pair _ _ first rest => cases h; cases k; exact .S_Tuple (first ‹_› ‹_›) (rest ‹_› ‹_›)
  | fn _ _ parameters result => cases h; cases k; exact .S_Function (parameters ‹_› ‹_›) (result ‹_› ‹_›)

end

theorem Context.sub_refl (Γ : Context) (τ : Ty Dim) : Γ.Sub τ τ :=
  Sub.refl_of (fun d σ _ => by simp [Fact.eval]) τ

theorem Context.sub_trans {Γ : Context} {τ ρ υ} (h : Γ.Sub τ ρ) (k : Γ.Sub ρ υ) : Γ.Sub τ υ :=
  Sub.trans_of (fun p q σ m => decide_eq_true (Int.le_trans (of_decide_eq_true (p σ m)) (of_decide_eq_true (q σ m))))
    h k

theorem Ty.sub_refl (τ : Ty Int) : τ.Sub τ := Sub.refl_of Int.le_refl τ

theorem Ty.sub_trans {τ ρ υ : Ty Int} (h : τ.Sub ρ) (k : ρ.Sub υ) : τ.Sub υ :=
  Sub.trans_of (le := (· ≤ ·)) Int.le_trans h k

/-- What is proved for a context holds at each of its sizes. -/
theorem Context.sub_eval {Γ : Context} {σ τ ρ} (m : Γ σ) (h : Γ.Sub τ ρ) : (τ.eval σ).Sub (ρ.eval σ) := by
  induction h with
  | S_Tensor e s =>
    refine .S_Tensor ?_ ?_
    · cases e with
      | S_Index le => exact .S_Index (of_decide_eq_true (le σ m))
      | _ => constructor
    · induction s with
      | nil => exact .nil
      | cons r _ ih => exact .cons ⟨of_decide_eq_true (r.1 σ m), of_decide_eq_true (r.2 σ m)⟩ ih
  | S_Unit => exact .S_Unit
  | S_Tuple _ _ a b => exact .S_Tuple a b
  | S_Function _ _ a b => exact .S_Function a b

theorem Subelement.has {e e' : Element Int} (h : Subelement (· ≤ ·) e e') (v : Int) (has : e.Has v) : e'.Has v := by
  cases h with
  | S_Index le => exact ⟨has.1, Int.lt_of_lt_of_le has.2 le⟩
  | _ => trivial

theorem Tensor.HasType.widen {x : Tensor} {t e s} (h : x.HasType t) (sub : Subelement (· ≤ ·) t.element e)
    (shape : x.shape = s) : x.HasType ⟨e, s⟩ :=
  ⟨shape, h.size, fun v m => sub.has v (h.elements v m)⟩

private theorem Pointwise.eq {s s' : List Int} (h : Pointwise (fun d d' => d ≤ d' ∧ d' ≤ d) s s') : s = s' := by
  induction h with
  | nil => rfl
  | cons r _ ih => rw [ih, Int.le_antisymm r.1 r.2]

theorem Value.HasType.sub {P Φ} {v : Value} {τ ρ : Ty Int} (h : v.HasType P Φ τ) (sub : τ.Sub ρ) :
    v.HasType P Φ ρ := by
  induction h generalizing ρ with
  | tensor h => obtain ⟨e, s⟩ := sub; exact .tensor (h.widen e (h.shape.trans s.eq))
  | unit => cases sub; exact .unit
  | pair _ _ first rest => cases sub; exact .pair (first ‹_›) (rest ‹_›)
  | closure m env body parameters result =>
    cases sub with
    | S_Function p r => exact .closure m env body (Ty.sub_trans p parameters) (Ty.sub_trans result r)

/-- Subtyping is sound, at all the sizes of its context. -/
theorem subtyping_sound {P Φ} {Γ : Context} {σ τ ρ} {v : Value} (m : Γ σ) (sub : Γ.Sub τ ρ)
    (h : v.HasType P Φ (τ.eval σ)) : v.HasType P Φ (ρ.eval σ) :=
  h.sub (Context.sub_eval m sub)

end Kina
