import Proofs.Sums

/-! The inner product of tensors, and changes of variable in its sum. -/

namespace Kina.Indexed

open Lean.Grind (CommRing)

variable {R : Type} [CommRing R] {n : Nat → Nat}

/-- The sum of the elements of a tensor of shape `s`. -/
def total (s : List Nat) (x : Tensor R) : R := sumOver (extent s) (List.range s.length) x fun _ => 0

def inner (s : List Nat) (x y : Tensor R) : R := total s fun i => x i * y i

theorem inner_comm (s) (x y : Tensor R) : inner s x y = inner s y x := by
  simp only [inner, CommRing.mul_comm]

theorem extent_beyond {s : List Nat} {k} (h : s.length ≤ k) : extent s k = 1 := by
  rw [extent, List.getD_eq_getElem?_getD, List.getElem?_eq_none h]; rfl

theorem box_iff {s : List Nat} {i} : Box (extent s) (List.range s.length) (fun _ => 0) i ↔ Within (extent s) i :=
  forall_congr' fun k => by have := @extent_beyond s k; grind

theorem total_congr {s} {x y : Tensor R} (h : ∀ i, Within (extent s) i → x i = y i) : total s x = total s y :=
  sumOver_congr fun i hi => h i (box_iff.1 hi)

open Classical in
/-- Sums over the fibres of `φ`. -/
theorem sumOver_fibres {n' axes p p'} {axes' : List Nat} {φ : Position → Position} (distinct : axes'.Nodup)
    (inside : ∀ q, Box n axes p q → Box n' axes' p' (φ q)) (f t : Tensor R) :
    sumOver n axes (fun q => f (φ q) * t q) p
      = sumOver n' axes' (fun j => f j * sumOver n axes (fun q => if φ q = j then t q else 0) p) p' := by
  simp only [← sumOver_mul]
  rw [sumOver_comm]
  refine sumOver_congr fun q hq => ?_
  rw [sumOver_single distinct (inside q hq) fun j _ ne => by grind, if_pos rfl]

theorem sumOver_bijection {n' p p'} {axes axes' : List Nat} (φ ψ : Position → Position) (distinct : axes.Nodup)
    (distinct' : axes'.Nodup) (there : ∀ q, Box n axes p q → Box n' axes' p' (φ q) ∧ ψ (φ q) = q)
    (back : ∀ j, Box n' axes' p' j → Box n axes p (ψ j) ∧ φ (ψ j) = j) (f : Tensor R) :
    sumOver n axes (fun q => f (φ q)) p = sumOver n' axes' f p' := by
  refine Eq.trans (sumOver_congr fun _ _ => by grind) <|
    (sumOver_fibres distinct' (fun q hq => (there q hq).1) f fun _ => 1).trans (sumOver_congr fun j hj => ?_)
  rw [sumOver_single distinct (back j hj).1 fun q hq ne => if_neg fun e => ne (by rw [← e, (there q hq).2]),
    if_pos (back j hj).2]
  grind

theorem idxOf?_eq {l : List Nat} (distinct : l.Nodup) {v k} : l.idxOf? v = some k ↔ l[k]? = some v := by
  induction l generalizing k with
  | nil => simp
  | cons a l ih =>
    rw [List.nodup_cons] at distinct
    by_cases e : a = v <;> cases k <;> simp [List.idxOf?_cons, e, ih distinct.2]
    exact fun h => distinct.1 (e ▸ List.mem_of_getElem? h)

theorem le_foldr_max {l : List Nat} {v} (h : v ∈ l) : v ≤ l.foldr max 0 := by
  induction l <;> grind

theorem pull_places (l i k) : pull (places l) i k = (l.idxOf? k).elim 0 i := by
  rw [pull, places, List.getD_eq_getElem?_getD, List.getElem?_map]
  by_cases h : k < l.foldr max 0 + 1
  · rw [List.getElem?_range h]; rfl
  · rw [List.getElem?_eq_none (by simpa using h),
      List.idxOf?_eq_none_iff.2 fun hk => h (Nat.lt_succ_of_le (le_foldr_max hk))]
    rfl

theorem pull_labels (l : List Nat) (j k) : pull (l.map some) j k = l[k]?.elim 0 j := by
  rw [pull, List.getD_eq_getElem?_getD, List.getElem?_map]; cases l[k]? <;> rfl

theorem extent_map (l : List Nat) (k) : extent (l.map n) k = l[k]?.elim 1 n := by
  rw [extent, List.getD_eq_getElem?_getD, List.getElem?_map]; cases l[k]? <;> rfl

theorem pull_places_labels {l j} (distinct : l.Nodup) (h : Box n l (fun _ => 0) j) :
    pull (places l) (pull (l.map some) j) = j := by
  funext v
  rw [pull_places]
  cases e : l.idxOf? v
  · exact ((h v).2 (List.idxOf?_eq_none_iff.1 e)).symm
  · rw [Option.elim, pull_labels, (idxOf?_eq distinct).1 e]; rfl

/-- A sum over a shape is a sum over the labels of its axes. -/
theorem total_labels {l : List Nat} (distinct : l.Nodup) (x : Tensor R) :
    total (l.map n) x = sumOver n l (broadcast (l.map some) x) fun _ => 0 := by
  refine (sumOver_bijection _ (pull (places l)) distinct List.nodup_range (fun j hj => ?_) (fun i hi => ?_) x).symm
  · refine ⟨box_iff.2 fun k => ?_, pull_places_labels distinct hj⟩
    rw [pull_labels, extent_map]
    cases e : l[k]?
    · exact Nat.one_pos
    · exact (hj _).1 (List.mem_of_getElem? e)
  · have hi (k) := extent_map l k ▸ box_iff.1 hi k
    refine ⟨fun v => ?_, funext fun k => ?_⟩
    · rw [pull_places]
      cases e : l.idxOf? v with
      | none => exact ⟨fun h => absurd h (List.idxOf?_eq_none_iff.1 e), fun _ => rfl⟩
      | some k =>
        have e := (idxOf?_eq distinct).1 e
        exact ⟨fun _ => by simpa only [e, Option.elim] using hi k, absurd (List.mem_of_getElem? e)⟩
    · have hi := hi k
      rw [pull_labels]
      cases e : l[k]? <;> simp only [e, Option.elim] at hi ⊢
      · omega
      · rw [pull_places, (idxOf?_eq distinct).2 e]; rfl

theorem sumOver_factor {axes p} {f t : Tensor R} (h : ∀ q, Box n axes p q → t q = t p) :
    sumOver n axes f p * t p = sumOver n axes (fun q => f q * t q) p := by
  rw [CommRing.mul_comm, ← sumOver_mul]
  exact sumOver_congr fun q hq => by rw [h q hq, CommRing.mul_comm]

/-- The inner product with a sum over some labels is one sum over all of them. -/
theorem inner_labels {o summed : List Nat} (distinct : o.Nodup) (apart : ∀ v ∈ o, v ∉ summed) (f t : Tensor R) :
    inner (o.map n) (transpose o (sumOver n summed f)) t
      = sumOver n (o ++ summed) (fun j => f j * broadcast (o.map some) t j) fun _ => 0 := by
  rw [inner, total_labels distinct, sumOver_append]
  refine sumOver_congr fun j hj => Eq.trans ?_ (sumOver_factor fun q hq => congrArg t (funext fun k => ?_))
  · simp only [broadcast, transpose, pull_places_labels distinct hj]
  · rw [pull_labels, pull_labels]
    cases e : o[k]?
    · rfl
    · exact (hq _).2 (apart _ (List.mem_of_getElem? e))

end Kina.Indexed
