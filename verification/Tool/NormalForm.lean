import Spec.NormalForm
import Tool.Reader

/-! `kina-lean normalise`: each request is `(dim)`, and its answer is the normal form, term by term. -/

namespace Kina.Tool

/-- A dimension in which every name is in scope. -/
partial def readOpenDim (form : Sexp) : Reading Dim := do
  let operators := [("+", Dim.add), ("-", .sub), ("*", .mul), ("//", .div), ("%", .mod), ("min", .min), ("max", .max)]
  match form with
  | .atom text => return text.toInt?.elim (.var text) .lit
  | .str text => return .var text
  | .list (.atom head :: first :: second :: rest) =>
    let some operator := operators.lookup head | unknown form
    return (← (second :: rest).mapM readOpenDim).foldl operator (← readOpenDim first)
  | _ => unknown form

def showDim : Dim → String
  | .lit n => toString n
  | .var name => s!"\"{name}\""
  | .add a b => s!"(+ {showDim a} {showDim b})"
  | .sub a b => s!"(- {showDim a} {showDim b})"
  | .mul a b => s!"(* {showDim a} {showDim b})"
  | .div a b => s!"(// {showDim a} {showDim b})"
  | .mod a b => s!"(% {showDim a} {showDim b})"
  | .min a b => s!"(min {showDim a} {showDim b})"
  | .max a b => s!"(max {showDim a} {showDim b})"

def normalise (request : List Sexp) : String :=
  match request.mapM readOpenDim with
  | .ok [dim] => showDim (NormalForm.normalise dim).dim
  | _ => "not-covered a request is one dimension"

end Kina.Tool
