import Proofs.Adjoint.Inner

/-!
The pullbacks of `Reshape`, `Transpose`, `sum`, `Broadcast` and `Contract` are their adjoints:
`⟨op x, t⟩ = ⟨x, pullback t⟩`. Each pullback is the one in `kina_ad/derivatives`, and each hypothesis is a
premise of the operation's typing rule.
-/

namespace Kina.Indexed

open Lean.Grind (CommRing)

variable {R : Type} [CommRing R] {n : Nat → Nat}

theorem reshape_adjoint {s s'} (h : count s = count s') (x t : Tensor R) :
    inner s' (reshape s s' x) t = inner s x (reshape s' s t) := by
  have round {s s' i} (h : count s = count s') (hi : Box (extent s') (List.range s'.length) (fun _ => 0) i) :
      Box (extent s) (List.range s.length) (fun _ => 0) (unflatten s (flatten s' i)) ∧
        unflatten s' (flatten s (unflatten s (flatten s' i))) = i := by
    have inside : flatten s' i < count s := h ▸ flatten_lt (box_iff.1 hi)
    exact ⟨box_iff.2 (unflatten_within inside), by rw [flatten_unflatten inside, unflatten_flatten (box_iff.1 hi)]⟩
  refine Eq.trans (sumOver_congr fun i hi => ?_) <|
    sumOver_bijection (fun i => unflatten s (flatten s' i)) (fun j => unflatten s' (flatten s j))
      List.nodup_range List.nodup_range (fun _ => round h) (fun _ => round h.symm) _
  simp only [reshape, (round h hi).2]

example := reshape_adjoint (R := Int) (s := [2, 6]) (s' := [3, 1, 4]) rfl

/-- `q` is the inverse of the permutation `p`. -/
theorem transpose_adjoint {s p q : List Nat} (hp : p.Perm (List.range s.length)) (distinct : q.Nodup)
    (inverse : ∀ k v : Nat, q[v]? = some k ↔ p[k]? = some v) (x t : Tensor R) :
    inner (p.map (extent s)) (transpose p x) t = inner s x (transpose q t) := by
  refine (inner_labels (summed := []) (hp.nodup_iff.2 List.nodup_range) (fun _ _ => List.not_mem_nil) x t).trans ?_
  rw [List.append_nil, sumOver_perm hp]
  refine sumOver_congr fun j _ => congrArg (x j * t ·) (funext fun k => ?_)
  rw [pull_labels, pull_places, Option.ext fun v => (idxOf?_eq distinct).trans (inverse k v)]

example := transpose_adjoint (R := Int) (s := [2, 3, 4]) (p := [1, 2, 0]) (q := [2, 0, 1]) (by decide) (by decide)
  (by rintro (_ | _ | _ | k) (_ | _ | _ | v) <;> simp)

theorem mem_kept {rank axes k} : k ∈ kept rank axes false ↔ k < rank ∧ k ∉ axes := by simp [kept]

theorem kept_distinct {rank axes keepdims} : (kept rank axes keepdims).Nodup := List.nodup_range.filter _

theorem kept_perm {rank} {axes : List Nat} (distinct : axes.Nodup) (inside : ∀ k ∈ axes, k < rank) :
    (kept rank axes false ++ axes).Perm (List.range rank) := by
  refine (List.perm_ext_iff_of_nodup (List.nodup_append.2 ⟨kept_distinct, distinct, ?_⟩) List.nodup_range).2 ?_ <;>
    simp only [List.mem_append, mem_kept] <;> grind

theorem sum_adjoint {s axes : List Nat} (distinct : axes.Nodup) (inside : ∀ k ∈ axes, k < s.length)
    (x t : Tensor R) :
    inner ((kept s.length axes false).map (extent s)) (reduceSum s axes false x) t
      = inner s x (broadcast ((kept s.length axes false).map some) t) := by
  rw [reduceSum, inner_labels kept_distinct fun _ h => (mem_kept.1 h).2, sumOver_perm (kept_perm distinct inside)]
  rfl

example := sum_adjoint (R := Int) (s := [2, 3, 4]) (axes := [0, 2]) (by decide) (by decide)

/-- With `keepdims`, the pullback broadcasts each axis of extent 1. -/
theorem sum_keepdims_adjoint {s axes : List Nat} (distinct : axes.Nodup) (inside : ∀ k ∈ axes, k < s.length)
    (x t : Tensor R) :
    inner ((List.range s.length).map fun k => if k ∈ axes then 1 else extent s k) (reduceSum s axes true x) t
      = inner s x (broadcast ((List.range s.length).map fun k => if k ∈ axes then none else some k) t) := by
  have all : kept s.length axes true = List.range s.length := List.filter_eq_self.2 fun _ _ => rfl
  have boxes (j) : Box (fun k => if k ∈ axes then 1 else extent s k) (List.range s.length) (fun _ => 0) j
      ↔ Box (extent s) (kept s.length axes false) (fun _ => 0) j :=
    forall_congr' fun k => by simp only [mem_kept]; grind
  rw [reduceSum, all]
  refine (inner_labels (summed := []) List.nodup_range (fun _ _ => List.not_mem_nil) _ t).trans ?_
  rw [List.append_nil, inner, total, ← sumOver_perm (n := extent s) (kept_perm distinct inside), sumOver_append]
  refine (sumOver_bijection id id List.nodup_range kept_distinct (fun j h => ⟨(boxes j).1 h, rfl⟩)
    (fun j h => ⟨(boxes j).2 h, rfl⟩)
    fun j => sumOver (extent s) axes x j * broadcast ((List.range s.length).map some) t j).trans
      (sumOver_congr fun j hj => ?_)
  rw [CommRing.mul_comm, ← sumOver_mul]
  refine sumOver_congr fun q hq => ?_
  rw [CommRing.mul_comm]
  refine congrArg (x q * t ·) (funext fun k => ?_)
  have := (hq k).2
  have := (hj k).2
  simp only [mem_kept] at this
  simp only [pull]
  grind

example := sum_keepdims_adjoint (R := Int) (s := [2, 3, 4]) (axes := [0, 2]) (by decide) (by decide)

/-- Axes of extent 1 do not change row-major order. -/
theorem flatten_units (a : List (Option Nat)) (j) :
    count (a.map (·.elim 1 n)) = count ((a.filterMap id).map n) ∧
      flatten (a.map (·.elim 1 n)) (pull a j)
        = flatten ((a.filterMap id).map n) (pull ((a.filterMap id).map some) j) := by
  induction a with
  | nil => exact ⟨rfl, rfl⟩
  | cons axis a ih =>
    cases axis with
    | none => exact ⟨(Nat.one_mul _).trans ih.1, show 0 * _ + flatten _ (pull a j) = _ by
        rw [Nat.zero_mul, Nat.zero_add]; exact ih.2⟩
    | some k => exact ⟨congrArg (n k * ·) ih.1, show j k * count (a.map _) + flatten (a.map _) (pull a j) = _ by
        rw [ih.1, ih.2]; rfl⟩

/-- The pullback sums over the new `axes`, and then reshapes. The others ascend, as T-Broadcast demands. -/
theorem broadcast_adjoint {s axes : List Nat} {a : List (Option Nat)} (distinct : axes.Nodup)
    (inside : ∀ k ∈ axes, k < s.length) (others : a.filterMap id = kept s.length axes false) (x t : Tensor R) :
    inner s (broadcast a x) t
      = inner (a.map (·.elim 1 (extent s))) x
        (reshape ((kept s.length axes false).map (extent s)) (a.map (·.elim 1 (extent s)))
          (reduceSum s axes false t)) := by
  have units := others ▸ flatten_units (n := extent s) a
  rw [← reshape_adjoint (units id).1, inner_comm (List.map ..), sum_adjoint distinct inside, inner_comm]
  refine total_congr fun j hj => congrArg (t j * x ·) ?_
  rw [← (units j).2, unflatten_flatten fun k => ?_]
  simp only [pull, extent, List.getD_eq_getElem?_getD, List.getElem?_map]
  rcases a[k]? with _ | _ | v
  · exact Nat.one_pos
  · exact Nat.one_pos
  · exact hj v

example := broadcast_adjoint (R := Int) (s := [2, 3, 4]) (axes := [0, 1]) (a := [none, some 2]) (by decide)
  (by decide) rfl

/-- `⟨contract x y, t⟩` is one sum, over any list of all the labels, in which the three tensors play one part. -/
theorem inner_contract {l o labels : List Nat} (hl : l.Nodup) (ho : o.Nodup) (distinct : labels.Nodup)
    (all : ∀ v, v ∈ labels ↔ v ∈ l ∨ v ∈ o) (l') (x y t : Tensor R) :
    inner (o.map n) (contract (l.map n) l l' o x y) t = sumOver n labels
      (fun j => broadcast (l.map some) x j * broadcast (l'.map some) y j * broadcast (o.map some) t j) fun _ => 0 := by
  rw [contract, sumOver_extents (n' := n), inner_labels ho (by grind), sumOver_perm]
  · exact (List.perm_ext_iff_of_nodup (List.nodup_append.2 ⟨ho, hl.filter _, by grind⟩) distinct).2 (by grind)
  · intro v hv
    have found := List.idxOf_lt_length_of_mem (List.mem_filter.1 hv).1
    rw [extent_map, List.getElem?_eq_getElem found, List.getElem_idxOf]; rfl

/-- `n` is the extent of each label. A label is at most once in each list, and in at least two. -/
theorem contract_adjoint {l l' o : List Nat} (hl : l.Nodup) (hl' : l'.Nodup) (ho : o.Nodup)
    (twice : (∀ v ∈ l', v ∈ l ∨ v ∈ o) ∧ ∀ v ∈ o, v ∈ l ∨ v ∈ l') (x y t : Tensor R) :
    inner (o.map n) (contract (l.map n) l l' o x y) t = inner (l.map n) x (contract (o.map n) o l' l t y) ∧
      inner (o.map n) (contract (l.map n) l l' o x y) t = inner (l'.map n) y (contract (l.map n) l o l' x t) := by
  have distinct : (l ++ o.filter (· ∉ l)).Nodup := List.nodup_append.2 ⟨hl, ho.filter _, by grind⟩
  rw [inner_comm _ x, inner_comm _ y, inner_contract hl ho distinct (by grind),
    inner_contract ho hl distinct (by grind), inner_contract hl hl' distinct (by grind)]
  constructor <;> exact sumOver_congr fun _ _ => by grind

/-- A batched product of matrices. -/
example := contract_adjoint (R := Int) (n := (· + 2)) (l := [0, 1, 2]) (l' := [0, 2, 3]) (o := [0, 1, 3])
  (by decide) (by decide) (by decide) (by decide)

end Kina.Indexed
