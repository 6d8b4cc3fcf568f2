import Spec.Types

/-! The words in which typing rules are written, and the rules of well-formedness. -/

namespace Kina

/-- What a rule asks: something that does not depend on sizes, and an obligation for the solver. -/
structure Premise where
  form : Bool
  fact : Fact

def Context.Grants (Γ : Context) (p : Premise) : Prop := p.form = true ∧ Γ.Proves p.fact

def Fact.always : Fact := .eq (.lit 0) (.lit 0)

def need (condition : Prop) [Decidable condition] : Premise := ⟨condition, .always⟩

def prove (φ : Fact) : Premise := ⟨true, φ⟩

def Premise.and (p q : Premise) : Premise := ⟨p.form && q.form, .and p.fact q.fact⟩

scoped infixr:35 " ⋀ " => Premise.and

/-- `p`, with `φ` added to the context. -/
def assuming (φ : Fact) (p : Premise) : Premise := ⟨p.form, .or (.not φ) p.fact⟩

def each {α : Type} : List α → (α → Premise) → Premise
  | [], _ => need True
  | a :: rest, p => p a ⋀ each rest p

def inRange (d bound : Dim) : Premise := prove (.le (.lit 0) d) ⋀ prove (.lt d bound)

def sameShape : List Dim → List Dim → Premise
  | [], [] => need True
  | d :: s, d' :: s' => prove (.eq d d') ⋀ sameShape s s'
  | _, _ => need False

def subelement : Element Dim → Element Dim → Premise
  | .plain a, .plain b => need (a = b)
  | .index d, .index d' => prove (.le d d')
  | .index _, .plain b => need (b = .i64)
  | .plain _, .index _ => need False

def subtensor (t t' : TensorType Dim) : Premise := subelement t.element t'.element ⋀ sameShape t.shape t'.shape

/-- Every divisor is positive. That every name is in scope is checked as the text is read. -/
def W_Dim : Dim → Premise
  | .lit _ | .var _ => need True
  | .add a b | .sub a b | .mul a b | .min a b | .max a b => W_Dim a ⋀ W_Dim b
  | .div a b | .mod a b => W_Dim a ⋀ W_Dim b ⋀ prove (.le (.lit 1) b)

def natural (d : Dim) : Premise := W_Dim d ⋀ prove (.le (.lit 0) d)

def W_Type (τ : Ty Dim) : Premise := each τ.dims natural

def W_Fact : Fact → Premise
  | .eq a b | .lt a b | .le a b => W_Dim a ⋀ W_Dim b
  | .and φ ψ => W_Fact φ ⋀ assuming φ (W_Fact ψ)
  | .or φ ψ => W_Fact φ ⋀ assuming (.not φ) (W_Fact ψ)
  | .not φ => W_Fact φ

end Kina
