import Spec.Sharding.Checker
import Tool.NormalForm

/-!
`kina-lean plan`: reads a sharding plan and runs the proved checker on it. `kina_shard/certificate.py` writes

    request = ((mesh dim*) (coordinates dim*) (parameters layout*) (results layout*) (claims claim*) (kir) (kir))
    layout  = (((axis*)*) (axis*))    the splits, slowest first, and the partial axes; an axis is its place in `mesh`
    claim   = (origin layout) | _     for each value of the second `.kir`, the device's; `origin` counts the first's

The answer is `(accepted (dim dim)*)`, `(rejected STRING)` or `(not-covered STRING)`.

This reader is trusted. It reads `placed` and `like` as their operand, a `slice` of the device's own block as
`localSlice`, a `select` of zero on all but the first device as `mask`, and an all-reduce of a `reduce` that is not
a sum as `combine`. A statement with no claim is left out, and nothing else may use its result.
-/

namespace Kina.Tool.Plan

open Sharding

/-- One value as it is written. A statement with several results is one of these for each. -/
structure Written where
  label : String
  element : String
  dims : List Dim
  form : List Sexp

def numbers : Sexp → Reading (List Nat)
  | .list items => items.mapM readNat
  | form => unknown form

partial def spell : Sexp → String
  | .atom text | .str text => text
  | .list items => s!"({" ".intercalate (items.map spell)})"

def declared (form : List Sexp) : Sexp → Reading Written
  | .list [label, .list (element :: dims)] =>
    return ⟨← readName label, if let .atom name := element then name else "index", ← dims.mapM readOpenDim, form⟩
  | form => unknown form

partial def statement : Sexp → Reading (List Written)
  -- A bound on communication is no part of the meaning.
  | .list [head, results, form, .list (.atom "communicates" :: _)] => statement (.list [head, results, form])
  | .list [.atom "let", .list results,
      .list (head@(.atom "collective") :: kind :: mesh :: combine :: .list cut :: .list joined :: xs)] =>
    results.zipIdx.mapM fun (result, k) =>
      declared ([head, kind, mesh, combine, .list cut[k]?.toList, .list joined[k]?.toList] ++ xs[k]?.toList) result
  | .list [.atom "let", .list [result], .list form] => return [← declared form result]
  | .list (.atom "let" :: _ :: form :: _) | form => unknown form

/-- The entry point's values, and the labels of its results. -/
def entry : Sexp → Reading (List Written × List Sexp)
  | .list (.list [.atom "kir", .atom "1"] :: .list (.atom "fn" :: _ :: forms) :: _) => do
    let all (head : String) := forms.filterMap fun
      | .list (.atom first :: items) => if first = head then some items else none
      | _ => none
    let parameters ← (all "parameters").flatten.zipIdx.mapM fun (form, k) =>
      declared [.atom "parameter", .atom (toString k)] form
    let statements ← (all "let").mapM fun items => statement (.list (.atom "let" :: items))
    return (parameters ++ statements.flatten, (all "yield").flatten)
  | form => unknown form

/-- Each label's definition and, unless it is only a part of a `mask` or a `combine`, its number. -/
abbrev Labels := List (String × Written × Option Nat)

def Labels.written (labels : Labels) (x : Sexp) : Option Written := (labels.lookup (spell x)).map (·.1)

def Labels.number (labels : Labels) (x : Sexp) : Reading Nat :=
  match labels.lookup (spell x) with
  | some (_, some number) => pure number
  | some (w, none) => throw (.notCovered s!"an operation that becomes several, such as {spell (.list w.form)}")
  | none => throw (.rejected s!"{spell x} is not defined")

def elementwise (labels : Labels) (w : Written) (xs : List Sexp) : String → Sharding.Elementwise
  | "add" => .add | "subtract" => .subtract | "negate" => .negate
  | "multiply" => .multiply | "divide" => .divide | "select" => .select
  | name =>
    let float (w : Written) := w.element ∈ ["f16", "bf16", "f32", "f64"]
    if name = "cast" ∧ float w ∧ xs.all fun x => (labels.written x).any (float ·) then .convert w.element
    else .other s!"{name} {w.element}"

def optionalAxes : Sexp → Reading (List (Option Nat))
  | .list items => items.mapM fun | .atom "_" => pure none | axis => some <$> readNat axis
  | form => unknown form

def operation (labels : Labels) (w : Written) : Reading Sharding.Operation := do
  let value := labels.number
  match w.form with
  | [.atom "parameter", k] => return .parameter (← readNat k)
  | [.atom "constant", _] | [.atom "size", _] | [.atom "iota"] => return .source s!"{spell (.list w.form)} {w.element}"
  | .atom "map" :: .atom f :: xs => return .map (elementwise labels w xs f) (← xs.mapM value)
  | [.atom "reduce", .atom "sum", axes, keepdims, x] =>
    return .sum (← numbers axes) (spell keepdims = "true") (← value x)
  | [.atom "reduce", .atom kind, axes, keepdims, x] =>
    return .reduce kind (← numbers axes) (spell keepdims = "true") (← value x)
  | [.atom "contract", l, l', o, x, y] =>
    return .contract (← numbers l) (← numbers l') (← numbers o) (← value x) (← value y)
  | [.atom "transpose", p, x] => return .transpose (← numbers p) (← value x)
  | [.atom "broadcast", a, x] => return .broadcast (← optionalAxes a) (← value x)
  | [.atom "reshape", x] => return .reshape (← value x)
  | [.atom "slice", .list starts, .list steps, x] =>
    return .slice (← starts.mapM readOpenDim) (← steps.mapM readOpenDim) (← value x)
  | .atom "concat" :: k :: xs => return .concat (← readNat k) (← xs.mapM value)
  | .atom "gather" :: a :: x :: indices =>
    let (axes, indices) := (← optionalAxes a, ← indices.mapM value)
    let lookups := axes.zipIdx.map fun (axis, k) => axis.elim (.inr (indices.getD ((axes.take k).count none) 0)) .inl
    return .gather lookups (← value x)
  | form => unknown (.list form)

/-- The original program, and the number that each value as written has in it. -/
def original (form : Sexp) : Reading (Sharding.Program Sharding.Operation × Array Nat) := do
  let (values, results) ← entry form
  let mut labels : Labels := []
  let mut (statements, numbering) := (#[], #[])
  for w in values do
    let mut number := statements.size
    match w.form with
    | [.atom "placed", _, _, x] | [.atom "like", x, _] => number ← labels.number x
    | _ => statements := statements.push (w.dims, ← operation labels w)
    labels := (w.label, w, number) :: labels
    numbering := numbering.push number
  return (⟨statements, ← results.mapM labels.number⟩, numbering)

structure Grid where
  mesh : List Dim
  coordinates : List Dim

def Grid.axis (grid : Grid) (form : Sexp) : Reading Nat := do
  (grid.mesh.idxOf? (← readOpenDim form)).elim (throw (.rejected s!"{spell form} is not an axis of the mesh")) pure

/-- The device's place in a group of mesh axes. -/
def Grid.rank (grid : Grid) (group : List Nat) : Dim :=
  group.foldl (fun rank a => .add (.mul rank (dimAt grid.mesh a)) (dimAt grid.coordinates a)) (.lit 0)

/-- The axes whose coordinates a dimension has. The slower an axis, the higher the degree of its term. -/
def Grid.group (grid : Grid) (d : Dim) : List Nat :=
  ((NormalForm.normalise d).flatMap (·.1.filterMap grid.coordinates.idxOf?)).eraseDups

def equal (a b : Dim) : Bool := NormalForm.normalise a = NormalForm.normalise b

/-- The group of a `slice` that takes block `rank` of one axis. -/
def Grid.ownBlock (grid : Grid) (w : Written) (starts steps : List Sexp) : Reading (Option (List Step)) := do
  let moved := (← starts.mapM readOpenDim).zipIdx.filter (·.1 ≠ .lit 0)
  let [(start, k)] := moved | return none
  let group := grid.group start
  if group = [] then return none
  if steps.all (spell · = "1") ∧ equal start (.mul (grid.rank group) (dimAt w.dims k)) then return localSlice group k
  throw (.rejected s!"{w.label} is not the device's own block")

/-- `select(rank == 0, x, 0)`, where the condition and the zero may be broadcast scalars. -/
def Grid.mask (grid : Grid) (labels : Labels) (condition otherwise : Sexp) : Option (List Step) := do
  let scalar (x : Sexp) : Option (List Sexp) := do
    match (← labels.written x).form with
    | [.atom "broadcast", .list [], y] => return (← labels.written y).form
    | form => return form
  let [.atom "constant", .list [.atom zero]] ← scalar otherwise | none
  let [.atom "map", .atom "equal", a, b] ← scalar condition | none
  let [.atom "size", rank] ← scalar a | none
  let [.atom "size", .atom "0"] ← scalar b | none
  let rank ← (readOpenDim rank).toOption
  let group := grid.group rank
  guard (zero ∈ ["0", "0.0"] ∧ group ≠ [] ∧ equal rank (grid.rank group))
  return group.map .mask

def deviceOperation (grid : Grid) (labels : Labels) (w : Written) : Reading DeviceOperation := do
  let move (x : Sexp) : Option (List Step) → Reading DeviceOperation
    | some steps => .move steps <$> labels.number x
    | none => .compute <$> operation labels w
  match w.form with
  | [.atom "collective", .atom kind, .list mesh, .atom combine, cut, joined, x] =>
    let group ← mesh.mapM grid.axis
    match kind, combine, ← numbers cut, ← numbers joined with
    | "all_reduce", "sum", [], [] => move x (allReduce group)
    | "reduce_scatter", "sum", [cut], [] => move x (reduceScatter group cut)
    | "all_gather", _, [], [joined] => move x (allGather group joined)
    | "all_to_all", _, [cut], [joined] => move x (allToAll group cut joined)
    | "all_reduce", _, [], [] =>
      let .reduce kind axes keepdims y ← (labels.written x).elim (unknown x) (operation labels)
        | throw (.notCovered s!"an all-reduce by {combine} of what is not a reduction")
      if kind = combine then return .combine group kind axes keepdims y
      throw (.rejected s!"{w.label} combines parts of a {kind} by {combine}")
    | _, _, _, _ => throw (.notCovered s!"{kind} by {combine}")
  | [.atom "slice", .list starts, .list steps, x] => move x (← grid.ownBlock w starts steps)
  | [.atom "map", .atom "select", condition, x, otherwise] => move x (grid.mask labels condition otherwise)
  | [.atom "like", x, _] => move x (some [])
  | _ => .compute <$> operation labels w

def layout (dims : List Dim) : Sexp → Reading Layout
  | .list [.list splits, pending] => do
    return ⟨(← splits.mapM numbers).zipWith (⟨·.reverse, ·⟩) dims, ← numbers pending⟩
  | form => unknown form

/-- The plan, and the label of each of the device's statements. -/
def read : List Sexp → Reading (Plan × Array String)
  | [.list (.atom "mesh" :: mesh), .list (.atom "coordinates" :: coordinates), .list (.atom "parameters" :: parameters),
      .list (.atom "results" :: results), .list (.atom "claims" :: written), whole, part] => do
    let grid : Grid := ⟨← mesh.mapM readOpenDim, ← coordinates.mapM readOpenDim⟩
    let (original, numbering) ← original whole
    let (values, yields) ← entry part
    let mut labels : Labels := []
    let mut (statements, claims, names) := (#[], #[], #[])
    for (w, claim) in values.zip written do
      match claim with
      | .list [origin, form] =>
        let some origin := numbering[← readNat origin]? | throw (.rejected s!"{w.label} has no original")
        let op ← deviceOperation grid labels w
        labels := (w.label, w, statements.size) :: labels
        statements := statements.push (w.dims, op)
        claims := claims.push ⟨origin, ← layout w.dims form⟩
        names := names.push w.label
      | _ => labels := (w.label, w, none) :: labels
    let device : Sharding.Program DeviceOperation := ⟨statements, ← yields.mapM labels.number⟩
    let parameters ← (values.zip parameters).mapM fun (w, form) => layout w.dims form
    let results ← (device.results.zip results).mapM fun (v, form) => layout (device.dims v) form
    return ({ mesh := grid.mesh, original, device, parameters, results, claims }, names)
  | _ => throw (.notCovered "this is not a plan")

end Plan

def plan (request : List Sexp) : String :=
  let answer (verdict why : String) := s!"({verdict} {why.quote})"
  match Plan.read request with
  | .error (.rejected why) => answer "rejected" why
  | .error (.notCovered why) => answer "not-covered" why
  | .ok (plan, names) =>
    match Sharding.check plan with
    | .accepted equations => s!"(accepted{String.join (equations.map fun (a, b) => s!" ({showDim a} {showDim b})")})"
    | .rejected v why => answer "rejected" s!"at {names.getD v "the results"}: {why}"
    | .notCovered v why => answer "not-covered" s!"at {names.getD v "the results"}: {why}"

end Kina.Tool
