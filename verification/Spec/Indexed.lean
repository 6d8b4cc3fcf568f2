/-!
The linear primitives and contraction of `specs/core.md` over any commutative ring, with a tensor as a function
of its position. Every shape has extent 1 beyond its rank, so no definition here depends on a rank.
-/

namespace Kina.Indexed

open Lean.Grind (CommRing)

/-- A coordinate for each axis. -/
abbrev Position := Nat → Nat

abbrev Tensor (R : Type) := Position → R

variable {R : Type} [CommRing R]

def put {α : Type} (p : Nat → α) (k : Nat) (v : α) : Nat → α := fun j => if j = k then v else p j

def extent (s : List Nat) (k : Nat) : Nat := s.getD k 1

def Within (n : Nat → Nat) (i : Position) : Prop := ∀ k, i k < n k

/-- `f 0 + ... + f (n - 1)`. -/
def sum : Nat → (Nat → R) → R
  | 0, _ => 0
  | n + 1, f => sum n f + f n

/-- Sums along each of the axes, whose extents `n` gives. -/
def sumOver (n : Nat → Nat) : List Nat → Tensor R → Tensor R
  | [], x => x
  | k :: axes, x => fun i => sum (n k) fun t => sumOver n axes x (put i k t)

/-- Combines the elements along each of the axes by `f`. -/
def foldOver (f : List R → R) (n : Nat → Nat) : List Nat → Tensor R → Tensor R
  | [], x => x
  | k :: axes, x => fun i => f ((List.range (n k)).map fun t => foldOver f n axes x (put i k t))

/-- `i[a0], i[a1]...`, with 0 for none. -/
def pull (a : List (Option Nat)) (i : Position) : Position := fun k => (a.getD k none).elim 0 i

def broadcast (a : List (Option Nat)) (x : Tensor R) : Tensor R := fun i => x (pull a i)

/-- For each natural number, where it is in `l`. -/
def places (l : List Nat) : List (Option Nat) := (List.range (l.foldr max 0 + 1)).map l.idxOf?

/-- Axis `k` of the result is axis `p[k]` of `x`. -/
def transpose (p : List Nat) (x : Tensor R) : Tensor R := broadcast (places p) x

/-- The axes of a `Reduce`'s operand that are the axes of its result. -/
def kept (rank : Nat) (axes : List Nat) (keepdims : Bool) : List Nat :=
  (List.range rank).filter fun k => keepdims || k ∉ axes

def reduceSum (s axes : List Nat) (keepdims : Bool) (x : Tensor R) : Tensor R :=
  transpose (kept s.length axes keepdims) (sumOver (extent s) axes x)

/-- `r[o] = Σ x[l] * y[l']` over the labels not in `o`, where `x` has shape `s`. -/
def contract (s l l' o : List Nat) (x y : Tensor R) : Tensor R :=
  transpose o <| sumOver (fun label => extent s (l.idxOf label)) (l.filter (· ∉ o)) fun j =>
    broadcast (l.map some) x j * broadcast (l'.map some) y j

/-- `|s|`. -/
def count : List Nat → Nat
  | [] => 1
  | n :: s => n * count s

/-- A position's place in row-major order. -/
def flatten : List Nat → Position → Nat
  | [], _ => 0
  | _ :: s, i => i 0 * count s + flatten s fun k => i (k + 1)

def unflatten : List Nat → Nat → Position
  | [], _, _ => 0
  | _ :: s, t, 0 => t / count s
  | _ :: s, t, k + 1 => unflatten s (t % count s) k

/-- From shape `s` to `s'`. -/
def reshape (s s' : List Nat) (x : Tensor R) : Tensor R := fun i => x (unflatten s (flatten s' i))

/-- `b + i * t`. Steps may be negative. -/
def stride (b t : Nat → Int) (i : Position) : Position := fun k => (b k + i k * t k).toNat

def slice (b t : Nat → Int) (x : Tensor R) : Tensor R := fun i => x (stride b t i)

/-- End to end along axis `k`. Each part comes with its extent there. -/
def concat (k : Nat) : List (Nat × Tensor R) → Tensor R
  | [], _ => 0
  | (n, x) :: parts, i => if i k < n then x i else concat k parts (put i k (i k - n))

/-- How `Gather` finds one coordinate in its table: by an axis of the result, or in a tensor of indices. -/
inductive Lookup where
  | axis (k : Nat)
  | indices (j : Position → Nat)

def lookUp (a : List Lookup) (i : Position) : Position := fun k =>
  match a[k]? with
  | some (.axis k') => i k'
  | some (.indices j) => j i
  | none => 0

end Kina.Indexed
