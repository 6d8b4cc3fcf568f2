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

/-- What is known about sizes at a point of a program: the set of those that can reach it. -/
abbrev Context := Sizes → Prop

/-- For the context `(Meets · Γ)` this is `Γ ⊨ φ`. -/
def Context.Proves (Γ : Context) (φ : Fact) : Prop := ∀ σ, Γ σ → φ.eval σ = true

def Context.given (Γ : Context) (φ : Fact) : Context := fun σ => Γ σ ∧ φ.eval σ = true

def Sizes.set (σ : Sizes) (name : String) (n : Nat) : Sizes :=
  fun other => if other = name then n else σ other

/-- `Γ` with a new variable, and `start <= index < stop`. -/
def Context.loop (Γ : Context) (index : String) (start stop : Dim) : Context := fun inner =>
  ∃ (σ : Sizes) (k : Nat), Γ σ ∧ start.eval σ ≤ k ∧ k < stop.eval σ ∧ inner = σ.set index k

def Dim.substitute (θ : String → Dim) : Dim → Dim
  | .lit n => .lit n
  | .var name => θ name
  | .add a b => .add (a.substitute θ) (b.substitute θ)
  | .sub a b => .sub (a.substitute θ) (b.substitute θ)
  | .mul a b => .mul (a.substitute θ) (b.substitute θ)
  | .div a b => .div (a.substitute θ) (b.substitute θ)
  | .mod a b => .mod (a.substitute θ) (b.substitute θ)
  | .min a b => .min (a.substitute θ) (b.substitute θ)
  | .max a b => .max (a.substitute θ) (b.substitute θ)

def Fact.substitute (θ : String → Dim) : Fact → Fact
  | .eq a b => .eq (a.substitute θ) (b.substitute θ)
  | .lt a b => .lt (a.substitute θ) (b.substitute θ)
  | .le a b => .le (a.substitute θ) (b.substitute θ)
  | .and φ ψ => .and (φ.substitute θ) (ψ.substitute θ)
  | .or φ ψ => .or (φ.substitute θ) (ψ.substitute θ)
  | .not φ => .not (φ.substitute θ)

def Dim.mentions (name : String) : Dim → Bool
  | .lit _ => false
  | .var other => other = name
  | .add a b | .sub a b | .mul a b | .div a b | .mod a b | .min a b | .max a b =>
    a.mentions name || b.mentions name

inductive DType where
  | bool | u8 | i8 | i32 | i64 | f16 | bf16 | f32 | f64
  deriving DecidableEq

/-- In a program `δ` is `Dim`. At given sizes it is `Int`. -/
inductive Element (δ : Type) where
  | plain (dtype : DType)
  | index (bound : δ)
  deriving DecidableEq

structure TensorType (δ : Type) where
  element : Element δ
  shape : List δ

/-- A tuple is a chain of pairs that ends in `unit`. A function takes one tuple. -/
inductive Ty (δ : Type) where
  | tensor (type : TensorType δ)
  | unit
  | pair (first rest : Ty δ)
  | fn (parameters result : Ty δ)

variable {δ ε : Type}

def Element.map (f : δ → ε) : Element δ → Element ε
  | .plain dtype => .plain dtype
  | .index bound => .index (f bound)

def TensorType.map (f : δ → ε) (t : TensorType δ) : TensorType ε := ⟨t.element.map f, t.shape.map f⟩

def Ty.map (f : δ → ε) : Ty δ → Ty ε
  | .tensor t => .tensor (t.map f)
  | .unit => .unit
  | .pair a b => .pair (a.map f) (b.map f)
  | .fn a b => .fn (a.map f) (b.map f)

/-- The type at given sizes. -/
abbrev Ty.eval (σ : Sizes) (τ : Ty Dim) : Ty Int := τ.map (Dim.eval σ)

def Ty.dims : Ty δ → List δ
  | .tensor ⟨.index bound, shape⟩ => bound :: shape
  | .tensor ⟨.plain _, shape⟩ => shape
  | .unit => []
  | .pair a b | .fn a b => a.dims ++ b.dims

def Ty.part : Ty δ → Nat → Option (Ty δ)
  | .pair first _, 0 => some first
  | .pair _ rest, k + 1 => rest.part k
  | _, _ => none

/-- The members of a tuple of tensors. -/
def Ty.tensors : Ty δ → Option (List (TensorType δ))
  | .unit => some []
  | .pair (.tensor t) rest => rest.tensors.map (t :: ·)
  | _ => none

def Ty.bool : Ty δ := .tensor ⟨.plain .bool, []⟩

/-- Two lists of one length whose items are related, place by place. -/
inductive Pointwise (R : δ → ε → Prop) : List δ → List ε → Prop where
  | nil : Pointwise R [] []
  | cons {a b as bs} : R a b → Pointwise R as bs → Pointwise R (a :: as) (b :: bs)

end Kina
