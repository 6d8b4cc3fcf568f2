import Spec.Semantics

/-! What soundness says. `Proofs/Soundness.lean` proves it. -/

namespace Kina

variable (A : Arithmetic) (P : Program) (Φ : Instances)

inductive Value.HasType : Value → Ty Int → Prop where
  | tensor {x : Tensor} {t} : x.HasType t → HasType (.tensor x) (.tensor t)
  | unit : HasType .unit .unit
  | pair {v w τ ρ} : HasType v τ → HasType w ρ → HasType (.pair v w) (.pair τ ρ)
  | closure {Γ : Context} {σ env body π' ρ'} {Δ π ρ : Ty Dim} : Γ σ → HasType env (Δ.eval σ) →
      Typed P Φ Γ (.pair π Δ) body ρ → Ty.Sub π' (π.eval σ) → Ty.Sub (ρ.eval σ) ρ' →
      HasType (.closure σ env body) (.fn π' ρ')

/-- A call with any sizes and operands that meet the signature never gets stuck, and gives its declared types. -/
def Safe : Prop :=
  ∀ (name : String) (f : Function) (arguments : List Nat) (operands : Value),
    (name, f) ∈ P → Φ name arguments → Meets (f.sizes arguments) f.facts →
    operands.HasType P Φ (f.parameters.eval (f.sizes arguments)) →
    ∀ s, Steps A P (f.start arguments operands) s →
      ¬Stuck A P s ∧ ∀ v, s = .give v [] → v.HasType P Φ (f.results.eval (f.sizes arguments))

end Kina
