import Lean.Environment
import Lean.Util.FoldConsts
import Lean.Util.Path
import Lean.Compiler.ImplementedByAttr
import Lean.Compiler.ExternAttr

/-! `lean --run Audit.lean MODULE...` lists each declaration of these modules that takes something on trust.

Lean's three standard axioms are allowed. Any other is not, which covers `sorry` and `native_decide`. Nor is code
that runs in place of a definition, since the proofs would say nothing about it.
-/

open Lean

def standard : List Name := [``propext, ``Classical.choice, ``Quot.sound]

/-- The axioms that a constant rests on, other than the standard ones. -/
partial def assumptions (env : Environment) (name : Name) : StateM (NameMap (List Name)) (List Name) := do
  if let some known := (← get).find? name then return known
  modify (·.insert name [])
  let some info := env.find? name | return [name]
  let mut found := if info matches .axiomInfo _ && name ∉ standard then [name] else []
  for used in info.getUsedConstantsAsSet do
    found := (found ++ (← assumptions env used)).eraseDups
  modify (·.insert name found)
  return found

def main (arguments : List String) : IO UInt32 := do
  initSearchPath (← findSysroot)
  let modules := arguments.map String.toName
  let env ← importModules (modules.map ({ module := · })).toArray {}
  let declared := (env.header.moduleNames.zip env.header.moduleData).flatMap fun (module, data) =>
    if module ∈ modules then data.constants else #[]
  -- Lean makes an unsafe twin of each `partial` or well-founded definition, which no theorem can use.
  let audited := declared.filter (!·.isUnsafe)
  let found := (audited.mapM (assumptions env ·.name)).run' {}
  let mut faults := #[]
  for (info, axioms) in audited.zip found.run do
    faults := faults ++ axioms.map fun name => s!"{info.name} rests on {name}"
    let replaced := (Compiler.getImplementedBy? env info.name).isSome || isExtern env info.name
    if replaced && !(info matches .opaqueInfo _) then faults := faults.push s!"{info.name} runs as other code"
  for fault in faults do IO.println fault
  IO.println s!"{audited.size} declarations, {faults.size} faults"
  return if faults.isEmpty then 0 else 1
