import Proofs.Sharding.Reshape
import Spec.Sharding.Checker

/-! What each of the checker's symbolic conditions gives at the sizes that meet it. -/

namespace Kina.Sharding

open Indexed
open Lean.Grind (CommRing)

variable {R : Type} [CommRing R] {σ : Sizes} {mesh : List Dim} {m : Nat → Nat} {X Y : Layout}
  {x y : Tensor R} {xs ys : Shards R}

def Need.Met (σ : Sizes) : Need → Prop
  | .rule ok _ | .covered ok _ => ok = true
  | .same a b => size σ a = size σ b

def Met (σ : Sizes) (needs : List Need) : Prop := ∀ need ∈ needs, need.Met σ

theorem met_cons {need needs} : Met σ (need :: needs) ↔ need.Met σ ∧ Met σ needs := List.forall_mem_cons

theorem met_append {a b} : Met σ (a ++ b) ↔ Met σ a ∧ Met σ b := List.forall_mem_append

theorem Met.flatMap {α} {l : List α} {f} (h : Met σ (l.flatMap f)) {a} (ha : a ∈ l) : Met σ (f a) :=
  fun need hn => h need (List.mem_flatMap.2 ⟨a, ha, hn⟩)

theorem judge_accepted {known needs equations} (h : judge known needs = .accepted equations)
    (equal : ∀ e ∈ equations, e.1.eval σ = e.2.eval σ) :
    (∀ e ∈ known, e.1.eval σ = e.2.eval σ) ∧ ∀ need ∈ needs, need.2.Met σ := by
  induction needs generalizing known with
  | nil => cases h; exact ⟨equal, nofun⟩
  | cons need needs ih =>
    rw [List.forall_mem_cons]
    obtain ⟨v, _ | _ | ⟨a, b⟩⟩ := need <;> simp only [judge] at h <;> split at h
    · exact ⟨(ih h).1, ‹_›, (ih h).2⟩
    · cases h
    · exact ⟨(ih h).1, ‹_›, (ih h).2⟩
    · cases h
    · next settled =>
      exact ⟨(ih h).1, congrArg Int.natAbs (settled.elim (congrArg _) ((ih h).1 _)), (ih h).2⟩
    · exact ⟨fun e he => (ih h).1 e (.tail _ he), congrArg Int.natAbs ((ih h).1 _ (.head _)), (ih h).2⟩

/-- The mesh at the sizes `σ`. -/
def meshAt (σ : Sizes) (mesh : List Dim) : Nat → Nat := extent (mesh.map (size σ))

theorem size_mul (a b) : size σ (.mul a b) = size σ a * size σ b := Int.natAbs_mul ..

theorem size_dimAt (s k) : size σ (dimAt s k) = extent (s.map (size σ)) k := by
  simp only [dimAt, extent, List.getD_eq_getElem?_getD, List.getElem?_map]
  cases s[k]? <;> rfl

theorem size_wholeDim (over n) : size σ (wholeDim mesh over n) = whole (meshAt σ mesh) over (size σ n) := by
  induction over generalizing n with
  | nil => rfl
  | cons a over ih => rw [wholeDim, ih, size_mul, size_dimAt]; rfl

theorem size_countDim (cuts : List (Cut Dim)) :
    size σ (countDim (cuts.map (·.block))) = count (blocks (cuts.map (Cut.eval σ))) := by
  induction cuts with
  | nil => rfl
  | cons c cuts ih => rw [List.map_cons, countDim, size_mul, ih]; rfl

theorem strides_eval (cuts) :
    strides (cuts.map (Cut.eval σ)) = ((digits cuts).map (·.1)).zip (((digits cuts).map (·.2)).map (size σ)) := by
  rw [List.map_map, List.zip_map']
  induction cuts with
  | nil => rfl
  | cons c cuts ih =>
    rw [digits, List.map_append, ← ih, List.map_map]
    simp only [Function.comp_def, size_countDim]; rfl

theorem Layout.eval_eq (X : Layout) : X.eval σ = cutAt (X.cuts.map (Cut.eval σ)) := by
  funext k
  simp only [Layout.eval, Layout.cut, cutAt, List.getD_eq_getElem?_getD, List.getElem?_map]
  cases X.cuts[k]? <;> rfl

theorem Layout.cut_beyond {k} (h : X.cuts.length ≤ k) : X.cut k = ⟨[], .lit 1⟩ := by
  rw [Layout.cut, List.getD_eq_getElem?_getD, List.getElem?_eq_none h]; rfl

theorem Layout.all_cuts {p : Cut Dim → Bool} (h : X.cuts.all p = true) (unit : p ⟨[], .lit 1⟩ = true) (k) :
    p (X.cut k) = true := by
  rw [Layout.cut, List.getD_eq_getElem?_getD]
  cases e : X.cuts[k]?
  · exact unit
  · exact List.all_eq_true.1 h _ (List.mem_of_getElem? e)

theorem Layout.eval_set {k} (h : (X.hasAxis k).Met σ) (c) : (X.set k c).eval σ = put (X.eval σ) k (c.eval σ) := by
  have : k < X.cuts.length := of_decide_eq_true h
  funext j
  simp only [Layout.eval, Layout.cut, Layout.set, put, List.getD_eq_getElem?_getD, List.getElem?_set, this]
  grind

theorem free_met {axes} (h : (X.free axes).Met σ) : ∀ a ∈ axes, Free (X.eval σ) a := fun a ha k =>
  of_decide_eq_true (Layout.all_cuts (p := (a ∉ ·.over)) (List.all_eq_true.1 h a ha) rfl k)

theorem samePending_met {P Q} (h : (samePending P Q).Met σ) : P.Perm Q := List.isPerm_iff.1 h

theorem sameDims_met : ∀ {s s'}, Met σ (sameDims s s') → s.map (size σ) = s'.map (size σ)
  | [], [], _ => rfl
  | _ :: _, _ :: _, h => List.cons_eq_cons.2 ⟨(met_cons.1 h).1, sameDims_met (met_cons.1 h).2⟩
  | [], _ :: _, h | _ :: _, [], h => nomatch (met_cons.1 h).1

theorem sameCut_met {c c'} (h : Met σ (sameCut c c')) : c.eval σ = c'.eval σ := by
  simp only [sameCut, met_cons, Need.Met, decide_eq_true_eq] at h
  rw [Cut.eval, h.1, h.2.1]; rfl

theorem sameCuts_met (h : Met σ (sameCuts X Y)) : X.eval σ = Y.eval σ := by
  funext k
  by_cases hk : k < max X.cuts.length Y.cuts.length
  · exact sameCut_met (h.flatMap (List.mem_range.2 hk))
  · rw [Layout.eval, Layout.eval, X.cut_beyond (by omega), Y.cut_beyond (by omega)]

theorem fits_met {s b} (h : Met σ (X.fits mesh s b)) :
    s.map (size σ) = wholes (meshAt σ mesh) (X.cuts.map (Cut.eval σ)) ∧
      b.map (size σ) = blocks (X.cuts.map (Cut.eval σ)) := by
  rw [Layout.fits, met_append] at h
  simp only [sameDims_met h.1, sameDims_met h.2, wholes, blocks, List.map_map, Function.comp_def, size_wholeDim,
    Cut.eval, and_self]

theorem view_sound {a} (met : Met σ (viewNeeds a X Y)) (h : X.Holds σ m x xs) :
    Y.Holds σ m (broadcast a x) fun d => broadcast a (xs d) := by
  rw [viewNeeds, met_cons] at met
  refine (Holds.perm h (samePending_met met.1)).broadcast fun k => ?_
  by_cases hk : k < max a.length X.cuts.length
  · refine (sameCut_met (met.2.flatMap (List.mem_range.2 hk))).trans ?_
    cases a.getD k none <;> rfl
  · rw [Layout.eval, X.cut_beyond (by omega), List.getD_eq_getElem?_getD, List.getElem?_eq_none (by omega)]; rfl

theorem sum_sound {n b axes} (met : Met σ (reduceNeeds mesh n b X axes)) (h : X.Holds σ (meshAt σ mesh) x xs) :
    (reduced X axes).Holds σ (meshAt σ mesh) (sumOver (fun k => size σ (n k)) axes x)
      fun d => sumOver (fun k => size σ (b k)) axes (xs d) := by
  induction axes with
  | nil => exact h
  | cons k axes ih =>
    simp only [reduceNeeds, met_cons] at met
    obtain ⟨axis, hn, hb, distinct, free, rest⟩ := met
    have free := free_met free
    show Holds _ (((reduced X axes).set k _).eval σ) _ _ _
    rw [Layout.eval_set axis] at free ⊢
    simp only [sumOver]
    rw [hn, hb, size_wholeDim]
    exact Holds.sum (k := k) (ih rest) (of_decide_eq_true distinct) free

theorem fold_sound {n b axes} (f : List R → R) (met : Met σ (reduceNeeds mesh n b X axes))
    (settled : (reduced X axes).pending = []) (h : X.Holds σ m x xs) :
    (reduced X axes).Holds σ m (foldOver f (fun k => size σ (n k)) axes x)
      fun d => foldOver f (fun k => size σ (b k)) axes (xs d) := by
  induction axes with
  | nil => exact h
  | cons k axes ih =>
    simp only [reduceNeeds, met_cons] at met
    obtain ⟨axis, hn, hb, -, -, rest⟩ := met
    have ⟨unsplit, earlier⟩ := List.append_eq_nil_iff.1 settled
    have ih := ih rest earlier
    rw [Layout.Holds, earlier] at ih
    rw [Layout.Holds, settled]
    show Holds _ (((reduced X axes).set k _).eval σ) _ _ _
    simp only [foldOver]
    rw [Layout.eval_set axis, hn, hb, unsplit]
    exact Holds.fold (k := k) f ih unsplit

theorem product_sound {P Q} (met : Met σ (productNeeds Y P Q)) (hx : Holds m (Y.eval σ) P x xs)
    (hy : Holds m (Y.eval σ) Q y ys) :
    Holds m (Y.eval σ) (P ++ Q) (fun i => x i * y i) fun d i => xs d i * ys d i := by
  simp only [productNeeds, met_cons] at met
  have free := free_met met.2.2.1
  obtain rfl | rfl := of_decide_eq_true met.2.1
  · exact Holds.scale id free hx hy
  · rw [List.append_nil] at free ⊢
    exact (Holds.scale id free hy hx).congr (fun _ => CommRing.mul_comm ..) fun _ _ => CommRing.mul_comm ..

theorem step_sound {step : Step} (positive : ∀ a, 0 < meshAt σ mesh a) (met : Met σ (step.needs mesh X))
    (h : X.Holds σ (meshAt σ mesh) x xs) :
    (step.layout mesh X).Holds σ (meshAt σ mesh) x (step.apply (meshAt σ mesh) (fun k => (X.eval σ k).block) xs) ∧
      step.shape (meshAt σ mesh) (fun k => (X.eval σ k).block) = fun k => ((step.layout mesh X).eval σ k).block := by
  have blocks_put (k c) : (fun j => (put (X.eval σ) k c j).block) = put (fun j => (X.eval σ j).block) k c.block :=
    funext fun j => apply_ite Cut.block ..
  cases step <;> simp only [Step.needs, met_cons, Step.layout] at met
  case allReduce a => exact ⟨Holds.allReduce _ h (of_decide_eq_true met.1), rfl⟩
  case mask a => exact ⟨Holds.mask _ h (free_met met.1 a (.head _)) (of_decide_eq_true met.2.1), rfl⟩
  case allGather k a =>
    obtain ⟨axis, fastest, free, fresh, -⟩ := met
    have free := free_met free a (.head _)
    obtain ⟨slower, split⟩ := List.head?_eq_some_iff.1 (of_decide_eq_true fastest)
    simp only [Layout.Holds, Step.layout, Layout.eval_set axis, blocks_put, Cut.eval, size_mul, size_dimAt, split,
      List.tail_cons] at free ⊢
    exact ⟨Holds.allGather h (by rw [← split]; rfl) free (of_decide_eq_true fresh), rfl⟩
  case slice k a =>
    obtain ⟨axis, even, fresh, -⟩ := met
    have even : (X.eval σ k).block = meshAt σ mesh a * _ := Eq.trans even (by rw [size_mul, size_dimAt]; rfl)
    simp only [Layout.Holds, Step.layout, Layout.eval_set axis, blocks_put]
    refine ⟨Holds.slice h even (of_decide_eq_true fresh), ?_⟩
    rw [Step.shape, even, Nat.mul_div_cancel_left _ (positive a)]; rfl

theorem move_sound {steps} (positive : ∀ a, 0 < meshAt σ mesh a) (met : Met σ (moveNeeds mesh X Y steps))
    (h : X.Holds σ (meshAt σ mesh) x xs) :
    Y.Holds σ (meshAt σ mesh) x (applySteps (meshAt σ mesh) (fun k => (X.eval σ k).block) xs steps) := by
  induction steps generalizing X xs with
  | nil =>
    rw [moveNeeds, met_cons] at met
    rw [Layout.Holds, ← sameCuts_met met.2]
    exact Holds.perm h (samePending_met met.1)
  | cons step steps ih =>
    rw [moveNeeds, met_append] at met
    have ⟨held, shape⟩ := step_sound positive met.1 h
    rw [applySteps, shape]
    exact ih met.2 held

end Kina.Sharding
