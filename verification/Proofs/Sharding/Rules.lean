import Proofs.Sums
import Spec.Sharding.Programs

/-! Each rule of sharding at given sizes: if the devices hold the operands, they hold the result. -/

namespace Kina.Sharding

open Indexed
open Lean.Grind (CommRing)

variable {R : Type} [CommRing R] {m : Nat → Nat} {c c' : Nat → Cut Nat} {P : List Nat}
  {x y : Tensor R} {xs ys : Shards R}

/-- The mesh axis splits no axis of the tensor. -/
def Free (c : Nat → Cut Nat) (a : Nat) : Prop := ∀ k, a ∉ (c k).over

theorem offset_congr {d e over} (h : ∀ a ∈ over, e a = d a) (n t) :
    offset m e over n t = offset m d over n t := by
  induction over generalizing n t with
  | nil => rfl
  | cons a over ih => rw [offset, offset, h a (.head _), ih fun b hb => h b (.tail _ hb)]

theorem offset_put {d a over} (h : a ∉ over) (u n t) : offset m (put d a u) over n t = offset m d over n t :=
  offset_congr (fun b hb => put_other _ _ fun (e : b = a) => h (e ▸ hb)) ..

theorem place_box {d e} (free : ∀ a ∈ P, Free c a) (h : Box m P d e) : place m c e = place m c d := by
  funext i k
  exact offset_congr (fun a ha => (h a).2 fun hP => free a hP k ha) ..

theorem Holds.congr (h : Holds m c P x xs) (hx : ∀ i, x i = y i) (hxs : ∀ d i, xs d i = ys d i) :
    Holds m c P y ys := by
  rwa [← funext hx, ← funext fun d => funext (hxs d)]

theorem Holds.perm {Q} (h : Holds m c P x xs) (perm : P.Perm Q) : Holds m c Q x xs :=
  fun d hd i hi => by rw [h d hd i hi, sumOver_perm perm]

theorem Holds.constant (r : R) : Holds m c [] (fun _ => r) fun _ _ => r := fun _ _ _ _ => rfl

theorem Holds.whole (h : ∀ k, (c k).over = []) (x : Tensor R) : Holds m c [] x fun _ => x :=
  fun d _ i _ => congrArg x (funext fun k => by rw [place, h k]; rfl)

theorem Holds.map {operands : List Nat} {x : Nat → Tensor R} {xs : Nat → Shards R} (f : List R → R)
    (h : ∀ u ∈ operands, Holds m c [] (x u) (xs u)) :
    Holds m c [] (fun i => f (operands.map (x · i))) fun d i => f (operands.map (xs · d i)) :=
  fun d hd i hi => congrArg f (List.map_congr_left fun u hu => h u hu d hd i hi)

theorem Holds.add (hx : Holds m c P x xs) (hy : Holds m c P y ys) :
    Holds m c P (fun i => x i + y i) fun d i => xs d i + ys d i :=
  fun d hd i hi => by rw [sumOver_add, ← hx d hd i hi, ← hy d hd i hi]

/-- A partial sum may be scaled by what is the same on all the devices that hold its terms. -/
theorem Holds.scale (f : R → R) (free : ∀ a ∈ P, Free c a) (hx : Holds m c [] x xs) (hy : Holds m c P y ys) :
    Holds m c P (fun i => f (x i) * y i) fun d i => f (xs d i) * ys d i := fun d hd i hi => by
  show _ * _ = _
  rw [hy d hd i hi, ← sumOver_mul]
  refine sumOver_congr fun e he => ?_
  rw [← place_box free he, hx e (he.within hd) i hi]; rfl

theorem Holds.broadcast {a : List (Option Nat)} (h : Holds m c P x xs)
    (ha : ∀ k, c k = (a.getD k none).elim ⟨[], 1⟩ c') :
    Holds m c' P (broadcast a x) fun d => broadcast a (xs d) := fun d hd i hi => by
  refine Eq.trans (congrArg x (funext fun k => ?_)) (h d hd (pull a i) fun k => ?_)
  · simp only [pull, place, ha k]; cases a.getD k none <;> rfl
  · simp only [pull, ha k]; cases a.getD k none
    · exact Nat.one_pos
    · exact hi _

theorem sum_whole {over : List Nat} (distinct : over.Nodup) (n d) (f : Nat → R) :
    sum (whole m over n) f = sumOver m over (fun e => sum n fun t => f (offset m e over n t)) d := by
  induction over generalizing n with
  | nil => rfl
  | cons a over ih =>
    rw [List.nodup_cons] at distinct
    rw [whole, ih distinct.2, ← sumOver_perm (List.perm_append_singleton a over), sumOver_append]
    refine sumOver_congr fun e _ => ?_
    simp only [sum_blocks, sumOver, offset, put_same, offset_put distinct.1]

theorem within_put {k t cut i} (hi : Within (fun j => (put c k cut j).block) i) (ht : t < (c k).block) :
    Within (fun j => (c j).block) (put i k t) :=
  hi.put ht fun j hj => by rw [put_other _ _ hj]

theorem place_put {d e k t cut i} (h : ∀ j, j ≠ k → ∀ a ∈ (c j).over, e a = d a) :
    place m c e (put i k t) = put (place m (put c k cut) d i) k (offset m e (c k).over (c k).block t) := by
  funext j
  by_cases hj : j = k
  · simp only [hj, place, put_same]
  · simp only [place, put_other _ _ hj, offset_congr (h j hj)]

/-- Summing along a split axis leaves a partial sum. -/
theorem Holds.sum {k} (h : Holds m c P x xs) (distinct : (c k).over.Nodup)
    (free : ∀ a ∈ (c k).over, Free (put c k ⟨[], 1⟩) a) :
    Holds m (put c k ⟨[], 1⟩) ((c k).over ++ P)
      (fun i => sum (Sharding.whole m (c k).over (c k).block) fun t => x (put i k t))
      fun d i => sum (c k).block fun t => xs d (put i k t) := fun d hd i hi => by
  rw [sumOver_append]
  refine (sum_whole distinct _ d _).trans (sumOver_congr fun e he => ?_)
  rw [sumOver_sum]
  refine sum_congr fun t ht => ?_
  rw [← h e (he.within hd) _ (within_put hi ht), place_put (d := d) (cut := ⟨[], 1⟩)]
  exact fun j hj a ha => (he a).2 fun hk => free a hk j (by rwa [put_other _ _ hj])

theorem Holds.fold {k} (f : List R → R) (h : Holds m c [] x xs) (unsplit : (c k).over = []) :
    Holds m (put c k ⟨[], 1⟩) [] (fun i => f ((List.range (c k).block).map fun t => x (put i k t)))
      fun d i => f ((List.range (c k).block).map fun t => xs d (put i k t)) := fun d hd i hi => by
  refine congrArg f (List.map_congr_left fun t ht => ?_)
  refine Eq.trans ?_ (h d hd _ (within_put hi (List.mem_range.1 ht)))
  rw [place_put (d := d) (cut := ⟨[], 1⟩) fun _ _ _ _ => rfl, unsplit]; rfl

theorem Holds.allReduce {a} (n) (h : Holds m c P x xs) (ha : a ∈ P) :
    Holds m c (P.erase a) x ((Step.allReduce a).apply m n xs) := fun d hd i hi => by
  rw [h d hd i hi, sumOver_perm ((List.perm_cons_erase ha).trans (List.perm_append_singleton ..).symm),
    sumOver_append]
  rfl

theorem put_eq_self {α} {p : Nat → α} {k v} (h : p k = v) : put p k v = p := by
  funext j; simp only [put]; grind

theorem Holds.allGather {k a slower n} (h : Holds m c P x xs) (hk : c k = ⟨a :: slower, n⟩)
    (free : Free (put c k ⟨slower, m a * n⟩) a) (ha : a ∉ P) :
    Holds m (put c k ⟨slower, m a * n⟩) P x ((Step.allGather k a).apply m (fun j => (c j).block) xs) :=
  fun d hd i hi => by
  have ⟨owner, inside⟩ := div_mod_lt (show i k < m a * n by simpa only [put_same] using hi k)
  simp only [Step.apply, hk]
  rw [sumOver_put ha _ _ (xs · _),
    ← h _ (hd.put owner fun _ _ => rfl) _ (within_put hi (by rwa [hk])),
    place_put (d := d) (cut := ⟨slower, m a * n⟩), put_eq_self (k := k) (p := place m _ d i)]
  · have : a ∉ slower := by simpa only [put_same] using free k
    simp only [place, hk, offset, put_same, offset_put this, Nat.div_add_mod']
  · exact fun j hj b hb => put_other _ _ fun e => free j (by rwa [put_other _ _ hj, ← e])

theorem Holds.slice {k a n} (h : Holds m c P x xs) (even : (c k).block = m a * n) (ha : a ∉ P) :
    Holds m (put c k ⟨a :: (c k).over, n⟩) P x ((Step.slice k a).apply m (fun j => (c j).block) xs) :=
  fun d hd i hi => by
  have inside : d a * n + i k < (c k).block :=
    even ▸ block_lt (hd a) (by simpa only [put_same] using hi k)
  have read := h d hd _ (within_put hi inside)
  rw [place_put (d := d) (cut := ⟨a :: (c k).over, n⟩) fun _ _ _ _ => rfl,
    put_eq_self (k := k) (p := place m _ d i) (by simp only [place, put_same, offset, even])] at read
  refine read.trans (sumOver_congr fun e he => ?_)
  simp only [Step.apply, even, (he a).2 ha, Nat.mul_div_cancel_left n (Nat.zero_lt_of_lt (hd a))]

theorem Holds.mask {a} (n) (h : Holds m c P x xs) (free : Free c a) (ha : a ∉ P) :
    Holds m c (a :: P) x ((Step.mask a).apply m n xs) := fun d hd i hi => by
  have first := Nat.zero_lt_of_lt (hd a)
  have same : place m c d i = place m c (put d a 0) i := funext fun k => (offset_put (free k) ..).symm
  rw [same, h _ (hd.put first fun _ _ => rfl) i hi]
  simp only [sumOver]
  rw [sum_single first fun t _ ht => ?_]
  · exact sumOver_congr fun e he => (if_pos (by rw [(he a).2 ha, put_same])).symm
  · exact (sumOver_congr fun e he => if_neg (by rwa [(he a).2 ha, put_same])).trans (sumOver_zero ..)

end Kina.Sharding
