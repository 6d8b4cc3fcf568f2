import Proofs.Adjoint.Inner

/-!
The pullbacks of `Gather`, `Slice` and `Concat` are their adjoints. Those of the first two add to the operand's
cotangent in place, as `kina_ad/derivatives/cotangents.py` does, so they add `⟨op x, t⟩` to its product with `x`.
-/

namespace Kina.Indexed

open Lean.Grind (CommRing)
open Classical

variable {R : Type} [CommRing R]

/-- `base`, with each `y[i]`, of shape `s'`, added to `r[place i]`. -/
noncomputable def scatterAdd (s' : List Nat) (place : Position → Position) (base y : Tensor R) : Tensor R :=
  fun j => base j + total s' fun i => if place i = j then y i else 0

theorem scatterAdd_adjoint {s s' place} (inside : ∀ i, Within (extent s') i → Within (extent s) (place i))
    (x base t : Tensor R) :
    inner s x (scatterAdd s' place base t) = inner s x base + inner s' (fun i => x (place i)) t := by
  simp only [inner, total, scatterAdd, Lean.Grind.Semiring.left_distrib, sumOver_add]
  rw [sumOver_fibres List.nodup_range (fun i hi => box_iff.2 (inside i (box_iff.1 hi))) x t]

/-- The premise of T-Gather, that `s'` *looks up* `s`. -/
def LooksUp (s' : List Nat) : List Lookup → List Nat → Prop
  | [], [] => True
  | .axis k :: a, n :: s => extent s' k = n ∧ LooksUp s' a s
  | .indices j :: a, n :: s => (∀ i, Within (extent s') i → j i < n) ∧ LooksUp s' a s
  | _, _ => False

theorem lookUp_within {s' i} (hi : Within (extent s') i) :
    ∀ {a s}, LooksUp s' a s → Within (extent s) (lookUp a i)
  | [], [], _, _ => Nat.one_pos
  | .axis k :: _, _ :: _, h, 0 => h.1 ▸ hi k
  | .indices _ :: _, _ :: _, h, 0 => h.1 i hi
  | .axis _ :: a, _ :: s, h, k + 1 | .indices _ :: a, _ :: s, h, k + 1 => lookUp_within hi (a := a) (s := s) h.2 k

/-- Indices may repeat. -/
theorem gather_adjoint {s s' a} (h : LooksUp s' a s) (x base t : Tensor R) :
    inner s x (scatterAdd s' (lookUp a) base t) = inner s x base + inner s' (fun i => x (lookUp a i)) t :=
  scatterAdd_adjoint (fun _ hi => lookUp_within hi h) x base t

example := gather_adjoint (R := Int) (s := [3, 4]) (s' := [7, 4]) (a := [.indices (· 0 % 3), .axis 1])
  ⟨fun _ _ => Nat.mod_lt _ (by decide), rfl, trivial⟩

/-- `x`, but `r[b + i * t] = y[i]`, where `y` has shape `s'`. -/
noncomputable def update (s' : List Nat) (b t : Nat → Int) (x y : Tensor R) : Tensor R := fun j =>
  if h : ∃ i, Within (extent s') i ∧ stride b t i = j then y h.choose else x j

/-- The premise of T-Slice, that `s'` is *within* `s`. -/
def SliceWithin (s' s : List Nat) (b t : Nat → Int) : Prop :=
  ∀ k, t k ≠ 0 ∧ (1 ≤ extent s' k → 0 ≤ b k ∧ b k < extent s k ∧
    0 ≤ b k + (extent s' k - 1 : Int) * t k ∧ b k + (extent s' k - 1 : Int) * t k < extent s k)

theorem SliceWithin.bounds {s' s b t i} (h : SliceWithin s' s b t) (hi : Within (extent s') i) (k) :
    0 ≤ b k + i k * t k ∧ b k + i k * t k < extent s k := by
  have ends := (h k).2 (Nat.zero_lt_of_lt (hi k))
  have first : (0 : Int) ≤ i k := by omega
  have last : (i k : Int) ≤ extent s' k - 1 := by have := hi k; omega
  rcases Int.le_total 0 (t k) with sign | sign
  · have := Int.mul_nonneg first sign
    have := Int.mul_le_mul_of_nonneg_right last sign
    omega
  · have := Int.mul_nonpos_of_nonneg_of_nonpos first sign
    have := Int.mul_le_mul_of_nonpos_right last sign
    omega

theorem slice_adjoint {s s' b t} (h : SliceWithin s' s b t) (x base dy : Tensor R) :
    inner s x (update s' b t base fun i => slice b t base i + dy i) = inner s x base + inner s' (slice b t x) dy := by
  have injective {i j} (hi : Within (extent s') i) (hj : Within (extent s') j) (e : stride b t i = stride b t j) :
      i = j := funext fun k => by
    have := h.bounds hi k
    have := h.bounds hj k
    have e := congrFun e k
    simp only [stride] at e
    exact Int.ofNat_inj.1 (Int.eq_of_mul_eq_mul_right (h k).1 (by omega))
  refine Eq.trans (congrArg (inner s x) (funext fun j => ?_)) <|
    scatterAdd_adjoint (place := stride b t) (fun i hi k => by have := h.bounds hi k; simp only [stride]; omega) ..
  rw [update, scatterAdd]
  split
  · next found =>
    have ⟨inside, hit⟩ := found.choose_spec
    rw [total, sumOver_single List.nodup_range (box_iff.2 inside)
      fun q hq ne => if_neg fun e => ne (injective (box_iff.1 hq) inside (e.trans hit.symm)), if_pos hit, slice, hit]
  · next missed =>
    rw [total_congr (y := fun _ => 0) fun i hi => if_neg fun e => missed ⟨i, hi, e⟩, total, sumOver_zero]
    grind

/-- Every other element, backwards. -/
example := slice_adjoint (R := Int) (s := [5]) (s' := [3]) (b := put (fun _ => 0) 0 4) (t := fun _ => -2)
  (by rintro (_ | k) <;> simp [extent, put])

/-- The sum, over the parts, of each one's product with its pullback: the slice of `t` that starts where it does. -/
def innerParts (s : List Nat) (k : Nat) (t : Tensor R) (start : Nat) : List (Nat × Tensor R) → R
  | [] => 0
  | (n, x) :: parts =>
    inner (s.set k n) x (slice (put (fun _ => 0) k start) (fun _ => 1) t) + innerParts s k t (start + n) parts

theorem total_set {s : List Nat} {k} (hk : k < s.length) (n) (x : Tensor R) :
    total (s.set k n) x
      = sumOver (extent s) ((List.range s.length).erase k) (fun i => sum n fun u => x (put i k u)) fun _ => 0 := by
  rw [total, List.length_set, sumOver_perm ((List.perm_cons_erase (List.mem_range.2 hk)).trans
    (List.perm_append_singleton ..).symm), sumOver_append, sumOver_extents (n' := extent s)]
  · simp only [sumOver, show extent (s.set k n) k = n by simp [extent, hk]]
  · intro j hj
    simp [extent, (List.nodup_range.mem_erase_iff.1 hj).1.symm]

theorem concat_adjoint {s : List Nat} {k} (hk : k < s.length) (parts : List (Nat × Tensor R)) (t : Tensor R) :
    inner (s.set k (parts.map (·.1)).sum) (concat k parts) t = innerParts s k t 0 parts := by
  have shifted (start : Nat) (i) : slice (put (fun _ => 0) k start) (fun _ => 1) t i = t (put i k (start + i k)) :=
    congrArg t (funext fun j => by simp only [stride, put]; grind)
  suffices ∀ start : Nat, inner (s.set k (parts.map (·.1)).sum) (concat k parts)
      (slice (put (fun _ => 0) k start) (fun _ => 1) t) = innerParts s k t start parts by
    rw [← this]
    simp only [inner, total_set hk, shifted, put_same, put_put, Nat.zero_add]
  induction parts with
  | nil => intro; rw [inner, total_set hk]; exact sumOver_zero ..
  | cons part parts ih =>
    intro start
    rw [innerParts, ← ih]
    simp only [inner, total_set hk, ← sumOver_add, List.map_cons, List.sum_cons, sum_append, shifted, put_same, put_put]
    refine sumOver_congr fun i _ => congr (congrArg _ (sum_congr fun u hu => ?_)) (sum_congr fun u _ => ?_)
    · rw [concat, put_same, if_pos hu]
    · rw [concat, put_same, if_neg (by omega), put_put, Nat.add_sub_cancel_left, Nat.add_assoc]

example (x y : Tensor Int) := concat_adjoint (s := [2, 0]) (k := 1) (by decide) [(3, x), (4, y)]

end Kina.Indexed
