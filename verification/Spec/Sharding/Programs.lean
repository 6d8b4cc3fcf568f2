import Spec.Indexed
import Spec.Types

/-!
What a program means on one device, what a per-device program means on a mesh, and what it is for the devices
to hold a tensor in a layout. A mesh is a shape, a mesh axis is a number, and a device is a position.
-/

namespace Kina.Sharding

open Indexed
open Lean.Grind (CommRing)

variable {R : Type} [CommRing R]

/-- W-Type makes every extent natural, so taking the absolute value changes nothing. -/
def size (σ : Sizes) (d : Dim) : Nat := (d.eval σ).natAbs

/-- The elementwise functions through which a partial sum may pass, and all the others. -/
inductive Elementwise where
  /-- A cast between floats, which is exact in a ring. -/
  | convert (element : String)
  | add | subtract | negate | multiply | divide | select
  | other (name : String)
  deriving DecidableEq

/-- A reduction that may be done in parts, in any order: the fold of a commutative monoid. -/
structure Combines (f : List R → R) : Prop where
  single : ∀ r, f [r] = r
  parts : ∀ parts : List (List R), f (parts.map f) = f parts.flatten
  order : ∀ {a b : List R}, a.Perm b → f a = f b

def combinable : List String := ["prod", "max", "min", "any", "all"]

/-- What a ring does not define. The theorems hold whatever these are. -/
structure Primitives (R : Type) where
  function : String → List R → R
  reduction : String → List R → R
  source : String → Tensor R
  reciprocal : R → R
  truth : R → Bool
  index : R → Nat
  combines : ∀ kind ∈ combinable, Combines (reduction kind)

def Elementwise.apply (I : Primitives R) : Elementwise → List R → R
  | .convert _, [a] => a
  | .add, [a, b] => a + b
  | .subtract, [a, b] => a - b
  | .negate, [a] => -a
  | .multiply, [a, b] => a * b
  | .divide, [a, b] => a * I.reciprocal b
  | .select, [c, a, b] => if I.truth c then a else b
  | .other name, operands => I.function name operands
  | _, _ => 0

/-- A value is the number of the statement that defines it. -/
inductive Operation where
  | parameter (place : Nat)
  /-- `Constant`, `Iota` or `Size`, known by its text. -/
  | source (text : String)
  | map (f : Elementwise) (operands : List Nat)
  | sum (axes : List Nat) (keepdims : Bool) (x : Nat)
  /-- Any other `Reduce`. -/
  | reduce (kind : String) (axes : List Nat) (keepdims : Bool) (x : Nat)
  | contract (l l' o : List Nat) (x y : Nat)
  | transpose (p : List Nat) (x : Nat)
  | broadcast (a : List (Option Nat)) (x : Nat)
  | reshape (x : Nat)
  | slice (starts steps : List Dim) (x : Nat)
  | concat (k : Nat) (operands : List Nat)
  /-- For each axis of `x`, an axis of the result (left) or the value that has the indices (right). -/
  | gather (a : List (Nat ⊕ Nat)) (x : Nat)
  deriving DecidableEq

open Classical in
/-- `x`, with 0 outside the extents `n`. No well-typed program reads there. -/
noncomputable def bounded (n : Nat → Nat) (x : Tensor R) : Tensor R := fun i => if Within n i then x i else 0

/-- The result, of shape `s`, given the shape and the value of everything before it. -/
noncomputable def Operation.apply (I : Primitives R) (σ : Sizes) (arguments : Nat → Tensor R) (s : List Nat)
    (shape : Nat → List Nat) (value : Nat → Tensor R) : Operation → Tensor R
  | .parameter place => arguments place
  | .source text => I.source text
  | .map f operands => fun i => f.apply I (operands.map (value · i))
  | .sum axes keepdims x => reduceSum (shape x) axes keepdims (value x)
  | .reduce kind axes keepdims x =>
    Indexed.transpose (kept (shape x).length axes keepdims)
      (foldOver (I.reduction kind) (extent (shape x)) axes (value x))
  | .contract l l' o x y => Indexed.contract (shape x) l l' o (value x) (value y)
  | .transpose p x => Indexed.transpose p (value x)
  | .broadcast a x => Indexed.broadcast a (value x)
  | .reshape x => Indexed.reshape (shape x) s (value x)
  | .slice b t x =>
    Indexed.slice (fun k => (b.getD k (.lit 0)).eval σ) (fun k => (t.getD k (.lit 1)).eval σ)
      (bounded (extent (shape x)) (value x))
  | .concat k operands => Indexed.concat k (operands.map fun x => (extent (shape x) k, value x))
  | .gather a x => fun i =>
    bounded (extent (shape x)) (value x) <|
      lookUp (a.map (Sum.elim .axis fun j => .indices fun i => I.index (value j i))) i

/-- A tensor on each device. -/
abbrev Shards (R : Type) := Position → Tensor R

/-- A change of layout along one mesh axis `a`. `k` is an axis of the tensor. -/
inductive Step where
  | allReduce (a : Nat)
  | allGather (k a : Nat)
  /-- Each device keeps its own block. -/
  | slice (k a : Nat)
  /-- The device at coordinate 0 keeps its tensor, and the others get zeros. -/
  | mask (a : Nat)

/-- `m` is the mesh, and `n` the shape of each device's operand. -/
def Step.apply (m n : Nat → Nat) (x : Shards R) : Step → Shards R
  | .allReduce a => fun d i => sum (m a) fun t => x (put d a t) i
  | .allGather k a => fun d i => x (put d a (i k / n k)) (put i k (i k % n k))
  | .slice k a => fun d i => x d (put i k (d a * (n k / m a) + i k))
  | .mask a => fun d i => if d a = 0 then x d i else 0

def Step.shape (m n : Nat → Nat) : Step → Nat → Nat
  | .allGather k a => put n k (m a * n k)
  | .slice k a => put n k (n k / m a)
  | _ => n

def applySteps (m n : Nat → Nat) (x : Shards R) : List Step → Shards R
  | [] => x
  | step :: steps => applySteps m (step.shape m n) (step.apply m n x) steps

/-! The collectives, over a group of mesh axes with the slowest first. -/

def allReduce (group : List Nat) : List Step := group.map .allReduce
def allGather (group : List Nat) (joined : Nat) : List Step := group.reverse.map (.allGather joined)
def localSlice (group : List Nat) (cut : Nat) : List Step := group.map (.slice cut)
def reduceScatter (group : List Nat) (cut : Nat) : List Step := allReduce group ++ localSlice group cut
def allToAll (group : List Nat) (cut joined : Nat) : List Step := allGather group joined ++ localSlice group cut

inductive DeviceOperation where
  | compute (op : Operation)
  | move (steps : List Step) (x : Nat)
  /-- A `Reduce` other than a sum on each device, and then an all-reduce of the same kind over the group. -/
  | combine (group : List Nat) (kind : String) (axes : List Nat) (keepdims : Bool) (x : Nat)

structure Program (Op : Type) where
  /-- The shape of each value, and the operation that gives it. -/
  statements : Array (List Dim × Op)
  results : List Nat

def Program.dims {Op} (p : Program Op) (v : Nat) : List Dim := (p.statements[v]?.map (·.1)).getD []

def Program.shape {Op} (p : Program Op) (σ : Sizes) (v : Nat) : List Nat := (p.dims v).map (size σ)

/-- Value `v` of a program on one device. A statement sees only the values before it. -/
noncomputable def run (I : Primitives R) (σ : Sizes) (p : Program Operation) (arguments : Nat → Tensor R)
    (v : Nat) : Tensor R :=
  match p.statements[v]? with
  | some (_, op) =>
    op.apply I σ arguments (p.shape σ v) (p.shape σ) fun u => if u < v then run I σ p arguments u else fun _ => 0
  | none => fun _ => 0

/-- Value `v` of a program on every device of the mesh `m`. A `compute` reads no other device. -/
noncomputable def runSharded (I : Primitives R) (σ : Sizes) (m : Nat → Nat) (p : Program DeviceOperation)
    (arguments : Nat → Shards R) (v : Nat) : Shards R :=
  let earlier (u : Nat) : Shards R := if u < v then runSharded I σ m p arguments u else fun _ _ => 0
  let compute (op : Operation) : Shards R := fun d =>
    op.apply I σ (arguments · d) (p.shape σ v) (p.shape σ) (earlier · d)
  match p.statements[v]? with
  | some (_, .compute op) => compute op
  | some (_, .combine group kind axes keepdims x) => fun d i =>
    foldOver (I.reduction kind) m group (compute (.reduce kind axes keepdims x) · i) d
  | some (_, .move steps x) => applySteps m (extent (p.shape σ x)) (earlier x) steps
  | none => fun _ _ => 0

/-- An axis of a tensor: the mesh axes that split it, the fastest first, and its extent on one device. -/
structure Cut (α : Type) where
  over : List Nat
  block : α
  deriving DecidableEq

/-- Where element `t` of device `d`'s block of `n` lies along the whole axis. -/
def offset (m : Nat → Nat) (d : Position) : List Nat → Nat → Nat → Nat
  | [], _, t => t
  | a :: slower, n, t => offset m d slower (m a * n) (d a * n + t)

/-- The extent of the whole axis. -/
def whole (m : Nat → Nat) : List Nat → Nat → Nat
  | [], n => n
  | a :: slower, n => whole m slower (m a * n)

def place (m : Nat → Nat) (c : Nat → Cut Nat) (d i : Position) : Position :=
  fun k => offset m d (c k).over (c k).block (i k)

/-- Each device's block of `x` is the sum of what the devices along the `pending` axes hold. -/
def Holds (m : Nat → Nat) (c : Nat → Cut Nat) (pending : List Nat) (x : Tensor R) (shards : Shards R) : Prop :=
  ∀ d, Within m d → ∀ i, Within (fun k => (c k).block) i →
    x (place m c d i) = sumOver m pending (shards · i) d

structure Layout where
  cuts : List (Cut Dim)
  /-- `partial`, which is a keyword of Lean. -/
  pending : List Nat
  deriving DecidableEq

def Layout.cut (l : Layout) (k : Nat) : Cut Dim := l.cuts.getD k ⟨[], .lit 1⟩

def Cut.eval (σ : Sizes) (c : Cut Dim) : Cut Nat := ⟨c.over, size σ c.block⟩

def Layout.eval (σ : Sizes) (l : Layout) (k : Nat) : Cut Nat := (l.cut k).eval σ

def Layout.Holds (l : Layout) (σ : Sizes) (m : Nat → Nat) (x : Tensor R) (shards : Shards R) : Prop :=
  Sharding.Holds m (l.eval σ) l.pending x shards

end Kina.Sharding
