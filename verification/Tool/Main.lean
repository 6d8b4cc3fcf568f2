import Tool.Core
import Tool.Plan

/-! `kina-lean COMMAND` answers each list on its standard input with one line. -/

open Kina

private def commands : List (String × (List Sexp → String)) :=
  [("core", Tool.core), ("plan", Tool.plan), ("normalise", Tool.normalise)]

private def refuse (message : String) : IO UInt32 := do
  IO.eprintln s!"kina-lean: {message}"
  return 2

def main (arguments : List String) : IO UInt32 := do
  let some answer := commands.lookup (" ".intercalate arguments)
    | refuse s!"give one command of {commands.map (·.1)}, and the requests on standard input"
  match Sexp.parse (← (← IO.getStdin).readToEnd) with
  | .error message => refuse message
  | .ok forms =>
    let some requests := forms.mapM fun | .list items => some items | _ => none
      | refuse "each request must be a list"
    for request in requests do IO.println (answer request)
    return 0
