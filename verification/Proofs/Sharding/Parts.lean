import Proofs.Sharding.Needs

/-! The rules for operations that read parts of a tensor, and for reductions that are done in parts. -/

namespace Kina.Sharding

open Indexed
open Lean.Grind (CommRing)

variable {R : Type} [CommRing R] {m : Nat → Nat} {c : Nat → Cut Nat} {P : List Nat}

theorem place_unsplit {d i k} (h : (c k).over = []) : place m c d i k = i k := by rw [place, h]; rfl

/--
Along an axis that is cut as `cut`, the original reads coordinate `u` for its element `j`, and a device reads `t` for
its element `i`. Either the axis is whole and they read the same, or both follow an axis of the result.
-/
def Reads (cut : Cut Nat) (result : Nat → Cut Nat) (j i : Position) (u t : Nat) : Prop :=
  cut.over = [] ∧ u = t ∨ ∃ l, cut = result l ∧ u = j l ∧ t = i l

theorem read_sound {σ mesh s b} {X : Layout} {x : Tensor R} {xs} {φ : Position → Position}
    {φs : Position → Position → Position} (fits : Met σ (X.fits mesh s b)) (h : Holds (meshAt σ mesh) (X.eval σ) P x xs)
    (steady : ∀ d, Within (meshAt σ mesh) d → ∀ e, Box (meshAt σ mesh) P d e →
      ∀ i, Within (fun k => (c k).block) i → φs e i = φs d i)
    (reads : ∀ d, Within (meshAt σ mesh) d → ∀ i, Within (fun k => (c k).block) i → ∀ k,
      Reads (X.eval σ k) c (place (meshAt σ mesh) c d i) i (φ (place (meshAt σ mesh) c d i) k) (φs d i k)) :
    Holds (meshAt σ mesh) c P (fun i => bounded (extent (s.map (size σ))) x (φ i))
      fun d i => bounded (extent (b.map (size σ))) (xs d) (φs d i) := fun d hd i hi => by
  have same : φ (place (meshAt σ mesh) c d i) = place (meshAt σ mesh) (X.eval σ) d (φs d i) := funext fun k => by
    obtain ⟨unsplit, e⟩ | ⟨l, cut, e, e'⟩ := reads d hd i hi k
    · rw [e, place_unsplit unsplit]
    · rw [e, place, place, cut, e']
  have inside : Within (extent (s.map (size σ))) (φ (place (meshAt σ mesh) c d i))
      ↔ Within (fun k => (X.eval σ k).block) (φs d i) := forall_congr' fun k => by
    rw [(fits_met fits).1, extent_wholes, ← Layout.eval_eq]
    obtain ⟨unsplit, e⟩ | ⟨l, cut, e, e'⟩ := reads d hd i hi k
    · rw [e, unsplit]; rfl
    · simp only [cut, e, e']; exact iff_of_true (offset_lt hd (hi l)) (hi l)
  rw [sumOver_congr fun e he => congrArg _ (steady d hd e he i hi), (fits_met fits).2, extent_blocks, ← Layout.eval_eq]
  by_cases found : Within (fun k => (X.eval σ k).block) (φs d i) <;>
    simp only [bounded, inside, found, if_true, if_false]
  · rw [same]; exact h d hd _ found
  · exact (sumOver_zero ..).symm

theorem Holds.concat {k} {operands : List Nat} {n : Nat → Nat} {x : Nat → Tensor R} {xs : Nat → Shards R}
    (unsplit : (c k).over = []) (h : ∀ u ∈ operands, Holds m (put c k ⟨[], n u⟩) P (x u) (xs u)) :
    Holds m c P (concat k (operands.map fun u => (n u, x u))) fun d => concat k (operands.map fun u => (n u, xs u d)) :=
  fun d hd i hi => by
  suffices ∀ t, Indexed.concat k (operands.map fun u => (n u, x u)) (put (place m c d i) k t)
      = sumOver m P (fun e => Indexed.concat k (operands.map fun u => (n u, xs u e)) (put i k t)) d by
    simpa only [put_eq_self (place_unsplit unsplit), put_eq_self (p := i) rfl] using this (i k)
  induction operands with
  | nil => exact fun _ => (sumOver_zero ..).symm
  | cons u operands ih =>
    intro t
    rw [List.forall_mem_cons] at h
    simp only [List.map, Indexed.concat, put_same, put_put]
    split
    · rw [← h.1 d hd (put i k t) (hi.put (by rwa [put_same]) fun j hj => by rw [put_other _ _ hj]),
        place_put (d := d) (cut := c k) fun _ _ _ _ => rfl, put_put, put_eq_self (p := c) rfl, put_same]
      rfl
    · exact ih h.2 _

/-- The elements that a reduction combines. -/
def elements {α} (n : Nat → Nat) : List Nat → (Position → α) → Position → List α
  | [], x, i => [x i]
  | k :: axes, x, i => (List.range (n k)).flatMap fun t => elements n axes x (put i k t)

theorem elements_map {α β} (f : α → β) (n axes x i) :
    elements n axes (fun j => f (x j)) i = (elements n axes x i).map f := by
  induction axes generalizing i <;> simp only [elements, List.map_flatMap, List.map, *]

theorem sum_elements (n axes) (x : Tensor Int) (i) : (elements n axes x i).sum = sumOver n axes x i := by
  induction axes generalizing i with
  | nil => exact Int.add_zero _
  | cons k axes ih =>
    simp only [elements, sumOver]
    induction n k with
    | zero => rfl
    | succ count earlier =>
      rw [List.range_succ, List.flatMap_append, List.sum_append, earlier, List.flatMap_singleton, ih]; rfl

omit [CommRing R]

theorem Combines.foldOver {f : List R → R} (h : Combines f) (n axes x i) :
    foldOver f n axes x i = f (elements n axes x i) := by
  induction axes generalizing i with
  | nil => exact (h.single _).symm
  | cons k axes ih => simp only [Indexed.foldOver, elements, ih, List.flatMap_def, ← h.parts, List.map_map]; rfl

open Classical in
/-- If every weighted count of the elements agrees, they are the same elements. -/
theorem Combines.regroup {f : List R → R} {n b axes group j i d} {x : Tensor R} {xs : Shards R} (h : Combines f)
    (counts : ∀ weight : R → Int, sumOver n axes (fun q => weight (x q)) j
      = sumOver m group (fun e => sumOver b axes (fun q => weight (xs e q)) i) d) :
    f (elements n axes x j) = f (elements m group (fun e => f (elements b axes (xs e) i)) d) := by
  rw [elements_map f, h.parts]
  refine h.order (List.perm_iff_count.2 fun r => Int.ofNat_inj.1 ?_)
  have counted (l : List R) : (l.map fun a => if a = r then (1 : Int) else 0).sum = l.count r := by
    induction l <;> grind
  have flattened (parts : List (List R)) : (parts.map fun l => (l.count r : Int)).sum = parts.flatten.count r := by
    induction parts <;> simp [*]
  have counts := counts fun a => if a = r then 1 else 0
  simp only [← sum_elements, elements_map fun a => if a = r then (1 : Int) else 0, counted] at counts
  rw [counts, elements_map fun l : List R => (l.count r : Int), flattened]

end Kina.Sharding
