import Spec.Types

/-! Subtyping. `le` compares dimensions: by `Γ ⊨ d <= d'` in a program, and by `≤` at given sizes. -/

namespace Kina

variable {δ : Type}

inductive Subelement (le : δ → δ → Prop) : Element δ → Element δ → Prop where
  | same {dtype} : Subelement le (.plain dtype) (.plain dtype)
  | S_Index {d d'} : le d d' → Subelement le (.index d) (.index d')
  | S_Integer {d} : Subelement le (.index d) (.plain .i64)

inductive Sub (le : δ → δ → Prop) : Ty δ → Ty δ → Prop where
  | S_Tensor {e s e' s'} : Subelement le e e' → Pointwise (fun d d' => le d d' ∧ le d' d) s s' →
      Sub le (.tensor ⟨e, s⟩) (.tensor ⟨e', s'⟩)
  | S_Unit : Sub le .unit .unit
  | S_Tuple {τ ρ τ' ρ'} : Sub le τ τ' → Sub le ρ ρ' → Sub le (.pair τ ρ) (.pair τ' ρ')
  | S_Function {τ ρ τ' ρ'} : Sub le τ' τ → Sub le ρ ρ' → Sub le (.fn τ ρ) (.fn τ' ρ')

/-- `τ <: τ'` in `Γ`. -/
abbrev Context.Sub (Γ : Context) : Ty Dim → Ty Dim → Prop := Kina.Sub fun d d' => Γ.Proves (.le d d')

/-- `τ <: τ'` at given sizes. -/
abbrev Ty.Sub : Ty Int → Ty Int → Prop := Kina.Sub (· ≤ ·)

end Kina
