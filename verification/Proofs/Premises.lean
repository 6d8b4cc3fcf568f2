import Spec.Operations
import Spec.Subtyping
import Spec.Tensors

/-! What each kind of premise says at given sizes. -/

namespace Kina

def Premise.At (σ : Sizes) (p : Premise) : Prop := p.form = true ∧ p.fact.eval σ = true

variable {σ : Sizes}

theorem Context.Grants.at {Γ : Context} {p} (h : Γ.Grants p) (m : Γ σ) : p.At σ := ⟨h.1, h.2 σ m⟩

theorem Context.grants_and {Γ : Context} {p q} : Γ.Grants (p ⋀ q) ↔ Γ.Grants p ∧ Γ.Grants q := by
  simp only [Context.Grants, Context.Proves, Premise.and, Fact.eval, Bool.and_eq_true, imp_and, forall_and]
  exact and_and_and_comm

@[simp] theorem holds_eq {a b} : (Fact.eq a b).eval σ = true ↔ a.eval σ = b.eval σ := decide_eq_true_iff

@[simp] theorem holds_lt {a b} : (Fact.lt a b).eval σ = true ↔ a.eval σ < b.eval σ := decide_eq_true_iff

@[simp] theorem holds_le {a b} : (Fact.le a b).eval σ = true ↔ a.eval σ ≤ b.eval σ := decide_eq_true_iff

@[simp] theorem holds_and {φ ψ} : (Fact.and φ ψ).eval σ = true ↔ φ.eval σ = true ∧ ψ.eval σ = true :=
  Bool.and_eq_true_iff

@[simp] theorem at_need {c : Prop} [Decidable c] : (need c).At σ ↔ c := by
  simp [Premise.At, need, Fact.always, Fact.eval]

@[simp] theorem at_prove {φ} : (prove φ).At σ ↔ φ.eval σ = true := by simp [Premise.At, prove]

@[simp] theorem at_and {p q} : (p ⋀ q).At σ ↔ p.At σ ∧ q.At σ := by
  simp only [Premise.At, Premise.and, Fact.eval, Bool.and_eq_true]
  exact and_and_and_comm

@[simp] theorem at_assuming {φ p} : (assuming φ p).At σ ↔ p.form = true ∧ (φ.eval σ = true → p.At σ) := by
  cases h : φ.eval σ <;> simp [Premise.At, assuming, Fact.eval, h]

@[simp] theorem at_each {α : Type} {l : List α} {p} : (each l p).At σ ↔ ∀ a ∈ l, (p a).At σ := by
  induction l <;> simp [each, *]

@[simp] theorem at_inRange {d bound} : (inRange d bound).At σ ↔ 0 ≤ d.eval σ ∧ d.eval σ < bound.eval σ := by
  simp [inRange, Dim.eval]

@[simp] theorem at_natural {d} : (natural d).At σ ↔ (W_Dim d).At σ ∧ 0 ≤ d.eval σ := by
  simp [natural, Dim.eval]

@[simp] theorem at_sameShape {s s'} : (sameShape s s').At σ ↔ s.map (Dim.eval σ) = s'.map (Dim.eval σ) := by
  induction s generalizing s' <;> cases s' <;> simp [sameShape, Fact.eval, *]

@[simp] theorem at_subelement {e e'} :
    (subelement e e').At σ ↔ Subelement (· ≤ ·) (e.map (Dim.eval σ)) (e'.map (Dim.eval σ)) := by
  cases e <;> cases e' <;> simp only [subelement, Element.map, at_need, at_prove, Fact.eval, decide_eq_true_eq] <;>
    constructor <;> intro h <;> first | exact .S_Index h | (cases h <;> first | assumption | constructor)

@[simp] theorem at_subtensor {t t'} :
    (subtensor t t').At σ ↔ (subelement t.element t'.element).At σ ∧ (sameShape t.shape t'.shape).At σ := at_and

@[simp] theorem eval_dimAt {s k} : (dimAt s k).eval σ = extent (s.map (Dim.eval σ)) k := by
  cases h : s[k]? <;> simp [dimAt, extent, h, Dim.eval]

@[simp] theorem eval_product {s} : (Dim.product s).eval σ = volume (s.map (Dim.eval σ)) := by
  induction s <;> simp [Dim.product, Dim.eval, volume, *]

@[simp] theorem eval_sum {s} : (Dim.sum s).eval σ = (s.map (Dim.eval σ)).sum := by
  induction s <;> simp [Dim.sum, Dim.eval, *]

end Kina
