import Proofs.Sharding.Rules

/-!
Reshaping each block reshapes the whole if both layouts put the device's coordinates at the same places in an
element's row-major number.
-/

namespace Kina.Sharding

open Indexed
open Lean.Grind (CommRing)

variable {R : Type} [CommRing R] {m : Nat → Nat}

def cutAt (cuts : List (Cut Nat)) (k : Nat) : Cut Nat := cuts.getD k ⟨[], 1⟩

def blocks (cuts : List (Cut Nat)) : List Nat := cuts.map (·.block)

def wholes (m : Nat → Nat) (cuts : List (Cut Nat)) : List Nat := cuts.map fun c => whole m c.over c.block

def strides : List (Cut Nat) → List (Nat × Nat)
  | [] => []
  | c :: cuts => c.over.reverse.map (·, count (blocks (c :: cuts))) ++ strides cuts

/-- Inserts each of the device's coordinates, as a digit, into the number `t`. -/
def spread (m : Nat → Nat) (d : Position) (digits : List (Nat × Nat)) (t : Nat) : Nat :=
  digits.foldl (fun t (a, stride) => (t / stride * m a + d a) * stride + t % stride) t

def rank (m : Nat → Nat) (d : Position) (high : Nat) : List Nat → Nat
  | [] => high
  | a :: slower => rank m d high slower * m a + d a

theorem spread_axis (d over high) {low stride : Nat} (h : low < stride) :
    spread m d ((List.reverse over).map (·, stride)) (high * stride + low) = rank m d high over * stride + low := by
  induction over with
  | nil => rfl
  | cons a over ih =>
    simp only [spread] at ih
    simp only [spread, List.reverse_cons, List.map_append, List.foldl_append, ih, List.map, List.foldl,
      block_div h, block_mod h, rank]

theorem offset_rank (d over high n t) :
    high * whole m over n + offset m d over n t = rank m d high over * n + t := by
  induction over generalizing n t with
  | nil => rfl
  | cons a over ih => rw [whole, offset, ih, rank, Nat.add_mul, Nat.mul_assoc, Nat.add_assoc]

theorem offset_lt {d over n t} (hd : Within m d) (h : t < n) : offset m d over n t < whole m over n := by
  induction over generalizing n t with
  | nil => exact h
  | cons a over ih => exact ih (block_lt (hd a) h)

theorem extent_blocks (cuts) : extent (blocks cuts) = fun k => (cutAt cuts k).block := by
  funext k; simp only [extent, blocks, cutAt, List.getD_eq_getElem?_getD, List.getElem?_map]
  cases cuts[k]? <;> rfl

theorem extent_wholes (cuts k) :
    extent (wholes m cuts) k = whole m (cutAt cuts k).over (cutAt cuts k).block := by
  simp only [extent, wholes, cutAt, List.getD_eq_getElem?_getD, List.getElem?_map]
  cases cuts[k]? <;> rfl

theorem flatten_place {cuts i} (d high) (hi : Within (extent (blocks cuts)) i) :
    spread m d (strides cuts) (high * count (blocks cuts) + flatten (blocks cuts) i)
      = high * count (wholes m cuts) + flatten (wholes m cuts) (place m (cutAt cuts) d i) := by
  induction cuts generalizing i high with
  | nil => rfl
  | cons c cuts ih =>
    have first := spread_axis (m := m) d c.over high (flatten_lt hi)
    have rest := ih (high * whole m c.over c.block + offset m d c.over c.block (i 0)) fun k => hi (k + 1)
    simp only [spread] at first rest
    rw [spread, strides, List.foldl_append, first]
    refine Eq.trans (congrArg (List.foldl _ · _) ?_) (rest.trans ?_)
    · rw [offset_rank, Nat.add_mul, Nat.mul_assoc, Nat.add_assoc]; rfl
    · rw [Nat.add_mul, Nat.mul_assoc, Nat.add_assoc]; rfl

theorem Holds.reshape {cuts cuts' P} {x : Tensor R} {xs} (h : Holds m (cutAt cuts) P x xs)
    (same : strides cuts = strides cuts') (counts : count (blocks cuts) = count (blocks cuts')) :
    Holds m (cutAt cuts') P (reshape (wholes m cuts) (wholes m cuts') x)
      fun d => reshape (blocks cuts) (blocks cuts') (xs d) := fun d hd i hi => by
  rw [← extent_blocks] at hi
  have inside := counts ▸ flatten_lt hi
  have hj := unflatten_within inside
  have before := flatten_place (m := m) d 0 hj
  have after := flatten_place (m := m) d 0 hi
  simp only [Nat.zero_mul, Nat.zero_add, flatten_unflatten inside, same] at before after
  rw [extent_blocks] at hj
  refine Eq.trans ?_ (h d hd _ hj)
  rw [Indexed.reshape, ← after, before, unflatten_flatten]
  exact fun k => extent_wholes cuts k ▸ offset_lt hd (hj k)

end Kina.Sharding
