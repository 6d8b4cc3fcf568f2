import Proofs.Sharding.Parts

/-! An accepted per-device program computes the original's results, for every size of the mesh. -/

namespace Kina.Sharding

open Indexed
open Lean.Grind (CommRing)

variable {R : Type} [CommRing R] {σ : Sizes} {m : Nat → Nat} {plan : Plan} {Y : Layout} (I : Primitives R)

theorem linear_sound {f} {operands : List Nat} {P : Nat → List Nat} {x : Nat → Tensor R} {xs : Nat → Shards R}
    (met : Met σ (linearNeeds Y f (operands.map P))) (h : ∀ u ∈ operands, Holds m (Y.eval σ) (P u) (x u) (xs u)) :
    Y.Holds σ m (fun i => f.apply I (operands.map (x · i))) fun d i => f.apply I (operands.map (xs · d i)) := by
  have negated {y : Tensor R} {ys} (free : (Y.free Y.pending).Met σ) (hy : Y.Holds σ m y ys) :=
    Holds.scale id (free_met free) (Holds.constant (-1)) hy
  unfold linearNeeds at met
  split at met
  case h_8 => exact nomatch (met_cons.1 met).1
  all_goals
    rename_i shape
    rcases operands with _ | ⟨a, _ | ⟨b, _ | ⟨c, _ | _⟩⟩⟩ <;>
      try simp only [List.map, List.cons.injEq, reduceCtorEq, and_false, and_true] at shape
  all_goals
    simp only [met_cons, List.forall_mem_cons, List.map, Elementwise.apply] at met h ⊢
  · subst shape
    exact h.1.perm (samePending_met met.1)
  · obtain ⟨rfl, rfl⟩ := shape
    exact (h.1.perm (samePending_met met.1)).add (h.2.1.perm (samePending_met met.2.1))
  · obtain ⟨rfl, rfl⟩ := shape
    exact ((h.1.perm (samePending_met met.1)).add (negated met.2.2.1 (h.2.1.perm (samePending_met met.2.1)))).congr
      (by grind) (by grind)
  · subst shape
    exact (negated met.2.1 (h.1.perm (samePending_met met.1))).congr (by grind) (by grind)
  · obtain ⟨rfl, rfl⟩ := shape
    exact (product_sound met.2 h.1 h.2.1).perm (samePending_met met.1)
  · obtain ⟨rfl, settled⟩ := shape
    exact (Holds.scale I.reciprocal (free_met met.2.1) (settled ▸ h.2.1) (h.1.perm (samePending_met met.1))).congr
      (fun _ => CommRing.mul_comm ..) fun _ _ => CommRing.mul_comm ..
  · obtain ⟨settled, rfl, rfl⟩ := shape
    have side (taken : Bool) {y : Tensor R} {ys} (hy : Y.Holds σ m y ys) :=
      Holds.scale (fun r => if I.truth r = taken then 1 else 0) (free_met met.2.2.1) (settled ▸ h.1) hy
    exact ((side true (h.2.1.perm (samePending_met met.1))).add
      (side false (h.2.2.1.perm (samePending_met met.2.1)))).congr (by grind) (by grind)

/-- The devices hold each argument in its parameter's layout. -/
def Plan.Given (plan : Plan) (σ : Sizes) (arguments : Nat → Tensor R) (shards : Nat → Shards R) : Prop :=
  ∀ k (layout : Layout), plan.parameters[k]? = some layout →
    layout.Holds σ (meshAt σ plan.mesh) (arguments k) (shards k)

theorem reduction_sound {axes keepdims u} {x : Tensor R} {xs} (met : Met σ (plan.reductionNeeds Y axes keepdims u))
    (h : (plan.layout u).Holds σ (meshAt σ plan.mesh) x xs) :
    Y.Holds σ (meshAt σ plan.mesh) (reduceSum (plan.original.shape σ (plan.origin u)) axes keepdims x)
      fun d => reduceSum (plan.device.shape σ u) axes keepdims (xs d) := by
  simp only [Plan.reductionNeeds, Plan.wholeDims, met_cons, met_append] at met
  simpa only [Program.shape, size_dimAt, reduceSum, transpose, List.length_map, of_decide_eq_true met.1]
    using view_sound met.2.2 (sum_sound met.2.1 h)

/-- Counting each value's occurrences is a sum, so the devices of the group have the original's elements. -/
theorem combine_sound {f : List R → R} {group axes keepdims u} {x : Tensor R} {xs} (combines : Combines f)
    (met : Met σ (plan.reductionNeeds { Y with pending := group } axes keepdims u))
    (settled : (plan.layout u).pending = [] ∧ Y.pending = []) (h : (plan.layout u).Holds σ (meshAt σ plan.mesh) x xs) :
    let reduce (s : List Nat) (x : Tensor R) := transpose (kept s.length axes keepdims) (foldOver f (extent s) axes x)
    Y.Holds σ (meshAt σ plan.mesh) (reduce (plan.original.shape σ (plan.origin u)) x) fun d i =>
      foldOver f (meshAt σ plan.mesh) group (fun e => reduce (plan.device.shape σ u) (xs e) i) d := by
  intro reduce d hd i hi
  simp only [Layout.Holds, settled.1] at h
  simp only [reduce, settled.2, sumOver, transpose, broadcast, combines.foldOver]
  refine combines.regroup fun weight => ?_
  refine reduction_sound (x := fun i => weight (x i)) (xs := fun d i => weight (xs d i)) met ?_ d hd i hi
  rw [Layout.Holds, settled.1]
  exact fun d hd i hi => congrArg weight (h d hd i hi)

theorem compute_sound {v arguments shards} {op : Operation} {x : Nat → Tensor R} {xs : Nat → Shards R}
    (given : plan.Given σ arguments shards) (met : Met σ (plan.computeNeeds v Y op))
    (h : ∀ u ∈ op.operands, (plan.layout u).Holds σ (meshAt σ plan.mesh) (x (plan.origin u)) (xs u)) :
    Y.Holds σ (meshAt σ plan.mesh)
      ((op.rename plan.origin).apply I σ arguments (plan.original.shape σ (plan.origin v)) (plan.original.shape σ) x)
      fun d => op.apply I σ (shards · d) (plan.device.shape σ v) (plan.device.shape σ) (xs · d) := by
  cases op
  case sum axes keepdims u => exact reduction_sound met (h u (.head _))
  all_goals
    simp only [Plan.computeNeeds, Plan.reductionNeeds, Plan.fits, Plan.wholeDims, met_cons, met_append] at met
    simp only [Operation.rename, Operation.apply, Program.shape]
  case parameter k => exact given k Y (of_decide_eq_true met.1)
  case source text =>
    have ⟨settled, unsplit⟩ := of_decide_eq_true met.1
    rw [Layout.Holds, settled]
    exact Holds.whole (fun k => of_decide_eq_true (Layout.all_cuts (p := (·.over = [])) unsplit rfl k)) _
  case map f operands =>
    have h (u) (hu : u ∈ operands) : Holds (meshAt σ plan.mesh) (Y.eval σ) (plan.layout u).pending
        (x (plan.origin u)) (xs u) :=
      sameCuts_met (met.1.flatMap hu) ▸ h u hu
    have met := met.2
    simp only [List.map_map]
    split at met
    · next settled =>
      rw [Layout.Holds, settled.1]
      exact Holds.map (x := fun u => x (plan.origin u)) _ fun u hu => settled.2 u hu ▸ h u hu
    · exact linear_sound I (x := fun u => x (plan.origin u)) met h
  case reduce kind axes keepdims u =>
    have := view_sound met.2.2.2 (fold_sound (I.reduction kind) met.2.2.1 (of_decide_eq_true met.1) (h u (.head _)))
    simpa only [size_dimAt, transpose, List.length_map, of_decide_eq_true met.2.1] using this
  case contract l l' o u w =>
    obtain ⟨left, right, product, summed, result⟩ := met
    have := view_sound result <| sum_sound summed <|
      product_sound product (view_sound left (h u (.head _))) (view_sound right (h w (.tail _ (.head _))))
    simpa only [size_dimAt, contract, transpose] using this
  case transpose p u => exact view_sound (met_cons.2 (met_cons.1 met)) (h u (.head _))
  case broadcast a u => exact view_sound (met_cons.2 (met_cons.1 met)) (h u (.head _))
  case reshape u =>
    obtain ⟨pending, order, counts, sizes, before, after⟩ := met
    have held := Holds.perm (h u (.head _)) (samePending_met pending)
    rw [Layout.eval_eq] at held
    rw [Layout.Holds, Layout.eval_eq, (fits_met before).1, (fits_met before).2, (fits_met after).1,
      (fits_met after).2]
    refine held.reshape ?_ (by rw [← size_countDim, ← size_countDim]; exact counts)
    rw [strides_eval, strides_eval, of_decide_eq_true order, sameDims_met sizes]
  case slice b t u =>
    refine read_sound met.2.1 (Holds.perm (h u (.head _)) (samePending_met met.1)) (fun _ _ _ _ _ _ => rfl)
      fun d _ i _ k => ?_
    have whole (before : ((plan.layout u).cut k).over = []) (after : (Y.cut k).over = []) (φ : Nat → Nat) :
        Reads ((plan.layout u).eval σ k) (Y.eval σ) (place (meshAt σ plan.mesh) (Y.eval σ) d i) i
          (φ (place (meshAt σ plan.mesh) (Y.eval σ) d i k)) (φ (i k)) :=
      .inl ⟨before, congrArg φ (place_unsplit after)⟩
    by_cases hk : k < max (plan.layout u).cuts.length Y.cuts.length
    · have axis := met.2.2.flatMap (List.mem_range.2 hk)
      split at axis <;> rw [met_cons] at axis
      · exact whole ‹_› (of_decide_eq_true axis.1) fun n => (_ + (n : Int) * _).toNat
      · refine .inr ⟨k, sameCut_met axis.2, ?_⟩
        simp only [stride, of_decide_eq_true axis.1, Dim.eval]; omega
    · exact whole (by rw [Layout.cut_beyond (by omega)]) (by rw [Layout.cut_beyond (by omega)])
        fun n => (_ + (n : Int) * _).toNat
  case concat k operands =>
    have parts (u) (hu : u ∈ operands) := (met_cons.1 (met.2.2.flatMap hu)).imp id met_cons.1
    rw [List.map_map, List.map_congr_left (g := fun u => (extent (plan.device.shape σ u) k, x (plan.origin u)))
      fun u hu => by simp only [Function.comp, Program.shape, ← size_dimAt]; exact congrArg (·, _) (parts u hu).2.1]
    refine Holds.concat (of_decide_eq_true met.2.1) fun u hu => ?_
    have held := Holds.perm (h u hu) (samePending_met (parts u hu).1)
    rwa [sameCuts_met (parts u hu).2.2, Layout.eval_set met.1, Cut.eval, size_dimAt] at held
  case gather a u =>
    obtain ⟨pending, free, ranks, fits, axes⟩ := met
    have axis {k entry} (e : a[k]? = some entry) := axes.flatMap (List.mk_mem_zipIdx_iff_getElem?.2 e)
    have indices {k j : Nat} (e : a[k]? = some (.inr j)) :
        Holds (meshAt σ plan.mesh) (Y.eval σ) [] (x (plan.origin j)) (xs j) := by
      have needs := (met_cons.1 (met_cons.1 (axis e)).2)
      rw [← sameCuts_met needs.2]
      exact Holds.perm (h j (.tail _ (List.mem_filterMap.2 ⟨_, List.mem_of_getElem? e, rfl⟩))) (samePending_met needs.1)
    refine read_sound fits (Holds.perm (h u (.head _)) (samePending_met pending))
      (fun d hd e he i hi => funext fun k => ?_) fun d hd i hi k => ?_ <;>
      simp only [lookUp, List.getElem?_map] <;> rcases found : a[k]? with _ | l | j
    · rfl
    · rfl
    · have same := indices found e (he.within hd) i hi
      rw [place_box (free_met free) he, indices found d hd i hi] at same
      exact congrArg I.index same.symm
    · have := List.getElem?_eq_none_iff.1 found
      have := of_decide_eq_true ranks
      exact .inl ⟨by rw [Layout.eval, Layout.cut_beyond (by omega)]; rfl, rfl⟩
    · exact .inr ⟨l, sameCut_met (axis found), rfl, rfl⟩
    · exact .inl ⟨of_decide_eq_true (met_cons.1 (axis found)).1, congrArg I.index (indices found d hd i hi)⟩

theorem claims_hold {arguments shards} (positive : ∀ a, 0 < meshAt σ plan.mesh a)
    (given : plan.Given σ arguments shards) (met : ∀ v < plan.device.statements.size, Met σ (plan.statementNeeds v))
    (v : Nat) (hv : v < plan.device.statements.size) :
    (plan.layout v).Holds σ (meshAt σ plan.mesh) (run I σ plan.original arguments (plan.origin v))
      (runSharded I σ (meshAt σ plan.mesh) plan.device shards v) := by
  induction v using Nat.strongRecOn with | _ v ih =>
  have met := met v hv
  rw [Plan.statementNeeds] at met
  rw [runSharded]
  have mirrored {op} (met : Met σ (plan.mirrors v op)) :
      ∃ x : Nat → Tensor R, run I σ plan.original arguments (plan.origin v)
          = (op.rename plan.origin).apply I σ arguments
            (plan.original.shape σ (plan.origin v)) (plan.original.shape σ) x ∧
        ∀ u ∈ op.operands, (plan.layout u).Holds σ (meshAt σ plan.mesh) (x (plan.origin u))
          (if u < v then runSharded I σ (meshAt σ plan.mesh) plan.device shards u else fun _ _ => 0) := by
    simp only [Plan.mirrors, met_cons] at met
    obtain ⟨⟨_, _⟩, original, rfl⟩ := Option.map_eq_some_iff.1 (of_decide_eq_true met.2.1)
    refine ⟨fun u => if u < plan.origin v then run I σ plan.original arguments u else fun _ => 0,
      by rw [run, original], fun u hu => ?_⟩
    have ⟨before, before'⟩ := of_decide_eq_true (List.all_eq_true.1 met.1 u hu)
    simp only [if_pos before, if_pos before']
    exact ih u before (by omega)
  rcases found : plan.device.statements[v]? with _ | ⟨_, op | ⟨steps, u⟩ | ⟨group, kind, axes, keepdims, u⟩⟩ <;>
    simp only [found, met_cons, met_append] at met ⊢
  · exact absurd (Array.getElem?_eq_none_iff.1 found) (by omega)
  · obtain ⟨x, result, operands⟩ := mirrored met.1
    exact result ▸ compute_sound I given met.2 operands
  · have ⟨before, same⟩ := of_decide_eq_true met.1
    rw [if_pos before, ← same, Program.shape, (fits_met met.2.1).2, extent_blocks, ← Layout.eval_eq]
    exact move_sound positive met.2.2 (ih u before (by omega))
  · obtain ⟨x, result, operands⟩ := mirrored met.1
    have ⟨combinable, settled⟩ := of_decide_eq_true met.2.1
    exact result ▸ combine_sound (I.combines kind combinable) met.2.2 settled (operands u (.head _))

theorem accepted_met {equations} (accepted : check plan = .accepted equations)
    (equal : ∀ e ∈ equations, e.1.eval σ = e.2.eval σ) :
    (∀ v < plan.device.statements.size, Met σ (plan.statementNeeds v ++ plan.layoutNeeds v)) ∧
      Met σ plan.resultNeeds :=
  have met := (judge_accepted accepted equal).2
  ⟨fun v hv need hn => met (v, need) <| List.mem_append_left _ <|
      List.mem_flatMap.2 ⟨v, List.mem_range.2 hv, List.mem_map_of_mem hn⟩,
    fun need hn => met (_, need) (List.mem_append_right _ (List.mem_map_of_mem hn))⟩

/--
**Sharding preserves meaning.** Take a plan that the checker accepts, any sizes of the tensors and of the mesh
that meet its equations, and any arguments, handed to the devices in the parameters' layouts. Then the devices
end up holding each result of the original program, in that result's layout.
-/
theorem sharding_sound {equations} (accepted : check plan = .accepted equations)
    (equal : ∀ e ∈ equations, e.1.eval σ = e.2.eval σ) {arguments : Nat → Tensor R} {shards}
    (given : plan.Given σ arguments shards) {k result : Nat} (hk : plan.original.results[k]? = some result) :
    ∃ (v : Nat) (layout : Layout), plan.device.results[k]? = some v ∧ plan.results[k]? = some layout ∧
      layout.Holds σ (meshAt σ plan.mesh) (run I σ plan.original arguments result)
        (runSharded I σ (meshAt σ plan.mesh) plan.device shards v) := by
  have ⟨statements, results⟩ := accepted_met accepted equal
  simp only [Plan.resultNeeds, met_cons] at results
  rw [← of_decide_eq_true results.2.1, List.getElem?_map] at hk
  obtain ⟨v, hv, rfl⟩ := Option.map_eq_some_iff.1 hk
  refine ⟨v, plan.layout v, hv, by rw [← of_decide_eq_true results.2.2.1, List.getElem?_map, hv]; rfl, fun d hd => ?_⟩
  exact claims_hold I (fun a => Nat.zero_lt_of_lt (hd a)) given (fun v hv => (met_append.1 (statements v hv)).1) v
    (of_decide_eq_true (List.all_eq_true.1 results.1 v (List.mem_of_getElem? hv))) d hd

end Kina.Sharding
