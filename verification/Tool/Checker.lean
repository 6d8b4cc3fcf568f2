import Spec.Typing

/-! The type checker at given sizes. It tries each obligation at every size that can reach it. -/

namespace Kina

/-- The sizes that can reach a point of the program. -/
abbrev Cases := List Sizes

def Cases.grants (Ω : Cases) (p : Premise) : Bool := p.form && Ω.all (p.fact.eval ·)

def Cases.given (Ω : Cases) (φ : Fact) : Cases := Ω.filter (φ.eval ·)

def Cases.loop (Ω : Cases) (index : String) (start stop : Dim) : Cases :=
  Ω.flatMap fun σ => ((List.range (stop.eval σ).toNat).filter fun k : Nat => start.eval σ ≤ k).map (σ.set index)

/-- When the first type is a subtype of the second or, if `flipped`, a supertype. -/
def subtype (flipped : Bool) : Ty Dim → Ty Dim → Premise
  | .tensor t, .tensor t' => if flipped then subtensor t' t else subtensor t t'
  | .unit, .unit => need True
  | .pair a b, .pair a' b' => subtype flipped a a' ⋀ subtype flipped b b'
  | .fn a b, .fn a' b' => subtype (!flipped) a a' ⋀ subtype flipped b b'
  | _, _ => need False

def supply (Δ : Ty Dim) (a : Atom) (τ : Ty Dim) : Premise :=
  match a.type Δ with
  | some ρ => subtype false ρ τ
  | none => need False

def Op.ruleName : Op → String
  | .constant .. => "T-Constant" | .iota => "T-Iota" | .map .. => "T-Map" | .reduce .. => "T-Reduce"
  | .contract .. => "T-Contract" | .reshape => "T-Reshape" | .transpose .. => "T-Transpose"
  | .broadcast .. => "T-Broadcast" | .slice .. => "T-Slice" | .concat .. => "T-Concat"
  | .update .. => "T-Update" | .gather .. => "T-Gather" | .scatter .. => "T-Scatter"
  | .windows .. => "T-Windows" | .cumulate .. => "T-Cumulate" | .sort .. => "T-Sort" | .pick .. => "T-Pick"
  | .size .. => "T-Size" | .asIndex => "T-AsIndex"

def Cases.demand (Ω : Cases) (rule : String) (p : Premise) : List String := if Ω.grants p then [] else [rule]

def Finder.ruleName : Finder → String
  | .positions => "T-Positions"
  | .measure => "T-Measure"

/-- Stands among the faults where a dimension can take too many values to try. -/
def unbounded := "a `measure` of a number that is not an Index"

/-- The names of the rules that a term breaks. `calls` lists the instances that are checked. -/
def Term.faults (P : Program) (calls : List (String × List Nat)) (Ω : Cases) (Δ τ : Ty Dim) : Term → List String
  | .yield a => Ω.demand "T-Block" (supply Δ a τ)
  | .bind ρ statement rest =>
    Ω.demand "W-Type" (W_Type ρ) ++ statement.faults P calls Ω Δ ρ ++ rest.faults P calls Ω (.pair ρ Δ) τ
  | .tensor op a r =>
    match (a.type Δ).bind Ty.tensors with
    | some xs => Ω.demand op.ruleName ((W_Type (.tensor r) ⋀ op.rule r xs) ⋀ subtype false (.tensor r) τ)
    | none => [op.ruleName]
  | .find finder name a promises rest =>
    match a.type Δ with
    | some π =>
      match finder.gives name π with
      | some (some bound, ρ) =>
        let inner := Ω.loop name (.lit 0) bound
        Ω.demand finder.ruleName (fresh name (.pair π (.pair τ Δ))) ++ inner.demand finder.ruleName (keeps promises) ++
          rest.faults P calls inner (.pair ρ Δ) τ
      | some (none, _) => [unbounded]
      | none => [finder.ruleName]
    | none => [finder.ruleName]
  | .lambda π ρ body => Ω.demand "T-Lambda" (subtype false (.fn π ρ) τ) ++ body.faults P calls Ω (.pair π Δ) ρ
  | .apply f a =>
    match f.type Δ with
    | some (.fn π ρ) => Ω.demand "T-Apply" (supply Δ a π ⋀ subtype false ρ τ)
    | _ => ["T-Apply"]
  | .call name arguments a =>
    match P.lookup name with
    | some f =>
      let given (ρ : Ty Dim) := ρ.map (·.substitute (f.substitution arguments))
      Ω.demand "T-Call" (callable f arguments ⋀ need (∀ σ ∈ Ω, (name, evalArguments σ arguments) ∈ calls) ⋀
        supply Δ a (given f.parameters) ⋀ subtype false (given f.results) τ)
    | none => ["T-Call"]
  | .ifFact φ yes no =>
    Ω.demand "W-Fact" (W_Fact φ) ++ yes.faults P calls (Ω.given φ) Δ τ ++ no.faults P calls (Ω.given (.not φ)) Δ τ
  | .ifValue a yes no => Ω.demand "T-If" (supply Δ a .bool) ++ yes.faults P calls Ω Δ τ ++ no.faults P calls Ω Δ τ
  | .for index start stop ρ a body =>
    Ω.demand "T-For" (countable index start stop (.pair ρ Δ) ⋀ supply Δ a ρ ⋀ subtype false ρ τ) ++
      body.faults P calls (Ω.loop index start stop) (.pair ρ Δ) ρ
  | .while ρ a test body =>
    Ω.demand "T-While" (supply Δ a ρ ⋀ subtype false ρ τ) ++
      test.faults P calls Ω (.pair ρ Δ) .bool ++ body.faults P calls Ω (.pair ρ Δ) ρ
  | .fail => []

def Function.cases (f : Function) (name : String) (calls : List (String × List Nat)) : Cases :=
  ((calls.filter (·.1 = name)).map (f.sizes ·.2)).filter fun σ => f.facts.all (·.eval σ)

def Program.faults (P : Program) (calls : List (String × List Nat)) : List String :=
  P.flatMap fun (name, f) =>
    let Ω := f.cases name calls
    Ω.demand "T-Function" (W_Type (.fn f.parameters f.results) ⋀ each f.facts W_Fact) ++
      f.body.faults P calls Ω (.pair f.parameters .unit) f.results

/-- The calls that a term can make. The checker does not trust this: a call that it missed breaks T-Call. -/
def Term.calls (Ω : Cases) (Δ : Ty Dim) : Term → List (String × List Nat)
  | .call name arguments _ => Ω.map fun σ => (name, evalArguments σ arguments)
  | .bind ρ statement rest => statement.calls Ω Δ ++ rest.calls Ω (.pair ρ Δ)
  | .find finder name a _ rest =>
    match (a.type Δ).bind (finder.gives name) with
    | some (some bound, ρ) => rest.calls (Ω.loop name (.lit 0) bound) (.pair ρ Δ)
    | _ => []
  | .lambda π _ body => body.calls Ω (.pair π Δ)
  | .ifFact φ yes no => yes.calls (Ω.given φ) Δ ++ no.calls (Ω.given (.not φ)) Δ
  | .ifValue _ yes no => yes.calls Ω Δ ++ no.calls Ω Δ
  | .for index start stop ρ _ body => body.calls (Ω.loop index start stop) (.pair ρ Δ)
  | .while ρ _ test body => test.calls Ω (.pair ρ Δ) ++ body.calls Ω (.pair ρ Δ)
  | .yield .. | .tensor .. | .apply .. | .fail => []

/-- The instances that some calls lead to, if there are fewer than `limit`. -/
def Program.reach (P : Program) (seen : List (String × List Nat)) :
    (limit : Nat) → (waiting : List (String × List Nat)) → Option (List (String × List Nat))
  | _, [] => some seen
  | 0, _ => none
  | limit + 1, call :: waiting =>
    let made := (P.lookup call.1).elim [] fun f => f.body.calls (f.cases call.1 [call]) (.pair f.parameters .unit)
    P.reach (call :: seen) limit ((made ++ waiting).eraseDups.filter (· ∉ call :: seen))

end Kina
