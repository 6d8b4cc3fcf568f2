import Spec.Premises

/-! The tensor operations and their typing rules. `x` and `y` are operands, and `r` is the declared result. -/

namespace Kina

/-- The functions of `Map`. `real` is any from a float to a float, such as `exp`. -/
inductive Elementwise where
  | add | subtract | multiply | floorDivide | remainder | power | maximum | minimum | negate | abs
  | divide | real (name : String)
  | equal | notEqual | less | lessEqual | greater | greaterEqual
  | and | or | not | select | cast
  deriving DecidableEq

inductive Reduction where
  | sum | prod | max | min | any | all | argmax | argmin
  deriving DecidableEq

inductive Op where
  | constant (values : List Int)
  | iota
  | map (f : Elementwise)
  | reduce (kind : Reduction) (axes : List Nat) (keepdims : Bool)
  | contract (left right out : List Nat)
  | reshape
  | transpose (permutation : List Nat)
  | broadcast (axes : List (Option Nat))
  | slice (starts steps : List Dim)
  | concat (axis : Nat)
  | update (starts steps : List Dim)
  | gather (axes : List (Option Nat))
  | scatter (axes : List (Option Nat)) (add : Bool)
  | windows (axis : Nat) (stride : Dim)
  | cumulate (axis : Nat)
  | sort (axis : Nat) (descending : Bool)
  | pick (position : Dim)
  | size (dim : Dim)
  | asIndex

def dimAt (s : List Dim) (axis : Nat) : Dim := s.getD axis (.lit 0)

def Dim.product : List Dim → Dim
  | [] => .lit 1
  | d :: s => .mul d (product s)

def Dim.sum : List Dim → Dim
  | [] => .lit 0
  | d :: s => .add d (sum s)

def Dim.isLiteral : Dim → Bool
  | .lit _ => true
  | _ => false

def DType.isFloat (dtype : DType) : Bool := dtype ∈ [f16, bf16, f32, f64]

/-- The least value of an integer type, and the number of its values. -/
def DType.range : DType → Option (Int × Int)
  | .bool => some (0, 2)
  | .u8 => some (0, 2 ^ 8)
  | .i8 => some (-2 ^ 7, 2 ^ 8)
  | .i32 => some (-2 ^ 31, 2 ^ 32)
  | .i64 => some (-2 ^ 63, 2 ^ 64)
  | _ => none

def Element.stored {δ : Type} : Element δ → DType
  | .plain dtype => dtype
  | .index _ => .i64

def Element.isIndex {δ : Type} : Element δ → Bool
  | .plain _ => false
  | .index _ => true

/-- The axes of the operand that a reduction's result has. -/
def keptAxes (rank : Nat) (axes : List Nat) (keepdims : Bool) : List Nat :=
  (List.range rank).filter fun k => keepdims || k ∉ axes

/-- Which index operand gives the coordinate on `axis`, when that is looked up. -/
def indexNumber (axes : List (Option Nat)) (axis : Nat) : Nat := (axes.take axis).count none

abbrev Operand := TensorType Dim

def ascending (axes : List Nat) (rank : Nat) : Premise := need (axes.Pairwise (· < ·)) ⋀ need (∀ k ∈ axes, k < rank)

/-- The operands are numbers of the result's type. Arithmetic keeps no bound, so that is not an `Index`. -/
def arithmetic (operands : List (Element Dim)) (e : Element Dim) : Premise :=
  need (e.isIndex = false) ⋀ need (e ≠ .plain .bool) ⋀ each operands (subelement · e)

def elementwise (e : Element Dim) : Elementwise → List (Element Dim) → Premise
  | .cast, [_] => need (e.isIndex = false)
  | .select, [c, a, b] => subelement c (.plain .bool) ⋀ subelement a e ⋀ subelement b e
  | .maximum, [a, b] | .minimum, [a, b] => need (e ≠ .plain .bool) ⋀ subelement a e ⋀ subelement b e
  | .equal, [a, b] | .notEqual, [a, b] | .less, [a, b] | .lessEqual, [a, b] | .greater, [a, b]
  | .greaterEqual, [a, b] => need (e = .plain .bool) ⋀ need (a.stored = b.stored)
  | .and, [a, b] | .or, [a, b] => need (e = .plain .bool) ⋀ need (a = e ∧ b = e)
  | .not, [a] => need (e = .plain .bool) ⋀ need (a = e)
  | .add, [a, b] | .subtract, [a, b] | .multiply, [a, b] | .floorDivide, [a, b] | .remainder, [a, b]
  | .power, [a, b] => arithmetic [a, b] e
  | .negate, [a] | .abs, [a] => arithmetic [a] e
  | .divide, [a, b] => arithmetic [a, b] e ⋀ need e.stored.isFloat
  | .real _, [a] => arithmetic [a] e ⋀ need e.stored.isFloat
  | _, _ => need False

def literal (e : Element Dim) (v : Int) : Premise :=
  need (∀ range ∈ e.stored.range, range.1 ≤ v ∧ v < range.1 + range.2) ⋀
    match e with
    | .index bound => inRange (.lit v) bound
    | .plain _ => need True

/-- On each axis, the first and last positions of the part are in the whole, unless it has none. -/
def within (starts steps whole part : List Dim) : Premise :=
  need (starts.length = whole.length ∧ steps.length = whole.length ∧ part.length = whole.length) ⋀
    each (List.range whole.length) fun k =>
      W_Dim (dimAt starts k) ⋀ W_Dim (dimAt steps k) ⋀ prove (.not (.eq (dimAt steps k) (.lit 0))) ⋀
        assuming (.le (.lit 1) (dimAt part k))
          (inRange (dimAt starts k) (dimAt whole k) ⋀
            inRange (.add (dimAt starts k) (.mul (.sub (dimAt part k) (.lit 1)) (dimAt steps k))) (dimAt whole k))

/-- Each position of the shape `s` names an element of the table. -/
def looksUp (axes : List (Option Nat)) (table : List Dim) (indices : List Operand) (s : List Dim) : Premise :=
  need (axes.length = table.length) ⋀
    need (none ∈ axes ∧ (axes.filterMap id).Nodup ∧ indices.length = axes.count none) ⋀
    each (List.range table.length) fun k =>
      match axes.getD k none, indices[indexNumber axes k]? with
      | some axis, _ => need (axis < s.length) ⋀ prove (.eq (dimAt table k) (dimAt s axis))
      | none, some j => subtensor j ⟨.index (dimAt table k), s⟩
      | none, none => need False

def T_Constant (values : List Int) (r : Operand) : Premise :=
  need (r.shape.all Dim.isLiteral ∧ values.length = (Dim.product r.shape).eval fun _ => 0) ⋀
    each values (literal r.element)

def T_Iota (r : Operand) : Premise :=
  need (r.shape.length = 1) ⋀ subelement (.index (dimAt r.shape 0)) r.element

def T_Map (f : Elementwise) (xs : List Operand) (r : Operand) : Premise :=
  elementwise r.element f (xs.map (·.element)) ⋀ each xs (sameShape ·.shape r.shape)

def T_Reduce (kind : Reduction) (axes : List Nat) (keepdims : Bool) (x r : Operand) : Premise :=
  ascending axes x.shape.length ⋀
    sameShape r.shape
      ((keptAxes x.shape.length axes keepdims).map fun k => if k ∈ axes then .lit 1 else dimAt x.shape k) ⋀
    if kind = .argmax ∨ kind = .argmin then
      match axes with
      | [k] => need (x.element ≠ .plain .bool) ⋀ prove (.le (.lit 1) (dimAt x.shape k)) ⋀
          subelement (.index (dimAt x.shape k)) r.element
      | _ => need False
    else if kind = .any ∨ kind = .all then need (r.element = .plain .bool ∧ x.element = .plain .bool)
    else arithmetic [x.element] r.element

def T_Contract (left right out : List Nat) (x y r : Operand) : Premise :=
  let labelled a := if a ∈ left then dimAt x.shape (left.idxOf a) else dimAt y.shape (right.idxOf a)
  arithmetic [x.element, y.element] r.element ⋀
    need (left.Nodup ∧ right.Nodup ∧ out.Nodup) ⋀
    need (∀ a ∈ left, a ∈ right ∨ a ∈ out) ⋀ need (∀ a ∈ right, a ∈ left ∨ a ∈ out) ⋀
    need (∀ a ∈ out, a ∈ left ∨ a ∈ right) ⋀
    sameShape x.shape (left.map labelled) ⋀ sameShape y.shape (right.map labelled) ⋀
    sameShape r.shape (out.map labelled)

def T_Reshape (x r : Operand) : Premise :=
  subelement x.element r.element ⋀ prove (.eq (.product x.shape) (.product r.shape))

def T_Transpose (p : List Nat) (x r : Operand) : Premise :=
  need (p.length = x.shape.length) ⋀ need (∀ k, k < x.shape.length → k ∈ p) ⋀
    subtensor ⟨x.element, p.map (dimAt x.shape)⟩ r

def T_Broadcast (axes : List (Option Nat)) (x r : Operand) : Premise :=
  ascending (axes.filterMap id) r.shape.length ⋀
    subtensor x ⟨r.element, axes.map fun axis => axis.elim (.lit 1) (dimAt r.shape)⟩

def T_Slice (starts steps : List Dim) (x r : Operand) : Premise :=
  subelement x.element r.element ⋀ within starts steps x.shape r.shape

def T_Concat (axis : Nat) (xs : List Operand) (r : Operand) : Premise :=
  need (xs.length ≥ 1 ∧ axis < r.shape.length) ⋀
    each xs (fun x => subtensor x ⟨r.element, r.shape.set axis (dimAt x.shape axis)⟩) ⋀
    prove (.eq (.sum (xs.map (dimAt ·.shape axis))) (dimAt r.shape axis))

def T_Update (starts steps : List Dim) (x y r : Operand) : Premise :=
  subtensor x r ⋀ subelement y.element r.element ⋀ within starts steps x.shape y.shape

def T_Gather (axes : List (Option Nat)) (x : Operand) (indices : List Operand) (r : Operand) : Premise :=
  subelement x.element r.element ⋀ looksUp axes x.shape indices r.shape

def T_Scatter (axes : List (Option Nat)) (add : Bool) (x y : Operand) (indices : List Operand) (r : Operand) :
    Premise :=
  subtensor x r ⋀ subelement y.element r.element ⋀ looksUp axes x.shape indices y.shape ⋀
    if add then arithmetic [] r.element else need True

def T_Windows (axis : Nat) (stride : Dim) (x r : Operand) : Premise :=
  let n := dimAt r.shape axis
  let w := dimAt r.shape x.shape.length
  need (axis < x.shape.length) ⋀ subtensor ⟨x.element, x.shape.set axis n ++ [w]⟩ r ⋀
    W_Dim stride ⋀ prove (.le (.lit 1) stride) ⋀
    assuming (.and (.le (.lit 1) n) (.le (.lit 1) w))
      (prove (.le (.add (.mul (.sub n (.lit 1)) stride) w) (dimAt x.shape axis)))

def T_Cumulate (axis : Nat) (x r : Operand) : Premise :=
  need (axis < x.shape.length) ⋀ arithmetic [] r.element ⋀ subtensor x r

def T_Sort (axis : Nat) (x r : Operand) : Premise :=
  need (axis < x.shape.length) ⋀ subtensor ⟨.index (dimAt x.shape axis), x.shape⟩ r

def T_Pick (position : Dim) (xs : List Operand) (r : Operand) : Premise :=
  need (xs.length ≥ 1) ⋀ W_Dim position ⋀ inRange position (.lit xs.length) ⋀ each xs (subtensor · r)

def T_Size (d : Dim) (r : Operand) : Premise :=
  W_Dim d ⋀ subtensor r ⟨.plain .i64, []⟩ ⋀
    match r.element with
    | .index bound => inRange d bound
    | .plain _ => need True

def T_AsIndex (x r : Operand) : Premise := need r.element.isIndex ⋀ subtensor x ⟨.plain .i64, r.shape⟩

/-- The premises under which an operation takes these operands to `r`. -/
def Op.rule (r : Operand) : Op → List Operand → Premise
  | .constant values, [] => T_Constant values r
  | .iota, [] => T_Iota r
  | .map f, xs => T_Map f xs r
  | .reduce kind axes keepdims, [x] => T_Reduce kind axes keepdims x r
  | .contract left right out, [x, y] => T_Contract left right out x y r
  | .reshape, [x] => T_Reshape x r
  | .transpose p, [x] => T_Transpose p x r
  | .broadcast axes, [x] => T_Broadcast axes x r
  | .slice starts steps, [x] => T_Slice starts steps x r
  | .concat axis, xs => T_Concat axis xs r
  | .update starts steps, [x, y] => T_Update starts steps x y r
  | .gather axes, x :: indices => T_Gather axes x indices r
  | .scatter axes add, x :: y :: indices => T_Scatter axes add x y indices r
  | .windows axis stride, [x] => T_Windows axis stride x r
  | .cumulate axis, [x] => T_Cumulate axis x r
  | .sort axis _, [x] => T_Sort axis x r
  | .pick position, xs => T_Pick position xs r
  | .size d, [] => T_Size d r
  | .asIndex, [x] => T_AsIndex x r
  | _, _ => need False

end Kina
