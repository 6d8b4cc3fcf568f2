import Tool.Checker
import Tool.Evaluator
import Tool.Reader

/-! `kina-lean core`: checks a module at given sizes, and runs it on given data. -/

namespace Kina.Tool

private def instanceLimit := 1000
private def stepLimit := 1000000

private def field (name text : String) : String :=
  s!"\"{name}\": " ++ (text.map fun c => if c < ' ' ∨ c = '\x7f' then ' ' else c).quote

/-- A tuple of tensors, from the elements of each. -/
private def readOperands : Ty Int → List Sexp → Reading Value
  | .unit, [] => pure .unit
  | .pair (.tensor t) types, .list elements :: rest => do
    let data ← elements.mapM readInt
    unless data.length = volume t.shape ∧ ∀ v ∈ data, t.element.Has v do
      throw (.notCovered "an operand that is not of its parameter's type")
    .pair (.tensor ⟨t.shape, data.toArray⟩) <$> readOperands types rest
  | _, _ => throw (.notCovered "operands that are not one tensor for each parameter")

private def outcome (P : Program) (start : State) : List String :=
  match start.evaluate integers P stepLimit with
  | .give v [] =>
    let shown (x : Tensor) := s!"\{\"shape\": {x.shape}, \"data\": {x.data.toList}}"
    field "outcome" "finished" :: (v.tensors.map fun xs => s!"\"results\": {xs.map shown}").toList
  | .failed => [field "outcome" "failed"]
  | last => [field "outcome" (if (last.step integers P).isSome then "unfinished" else "stuck")]

private def answer : List Sexp → Reading (List String)
  | .list (.atom "at" :: name :: sizes) :: forms => do
    let (operands, forms) := clause "operands" forms
    let P ← readProgram forms
    let name ← readName name
    let sizes ← sizes.mapM readNat
    let some f := P.lookup name | throw (.notCovered s!"a call of {name}, which is not in the module")
    unless sizes.length = f.generics.length ∧ f.facts.all (·.eval (f.sizes sizes)) do
      throw (.notCovered s!"sizes that do not meet the signature of {name}")
    let some calls := P.reach [] instanceLimit [(name, sizes)]
      | throw (.notCovered s!"calls at over {instanceLimit} sizes")
    let faults := P.faults calls
    if unbounded ∈ faults then throw (.notCovered unbounded)
    let verdict := match faults with
      | [] => [field "verdict" "accepted"]
      | rule :: _ => [field "verdict" "rejected", field "why" rule]
    let some operands := operands | return verdict
    if forms.any mentionsFloat then return verdict ++ [field "outcome" "not covered"]
    return verdict ++ outcome P (f.start sizes (← readOperands (f.parameters.eval (f.sizes sizes)) operands))
  | _ => throw (.notCovered "a request that does not start with (at FUNCTION SIZE...)")

/-- One line of JSON. -/
def core (request : List Sexp) : String :=
  let fields := match answer request with
    | .ok fields => fields
    | .error (.rejected rule) => [field "verdict" "rejected", field "why" rule]
    | .error (.notCovered what) => [field "verdict" "not covered", field "why" what]
  "{" ++ ", ".intercalate fields ++ "}"

end Kina.Tool
