/-! Dimensions, facts and types: the syntax of `specs/core.md`, and what it means at given sizes. -/

namespace Kina

/-- A value for each dimension variable. Variables are natural numbers. -/
abbrev Sizes := String → Nat

inductive Dim where
  | lit (n : Int)
  | var (name : String)
  | add (a b : Dim)
  | sub (a b : Dim)
  | mul (a b : Dim)
  | div (a b : Dim)
  | mod (a b : Dim)
  | min (a b : Dim)
  | max (a b : Dim)
  deriving DecidableEq, Inhabited

/-- Division floors. As in `kina_smt`, `x // 0` is `0` and `x % 0` is `x`. -/
def Dim.eval (σ : Sizes) : Dim → Int
  | .lit n => n
  | .var name => σ name
  | .add a b => a.eval σ + b.eval σ
  | .sub a b => a.eval σ - b.eval σ
  | .mul a b => a.eval σ * b.eval σ
  | .div a b => (a.eval σ).fdiv (b.eval σ)
  | .mod a b => (a.eval σ).fmod (b.eval σ)
  | .min a b => Min.min (a.eval σ) (b.eval σ)
  | .max a b => Max.max (a.eval σ) (b.eval σ)

/-- `!=`, `>` and `>=` are written with these. -/
inductive Fact where
  | eq (a b : Dim)
  | lt (a b : Dim)
  | le (a b : Dim)
  | and (φ ψ : Fact)
  | or (φ ψ : Fact)
  | not (φ : Fact)

def Fact.eval (σ : Sizes) : Fact → Bool
  | .eq a b => a.eval σ = b.eval σ
  | .lt a b => a.eval σ < b.eval σ
  | .le a b => a.eval σ ≤ b.eval σ
  | .and φ ψ => φ.eval σ && ψ.eval σ
  | .or φ ψ => φ.eval σ || ψ.eval σ
  | .not φ => !φ.eval σ

/-- The sizes meet the assumptions. -/
def Meets (σ : Sizes) (Γ : List Fact) : Prop := ∀ φ ∈ Γ, φ.eval σ = true

/-- `Γ ⊨ φ`: the facts imply `φ` for all natural values of the variables. -/
def Entails (Γ : List Fact) (φ : Fact) : Prop := ∀ σ, Meets σ Γ → φ.eval σ = true

@[inherit_doc] scoped infix:50 " ⊨ " => Entails

end Kina
