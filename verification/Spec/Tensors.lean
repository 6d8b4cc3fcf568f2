import Spec.Types

/-! Tensors as row-major arrays. A read outside a tensor has no value, which is how a program gets stuck. -/

namespace Kina

/-- A coordinate for each axis. -/
abbrev Position := Nat → Int

def extent (s : List Int) (axis : Nat) : Int := s.getD axis 0

def InBounds (i : Position) (s : List Int) : Prop := ∀ k, k < s.length → 0 ≤ i k ∧ i k < extent s k

instance (i : Position) (s : List Int) : Decidable (InBounds i s) := Nat.decidableBallLT _ _

def Position.set (i : Position) (axis : Nat) (coordinate : Int) : Position :=
  fun k => if k = axis then coordinate else i k

def volume : List Int → Int
  | [] => 1
  | n :: s => n * volume s

def offset : List Int → Position → Int
  | [], _ => 0
  | _ :: s, i => i 0 * volume s + offset s fun k => i (k + 1)

/-- `0, 1 ... n - 1`. -/
def upTo (n : Int) : List Int := (List.range n.toNat).map Int.ofNat

/-- Every position, in row-major order. -/
def positions : List Int → List Position
  | [] => [fun _ => 0]
  | n :: s => (upTo n).flatMap fun first => (positions s).map fun rest k => if k = 0 then first else rest (k - 1)

/-- An element is an integer: itself, `0` or `1` for a `bool`, and any code for a float. -/
structure Tensor where
  shape : List Int
  data : Array Int
  deriving DecidableEq

def Tensor.locate (x : Tensor) (i : Position) : Option Nat :=
  if InBounds i x.shape then some (offset x.shape i).toNat else none

def Tensor.read (x : Tensor) (i : Position) : Option Int := (x.locate i).bind (x.data[·]?)

/-- The value of `f` at every item, if it has one at each. -/
def collect {α β : Type} (f : α → Option β) : List α → Option (List β)
  | [] => some []
  | a :: rest => (f a).bind fun b => (collect f rest).map (b :: ·)

def tabulate (s : List Int) (element : Position → Option Int) : Option Tensor :=
  if ∀ n ∈ s, 0 ≤ n then (collect element (positions s)).map (⟨s, ·.toArray⟩) else none

def Element.Has : Element Int → Int → Prop
  | .index bound, v => 0 ≤ v ∧ v < bound
  | .plain _, _ => True

instance (e : Element Int) (v : Int) : Decidable (e.Has v) := by
  cases e <;> unfold Element.Has <;> infer_instance

structure Tensor.HasType (x : Tensor) (t : TensorType Int) : Prop where
  shape : x.shape = t.shape
  size : x.data.size = volume x.shape
  elements : ∀ v ∈ x.data, t.element.Has v

end Kina
