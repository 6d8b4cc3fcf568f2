import Spec.Typing
import Tool.Sexp

/-! Reads `.kir`, as `specs/kir.md` defines it. A form that it does not know is not covered. -/

namespace Kina.Tool

inductive Refusal where
  | rejected (rule : String)
  | notCovered (what : String)
  deriving Inhabited

abbrev Reading := Except Refusal

def unknown {α : Type} : Sexp → Reading α
  | .list (.atom head :: _) => throw (.notCovered s!"a `{head}` form")
  | .atom text => throw (.notCovered s!"`{text}`")
  | .str text => throw (.notCovered s!"the struct {text}")
  | .list _ => throw (.notCovered "a list that names no form")

def readName : Sexp → Reading String
  | .atom text | .str text => pure text
  | form => unknown form

def readNat : Sexp → Reading Nat
  | form@(.atom text) => text.toNat?.elim (unknown form) pure
  | form => unknown form

def readInt : Sexp → Reading Int
  | .atom "true" => pure 1
  | .atom "false" => pure 0
  | form@(.atom text) => text.toInt?.elim (unknown form) pure
  | form => unknown form

/-- A clause that may be left out: its items, and the forms after it. -/
def clause (head : String) : List Sexp → Option (List Sexp) × List Sexp
  | forms@(.list (.atom first :: items) :: rest) => if first = head then (items, rest) else (none, forms)
  | forms => (none, forms)

private def readFlag (form : Sexp) : Reading Bool := (· != 0) <$> readInt form

private def readAxis : Sexp → Reading (Option Nat)
  | .atom "_" => pure none
  | form => some <$> readNat form

private def named {α : Type} (table : List (String × α)) (form : Sexp) : Reading α := do
  (table.lookup (← readName form)).elim (unknown form) pure

private def dtypes : List (String × DType) :=
  [("bool", .bool), ("u8", .u8), ("i8", .i8), ("i32", .i32), ("i64", .i64), ("f16", .f16), ("bf16", .bf16),
    ("f32", .f32), ("f64", .f64)]

private def functions : List (String × Elementwise) :=
  [("add", .add), ("subtract", .subtract), ("multiply", .multiply), ("floor_divide", .floorDivide),
    ("remainder", .remainder), ("power", .power), ("maximum", .maximum), ("minimum", .minimum), ("negate", .negate),
    ("abs", .abs), ("divide", .divide), ("equal", .equal), ("not_equal", .notEqual), ("less", .less),
    ("less_equal", .lessEqual), ("greater", .greater), ("greater_equal", .greaterEqual), ("and", .and), ("or", .or),
    ("not", .not), ("select", .select), ("cast", .cast)] ++
  ["floor", "exp", "log", "log1p", "expm1", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos"].map fun f => (f, .real f)

private def reductions : List (String × Reduction) :=
  [("sum", .sum), ("prod", .prod), ("max", .max), ("min", .min), ("any", .any), ("all", .all), ("argmax", .argmax),
    ("argmin", .argmin)]

partial def mentionsFloat : Sexp → Bool
  | .atom text => (dtypes.lookup text).any DType.isFloat
  | .str _ => false
  | .list items => items.any mentionsFloat

private structure Scope where
  dims : List String := []
  /-- For each label, how many values were in scope before it, and which part it is of the next. -/
  labels : List (String × Nat × Option Nat) := []
  depth : Nat := 0

private def Scope.bind (s : Scope) (name : String) : Reading Scope :=
  if name ∈ s.dims then throw (.rejected "W-Dim") else pure { s with dims := name :: s.dims }

private def Scope.push (s : Scope) (label : String) : Scope :=
  { s with labels := (label, s.depth, none) :: s.labels, depth := s.depth + 1 }

private def Scope.pushTuple (s : Scope) (labels : List String) : Scope :=
  { s with labels := labels.zipIdx.map (fun (label, k) => (label, s.depth, some k)) ++ s.labels, depth := s.depth + 1 }

private def Scope.operand (s : Scope) (form : Sexp) : Reading Atom := do
  let some (depth, part) := s.labels.lookup (← readName form) | throw (.rejected "T-Block")
  let whole := Atom.var (s.depth - 1 - depth)
  return part.elim whole whole.part

private def Scope.operands (s : Scope) (forms : List Sexp) : Reading Atom :=
  (·.foldr .pair .unit) <$> forms.mapM s.operand

private partial def Scope.dim (s : Scope) (form : Sexp) : Reading Dim := do
  let chain (op : Dim → Dim → Dim) first rest : Reading Dim := do
    return (← List.mapM s.dim rest).foldl op (← s.dim first)
  match form with
  | .list (.atom "+" :: first :: rest) => chain .add first rest
  | .list (.atom "-" :: first :: second :: rest) => chain .sub first (second :: rest)
  | .list (.atom "*" :: first :: rest) => chain .mul first rest
  | .list [.atom "//", a, b] => chain .div a [b]
  | .list [.atom "%", a, b] => chain .mod a [b]
  | .list [.atom "min", a, b] => chain .min a [b]
  | .list [.atom "max", a, b] => chain .max a [b]
  | _ =>
    if let .atom text := form then
      if let some n := text.toInt? then return .lit n
    let name ← readName form
    if name ∈ s.dims then return .var name else throw (.rejected "W-Dim")

/-- Whether the form divides by anything but a literal. W-Fact takes the parts that do not first. -/
private partial def divides : Sexp → Bool
  | .list [.atom "//", a, .atom b] | .list [.atom "%", a, .atom b] => b.toInt?.isNone || divides a
  | .list (.atom "//" :: _) | .list (.atom "%" :: _) => true
  | .list items => items.any divides
  | _ => false

private partial def Scope.fact (s : Scope) (form : Sexp) : Reading Fact := do
  let parts (forms : List Sexp) := (forms.filter (!divides ·) ++ forms.filter divides).mapM s.fact
  match form with
  | .list [.atom "==", a, b] => return .eq (← s.dim a) (← s.dim b)
  | .list [.atom "!=", a, b] => return .not (.eq (← s.dim a) (← s.dim b))
  | .list [.atom "<", a, b] | .list [.atom ">", b, a] => return .lt (← s.dim a) (← s.dim b)
  | .list [.atom "<=", a, b] | .list [.atom ">=", b, a] => return .le (← s.dim a) (← s.dim b)
  | .list (.atom "and" :: forms) => return (← parts forms).foldr .and .always
  | .list (.atom "or" :: forms) => return (← parts forms).foldr .or (.not .always)
  | .list [.atom "not", φ] => .not <$> s.fact φ
  | _ => unknown form

private def tuple (types : List (Ty Dim)) : Ty Dim := types.foldr .pair .unit

private partial def Scope.type (s : Scope) : Sexp → Reading (Ty Dim)
  | .list (.atom "tuple" :: items) => tuple <$> items.mapM s.type
  | .list [.atom "fn", .list parameters, result] => return .fn (tuple (← parameters.mapM s.type)) (← s.type result)
  | .list (.list [.atom "index", bound] :: axes) => return .tensor ⟨.index (← s.dim bound), ← axes.mapM s.dim⟩
  | .list (element :: axes) => return .tensor ⟨.plain (← named dtypes element), ← axes.mapM s.dim⟩
  | form => unknown form

private def Scope.declarations (s : Scope) (forms : List Sexp) : Reading (List String × List (Ty Dim)) :=
  List.unzip <$> forms.mapM fun
    | .list [label, type] => return (← readName label, ← s.type type)
    | form => unknown form

/-- A tensor operation and the labels of its operands. A float constant is read as 0: no rule looks at it. -/
private def Scope.op (s : Scope) (isFloat : Bool) : Sexp → Reading (Op × List Sexp)
  | .list [.atom "constant", .list values] =>
    return (.constant (← values.mapM fun v => if isFloat then pure 0 else readInt v), [])
  | .list (.atom "iota" :: xs) => return (.iota, xs)
  | .list (.atom "map" :: f :: xs) => return (.map (← named functions f), xs)
  | .list (.atom "reduce" :: kind :: .list axes :: keepdims :: xs) =>
    return (.reduce (← named reductions kind) (← axes.mapM readNat) (← readFlag keepdims), xs)
  | .list (.atom "contract" :: .list left :: .list right :: .list out :: xs) =>
    return (.contract (← left.mapM readNat) (← right.mapM readNat) (← out.mapM readNat), xs)
  | .list (.atom "reshape" :: xs) => return (.reshape, xs)
  | .list (.atom "transpose" :: .list p :: xs) => return (.transpose (← p.mapM readNat), xs)
  | .list (.atom "broadcast" :: .list axes :: xs) => return (.broadcast (← axes.mapM readAxis), xs)
  | .list (.atom "slice" :: .list starts :: .list steps :: xs) =>
    return (.slice (← starts.mapM s.dim) (← steps.mapM s.dim), xs)
  | .list (.atom "concat" :: axis :: xs) => return (.concat (← readNat axis), xs)
  | .list (.atom "update" :: .list starts :: .list steps :: xs) =>
    return (.update (← starts.mapM s.dim) (← steps.mapM s.dim), xs)
  | .list (.atom "gather" :: .list axes :: xs) => return (.gather (← axes.mapM readAxis), xs)
  | .list (.atom "scatter" :: .list axes :: combine :: xs) =>
    return (.scatter (← axes.mapM readAxis) (← named [("add", true), ("replace", false)] combine), xs)
  | .list (.atom "windows" :: axis :: stride :: xs) => return (.windows (← readNat axis) (← s.dim stride), xs)
  | .list (.atom "cumulate" :: axis :: xs) => return (.cumulate (← readNat axis), xs)
  | .list (.atom "sort" :: axis :: descending :: xs) => return (.sort (← readNat axis) (← readFlag descending), xs)
  | .list (.atom "pick" :: position :: xs) => return (.pick (← s.dim position), xs)
  | .list (.atom "size" :: d :: xs) => return (.size (← s.dim d), xs)
  | .list (.atom "as-index" :: xs) => return (.asIndex, xs)
  | form => unknown form

/-- A block gives a tuple. But that of a `Lambda`, and the test of a `While`, give their `single` result. -/
private inductive Yields where
  | tuple | single

mutual

/-- A block whose parameters are the latest value in scope. It may declare them as supertypes. -/
private partial def Scope.block (s : Scope) (yields : Yields) : Sexp → Reading Term
  | .list (.atom "block" :: forms) => do
    let (parameters, body) := clause "parameters" forms
    let (labels, types) ← s.declarations (parameters.getD [])
    return .bind (tuple types) (.yield (.var 0)) (← ((s.pushTuple []).pushTuple labels).body yields body)
  | form => unknown form

private partial def Scope.branch (s : Scope) (form : Sexp) : Reading Term :=
  .bind .unit (.yield .unit) <$> s.block .tuple form

/-- An operation with any number of results, if it is one. -/
private partial def Scope.control (s : Scope) (results : Ty Dim) : Sexp → Reading (Option Term)
  | .list [.atom "if", .atom "_", x, yes, no] =>
    return some (.ifValue (← s.operand x) (← s.branch yes) (← s.branch no))
  | .list [.atom "if", φ, yes, no] => return some (.ifFact (← s.fact φ) (← s.branch yes) (← s.branch no))
  | form@(.list (.atom "for" :: index :: start :: stop :: rest)) => do
    let body :: xs := rest.reverse | unknown form
    let index ← readName index
    return some (.for index (← s.dim start) (← s.dim stop) results (← s.operands xs.reverse)
      (← (← s.bind index).block .tuple body))
  | form@(.list (.atom "while" :: rest)) => do
    let body :: test :: xs := rest.reverse | unknown form
    return some (.while results (← s.operands xs.reverse) (← s.block .single test) (← s.block .tuple body))
  | .list (.atom "call" :: name :: .list arguments :: xs) =>
    return some (.call (← readName name) (← arguments.mapM s.dim) (← s.operands xs))
  | _ => pure none

/-- An operation with one result. -/
private partial def Scope.operation (s : Scope) : Ty Dim → Sexp → Reading Term
  | _, .list (.atom "build" :: xs) => .yield <$> s.operands xs
  | _, .list [.atom "part", position, x] => return .yield (.part (← s.operand x) (← readNat position))
  | .fn π ρ, .list [.atom "lambda", body] => .lambda π ρ <$> s.block .single body
  | _, .list [.atom "lambda", _] => throw (.rejected "T-Lambda")
  | _, .list (.atom "apply" :: f :: xs) => return .apply (← s.operand f) (← s.operands xs)
  | .tensor r, form => do
    let (op, xs) ← s.op r.element.stored.isFloat form
    return .tensor op (← s.operands xs) r
  | _, form => do
    discard (s.op true form)
    throw (.rejected "T-Block")

private partial def Scope.body (s : Scope) (yields : Yields) : List Sexp → Reading Term
  | [.list (.atom "yield" :: xs)] =>
    match yields, xs with
    | .tuple, _ => .yield <$> s.operands xs
    | .single, [x] => .yield <$> s.operand x
    | .single, _ => throw (.rejected "T-Block")
  | .list [.atom "let", .list [], .list [.atom "require", .atom "_", .str _, x]] :: rest =>
    return .ifValue (← s.operand x) (← s.body yields rest) .fail
  | .list [.atom "let", .list [], .list [.atom "require", φ, .str _]] :: rest =>
    return .ifFact (← s.fact φ) (← s.body yields rest) .fail
  | .list [.atom "let", .list declared, form] :: rest => do
    let (labels, types) ← s.declarations declared
    match ← s.control (tuple types) form, labels, types with
    | some term, _, _ => .bind (tuple types) term <$> (s.pushTuple labels).body yields rest
    | none, [label], [type] => .bind type <$> s.operation type form <*> (s.push label).body yields rest
    | none, _, _ => unknown form
  | .list (.atom "let" :: .list declared :: form@(.list [.atom kind, x]) :: .list [.atom "binds", name] :: more)
      :: rest => do
    let some finder := [("positions", Finder.positions), ("measure", .measure)].lookup kind | unknown form
    let (promises, []) := clause "promises" more | unknown (.list more)
    let name ← readName name
    let inner ← s.bind name
    let (labels, types) ← inner.declarations declared
    let found := if finder matches .positions then Atom.pair (.var 0) .unit else .unit
    return .find finder name (← s.operand x) (← (promises.getD []).mapM inner.fact)
      (.bind (tuple types) (.yield found) (← ((inner.pushTuple []).pushTuple labels).body yields rest))
  | .list (.atom "let" :: _ :: _ :: form :: _) :: _ | form :: _ => unknown form
  | [] => throw (.notCovered "a block with no `yield`")

end

private def readFunction : Sexp → Reading (String × Function)
  | .list (.atom "fn" :: name :: forms) => do
    let (generics, forms) := clause "generics" (clause "doc" forms).2
    let (facts, forms) := clause "where" forms
    let (parameters, forms) := clause "parameters" forms
    let (results, body) := clause "results" forms
    let generics ← (generics.getD []).mapM fun
      | .list [name, .atom "Dim"] => readName name
      | .list [name, .atom "Dim", default] => readNat default *> readName name
      | .list _ => throw (.notCovered "a generic that is not a dimension")
      | name => readName name
    let s ← generics.foldlM Scope.bind {}
    let (labels, types) ← s.declarations (parameters.getD [])
    return (← readName name, {
      generics
      facts := ← (facts.getD []).mapM s.fact
      parameters := tuple types
      results := tuple (← (results.getD []).mapM s.type)
      body := ← (s.pushTuple labels).body .tuple body })
  | form => unknown form

def readProgram : List Sexp → Reading Program
  | .list [.atom "kir", .atom "1"] :: forms => do
    let P ← forms.mapM readFunction
    if (P.map (·.1)).Nodup then return P else throw (.rejected "T-Function")
  | _ => throw (.notCovered "a file that does not start with (kir 1)")

end Kina.Tool
