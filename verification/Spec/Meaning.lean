import Spec.Operations
import Spec.Tensors

/-! What each tensor operation computes. It has no result if shapes disagree or a position is out of bounds. -/

namespace Kina

/-- What is done to elements. Soundness holds whatever this is, and so for any treatment of floats. -/
structure Arithmetic where
  /-- The type is that of the result. -/
  apply : Elementwise → DType → List Int → Int
  /-- Reduces by any kind but `argmax` and `argmin`. -/
  fold : Reduction → DType → List Int → Int
  less : Int → Int → Bool

variable (A : Arithmetic)

def Arithmetic.element : Elementwise → Element Int → List Int → Int
  | .select, _, [c, a, b] => if c = 0 then b else a
  | .maximum, .index _, [a, b] => max a b
  | .minimum, .index _, [a, b] => min a b
  | f, e, operands => A.apply f e.stored operands

/-- The positions that sort `values`, stably. -/
def Arithmetic.order (descending : Bool) (values : List Int) : List Int :=
  (values.zipIdx.mergeSort fun a b => !if descending then A.less a.1 b.1 else A.less b.1 a.1).map (Int.ofNat ·.2)

/-- The tensor whose element at `i` is that of `x` at `place i`. -/
def Tensor.view (x : Tensor) (s : List Int) (place : Position → Option Position) : Option Tensor :=
  tabulate s fun i => (place i).bind x.read

/-- `x`, with each element of `y`, in row-major order, combined into that at its `place`. -/
def Tensor.write (x y : Tensor) (place : Position → Option Position) (combine : Int → Int → Int) : Option Tensor :=
  (collect (fun j => ((place j).bind x.locate).bind fun o => (y.read j).map (o, ·)) (positions y.shape)).map
    fun writes => ⟨x.shape, writes.foldl (fun data (o, v) => data.setIfInBounds o (combine (data.getD o 0) v)) x.data⟩

/-- The first `n` elements on the line through `i` along `axis`. -/
def Tensor.line (x : Tensor) (i : Position) (axis : Nat) (n : Int) : Option (List Int) :=
  collect (fun c => x.read (i.set axis c)) (upTo n)

def strided (σ : Sizes) (starts steps : List Dim) (i : Position) : Option Position :=
  some fun k => (dimAt starts k).eval σ + i k * (dimAt steps k).eval σ

def coordinate (axes : List (Option Nat)) (indices : List Tensor) (i : Position) (k : Nat) : Option Int :=
  match axes.getD k none with
  | some axis => some (i axis)
  | none => indices[indexNumber axes k]?.bind (·.read i)

def lookUp (axes : List (Option Nat)) (indices : List Tensor) (i : Position) : Option Position :=
  if ∀ k, k < axes.length → (coordinate axes indices i k).isSome then
    some fun k => (coordinate axes indices i k).getD 0
  else none

/-- The followed axes of the table are those of `s`, and every index has that shape. -/
abbrev LooksUp (axes : List (Option Nat)) (table : List Int) (indices : List Tensor) (s : List Int) : Prop :=
  axes.length = table.length ∧ ∀ k, k < table.length →
    (∀ axis ∈ axes.getD k none, extent table k = extent s axis) ∧
      (axes.getD k none = none → ∀ j ∈ indices[indexNumber axes k]?, j.shape = s)

def joined (axis : Nat) (i : Position) : List Tensor → Int → Option Int
  | [], _ => none
  | x :: rest, c =>
    if c < extent x.shape axis then x.read (i.set axis c) else joined axis i rest (c - extent x.shape axis)

def provided (agree : Prop) [Decidable agree] (result : Option Tensor) : Option Tensor :=
  if agree then result else none

/-- The result of type `r`. Only the shapes of the operands are consulted, never their types. -/
def Op.meaning (σ : Sizes) (r : TensorType Int) : Op → List Tensor → Option Tensor
  | .constant values, [] => provided (values.length = volume r.shape) (some ⟨r.shape, values.toArray⟩)
  | .iota, [] => provided (r.shape.length = 1) <| tabulate r.shape fun i => some (i 0)
  | .map f, xs => provided (∀ x ∈ xs, x.shape = r.shape) <|
    tabulate r.shape fun i => (collect (·.read i) xs).map (A.element f r.element)
  | .reduce kind axes keepdims, [x] =>
    let kept := keptAxes x.shape.length axes keepdims
    provided (r.shape = kept.map fun k => if k ∈ axes then 1 else extent x.shape k) <|
      tabulate r.shape fun i =>
        (collect (fun j => x.read fun k => if k ∈ axes then j (axes.idxOf k) else i (kept.idxOf k))
          (positions (axes.map (extent x.shape)))).bind fun values =>
            if kind = .argmax ∨ kind = .argmin then (A.order (kind = .argmax) values)[0]?
            else some (A.fold kind r.element.stored values)
  | .contract left right out, [x, y] =>
    let labelled a := if a ∈ left then extent x.shape (left.idxOf a) else extent y.shape (right.idxOf a)
    let summed := left.filter (· ∉ out)
    provided (x.shape = left.map labelled ∧ y.shape = right.map labelled ∧ r.shape = out.map labelled) <|
      tabulate r.shape fun i =>
        (collect (fun j =>
          let place a := if a ∈ out then i (out.idxOf a) else j (summed.idxOf a)
          (x.read fun k => place (left.getD k 0)).bind fun a =>
            (y.read fun k => place (right.getD k 0)).map fun b => A.apply .multiply r.element.stored [a, b])
          (positions (summed.map labelled))).map (A.fold .sum r.element.stored)
  | .reshape, [x] => provided (volume x.shape = volume r.shape) (some ⟨r.shape, x.data⟩)
  | .transpose p, [x] => provided (p.map (extent x.shape) = r.shape) <|
    x.view r.shape fun i => some fun k => i (p.idxOf k)
  | .broadcast axes, [x] => provided (x.shape = axes.map (·.elim 1 (extent r.shape))) <|
    x.view r.shape fun i => some fun k => (axes.getD k none).elim 0 i
  | .slice starts steps, [x] => provided (r.shape.length = x.shape.length) <|
    x.view r.shape (strided σ starts steps)
  | .concat axis, xs =>
    provided ((∀ x ∈ xs, x.shape = r.shape.set axis (extent x.shape axis)) ∧
        (xs.map (extent ·.shape axis)).sum = extent r.shape axis) <|
      tabulate r.shape fun i => joined axis i xs (i axis)
  | .update starts steps, [x, y] => provided (x.shape = r.shape ∧ y.shape.length = x.shape.length) <|
    x.write y (strided σ starts steps) fun _ new => new
  | .gather axes, x :: indices => provided (LooksUp axes x.shape indices r.shape) <|
    x.view r.shape (lookUp axes indices)
  | .scatter axes add, x :: y :: indices => provided (x.shape = r.shape ∧ LooksUp axes x.shape indices y.shape) <|
    x.write y (lookUp axes indices) fun old new => if add then A.apply .add r.element.stored [old, new] else new
  | .windows axis stride, [x] =>
    provided (x.shape.set axis (extent r.shape axis) ++ [extent r.shape x.shape.length] = r.shape) <|
      x.view r.shape fun i => some (i.set axis (i axis * stride.eval σ + i x.shape.length))
  | .cumulate axis, [x] => provided (x.shape = r.shape) <|
    tabulate r.shape fun i => (x.line i axis (i axis + 1)).map (A.fold .sum r.element.stored)
  | .sort axis descending, [x] => provided (x.shape = r.shape) <|
    tabulate r.shape fun i =>
      (x.line i axis (extent x.shape axis)).bind fun values => (A.order descending values)[(i axis).toNat]?
  | .pick position, xs => provided (0 ≤ position.eval σ ∧ ∀ x ∈ xs, x.shape = r.shape) xs[(position.eval σ).toNat]?
  | .size d, [] => provided (r.shape = []) (some ⟨[], #[d.eval σ]⟩)
  | .asIndex, [x] => provided (x.shape = r.shape) (some x)
  | _, _ => none

/-- The one failure of a tensor operation: an element of an `AsIndex` is out of range. -/
def Op.fails (r : TensorType Int) : Op → List Tensor → Bool
  | .asIndex, [x] => !x.data.toList.all (r.element.Has ·)
  | _, _ => false

end Kina
