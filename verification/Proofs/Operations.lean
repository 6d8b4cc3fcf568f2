import Proofs.Premises
import Proofs.Subtyping
import Proofs.Tensors

/-! Each tensor operation that meets its rule has a result, of its declared type. -/

namespace Kina

/-- The tensor has the type at these sizes. -/
abbrev Tensor.Fits (σ : Sizes) (x : Tensor) (t : Operand) : Prop :=
  x.HasType ⟨t.element.map (Dim.eval σ), t.shape.map (Dim.eval σ)⟩

variable {A : Arithmetic} {σ : Sizes} {x y : Tensor} {xs : List Tensor} {t u r : Operand} {ts : List Operand}

theorem Tensor.Fits.extents (h : x.Fits σ t) : t.shape.map (Dim.eval σ) = x.shape := h.shape.symm

theorem Tensor.Fits.rank (h : x.Fits σ t) : t.shape.length = x.shape.length := by simp [← h.extents]

private theorem has_plain {e : Element Dim} (h : e.isIndex = false) (v : Int) : (e.map (Dim.eval σ)).Has v := by
  cases e with
  | plain => trivial
  | index => cases h

private theorem arithmetic_has {es e} (h : (arithmetic es e).At σ) (v : Int) : (e.map (Dim.eval σ)).Has v :=
  has_plain (at_need.1 (at_and.1 h).1) v

private theorem elementwise_has {e f es vs} (h : (elementwise e f es).At σ)
    (typed : Pointwise (fun v (e : Element Dim) => (e.map (Dim.eval σ)).Has v) vs es) :
    (e.map (Dim.eval σ)).Has (A.element f (e.map (Dim.eval σ)) vs) := by
  cases e with
  | plain => trivial
  | index bound =>
    unfold elementwise at h
    split at h <;> simp [arithmetic, Element.isIndex] at h
    · obtain _ | ⟨_, _ | ⟨a, _ | ⟨b, _ | _⟩⟩⟩ := typed
      simp only [Arithmetic.element]
      split
      · exact h.2.2.has _ b
      · exact h.2.1.has _ a
    all_goals
      obtain _ | ⟨a, _ | ⟨b, _ | _⟩⟩ := typed
      have a := h.1.has _ a
      have b := h.2.has _ b
      simp only [Arithmetic.element, Element.map, Element.Has] at a b ⊢
      omega

/-- If the first and the last of evenly spaced positions are in range, all are. -/
private theorem between {b t n m i : Int} (first : 0 ≤ b ∧ b < m) (last : 0 ≤ b + (n - 1) * t ∧ b + (n - 1) * t < m)
    (inside : 0 ≤ i ∧ i < n) : 0 ≤ b + i * t ∧ b + i * t < m := by
  have le : i ≤ n - 1 := by omega
  obtain sign | sign := Int.le_total 0 t
  · have := Int.mul_nonneg inside.1 sign
    have := Int.mul_le_mul_of_nonneg_right le sign
    omega
  · have := Int.mul_nonpos_of_nonneg_of_nonpos inside.1 sign
    have := Int.mul_le_mul_of_nonpos_right le sign
    omega

private theorem within_sound {starts steps whole part} (h : (within starts steps whole part).At σ) :
    part.length = whole.length ∧ ∀ i, InBounds i (part.map (Dim.eval σ)) →
      Gives (strided σ starts steps i) (InBounds · (whole.map (Dim.eval σ))) := by
  simp only [within, at_and, at_need, at_each, List.mem_range, at_assuming, at_inRange, holds_le, Dim.eval,
    eval_dimAt] at h
  refine ⟨h.1.2.2, fun i inside => .some fun k lt => ?_⟩
  rw [List.length_map] at lt
  have inside := inside k (by simp; omega)
  have ends := (h.2 k lt).2.2.2.2 (by omega)
  simpa only [eval_dimAt] using between ends.1 ends.2 inside

private theorem looksUp_sound {axes table s} (h : (looksUp axes table ts s).At σ)
    (typed : Pointwise (Tensor.Fits σ) xs ts) :
    LooksUp axes (table.map (Dim.eval σ)) xs (s.map (Dim.eval σ)) ∧ ∀ i, InBounds i (s.map (Dim.eval σ)) →
      Gives (lookUp axes xs i) (InBounds · (table.map (Dim.eval σ))) := by
  simp only [looksUp, at_and, at_need, at_each, List.mem_range] at h
  obtain ⟨rank, _, each⟩ := h
  have axis k (lt : k < table.length) :
      ((∀ a ∈ axes.getD k none, extent (table.map (Dim.eval σ)) k = extent (s.map (Dim.eval σ)) a) ∧
        (axes.getD k none = none → ∀ j ∈ xs[indexNumber axes k]?, j.shape = s.map (Dim.eval σ))) ∧
      ∀ i, InBounds i (s.map (Dim.eval σ)) →
        Gives (coordinate axes xs i k) fun c => 0 ≤ c ∧ c < extent (table.map (Dim.eval σ)) k := by
    have h := each k lt
    unfold coordinate
    split at h
    next a followed =>
      simp at h
      rw [followed, h.2]
      exact ⟨by simp, fun i inside => .some (inside a (by simpa using h.1))⟩
    next t looked found =>
      obtain ⟨j, found, fits⟩ := typed.get found
      simp only [at_subtensor, at_subelement, at_sameShape, fits.extents] at h
      rw [looked, found, ← eval_dimAt]
      exact ⟨by simp [h.2], fun i inside => (fits.read (h.2 ▸ inside)).imp h.1.has⟩
    next => simp at h
  refine ⟨⟨by simpa, fun k lt => (axis k (by simpa using lt)).1⟩, fun i inside => ?_⟩
  rw [lookUp, if_pos fun k lt => let ⟨_, e, _⟩ := (axis k (rank ▸ lt)).2 i inside; e ▸ rfl]
  refine .some fun k lt => ?_
  obtain ⟨c, e, bounds⟩ := (axis k (by simpa using lt)).2 i inside
  simpa only [e, Option.getD_some] using bounds

/-- The operation has a result of the type `r`. -/
private abbrev Sound (A : Arithmetic) (σ : Sizes) (op : Op) (xs : List Tensor) (r : Operand) : Prop :=
  Gives (op.meaning A σ ⟨r.element.map (Dim.eval σ), r.shape.map (Dim.eval σ)⟩ xs) (·.Fits σ r)

private theorem constant_sound {values} (h : (T_Constant values r).At σ) : Sound A σ (.constant values) [] r := by
  simp only [T_Constant, at_and, at_need, at_each, eval_product, List.all_eq_true] at h
  have count : values.length = volume (r.shape.map (Dim.eval σ)) := by
    rw [h.1.2]
    refine congrArg _ (List.map_congr_left fun d m => ?_)
    cases d <;> first | rfl | cases h.1.1 _ m
  refine .provided count (.some ⟨rfl, count, fun v m => ?_⟩)
  have := (at_and.1 (h.2 v (by simpa using m))).2
  cases e : r.element with
  | plain => trivial
  | index => rw [e] at this; exact at_inRange.1 this

private theorem reshape_sound (h : (T_Reshape t r).At σ) (hx : x.Fits σ t) : Sound A σ .reshape [x] r := by
  simp [T_Reshape, hx.extents] at h
  exact .provided h.2 (.some ⟨rfl, hx.size.trans h.2, fun v m => h.1.has v (hx.elements v m)⟩)

private theorem update_sound {starts steps} (h : (T_Update starts steps t u r).At σ) (hx : x.Fits σ t)
    (hy : y.Fits σ u) : Sound A σ (.update starts steps) [x, y] r := by
  simp only [T_Update, at_and, at_subtensor, at_subelement, at_sameShape, hx.extents] at h
  have w := within_sound h.2.2
  rw [hx.extents, hy.extents, hx.rank, hy.rank] at w
  exact .provided ⟨h.1.2, w.1⟩ ((hx.widen h.1.1 h.1.2).write hy (fun _ => h.2.1.has) w.2)

private theorem scatter_sound {axes add} (h : (T_Scatter axes add t u ts r).At σ) (hx : x.Fits σ t)
    (hy : y.Fits σ u) (typed : Pointwise (Tensor.Fits σ) xs ts) : Sound A σ (.scatter axes add) (x :: y :: xs) r := by
  simp only [T_Scatter, at_and, at_subtensor, at_subelement, at_sameShape, hx.extents] at h
  have l := looksUp_sound h.2.2.1 typed
  rw [hx.extents, hy.extents] at l
  refine .provided ⟨h.1.2, l.1⟩ ((hx.widen h.1.1 h.1.2).write hy (fun old v has => ?_) l.2)
  cases add
  · exact h.2.1.has v has
  · exact arithmetic_has h.2.2.2 _

private theorem pick_sound {position} (h : (T_Pick position ts r).At σ) (typed : Pointwise (Tensor.Fits σ) xs ts) :
    Sound A σ (.pick position) xs r := by
  simp only [T_Pick, at_and, at_inRange, at_each, at_subtensor, at_subelement, at_sameShape, Dim.eval,
    ← typed.length] at h
  have all x (m : x ∈ xs) : x.Fits σ r :=
    let ⟨t, m, fits⟩ := typed.left x m
    fits.widen (h.2.2.2 t m).1 (fits.shape.trans (h.2.2.2 t m).2)
  have lt : (position.eval σ).toNat < xs.length := by omega
  exact .provided ⟨h.2.2.1.1, fun x m => (all x m).shape⟩
    ⟨_, List.getElem?_eq_getElem lt, all _ (List.getElem_mem lt)⟩

private theorem size_sound {d} (h : (T_Size d r).At σ) : Sound A σ (.size d) [] r := by
  simp only [T_Size, at_and, at_subtensor, at_sameShape] at h
  refine .provided h.2.1.2 (.some ⟨h.2.1.2.symm, rfl, fun v m => ?_⟩)
  have := h.2.2
  cases e : r.element with
  | plain => trivial
  | index => rw [e] at this; rw [Array.mem_singleton.1 m]; exact at_inRange.1 this

section
variable (natural : ∀ n ∈ r.shape.map (Dim.eval σ), 0 ≤ n)
include natural

private theorem iota_sound (h : (T_Iota r).At σ) : Sound A σ .iota [] r := by
  simp only [T_Iota, at_and, at_need, at_subelement] at h
  exact .provided (by simpa using h.1) <| tabulate_gives natural fun i inside =>
    .some (h.2.has _ (by simpa [Element.map, Element.Has] using inside 0 (by simp [h.1])))

private theorem map_sound {f} (h : (T_Map f ts r).At σ) (typed : Pointwise (Tensor.Fits σ) xs ts) :
    Sound A σ (.map f) xs r := by
  simp only [T_Map, at_and, at_each, at_sameShape] at h
  obtain ⟨elements, shapes⟩ := h
  refine .provided (fun x m => let ⟨t, m, fits⟩ := typed.left x m; fits.shape.trans (shapes t m)) <|
    tabulate_gives natural fun i inside => Gives.map ?_ fun _ => elementwise_has elements
  clear elements
  induction typed with
  | nil => exact .some .nil
  | cons fits _ ih =>
    obtain ⟨first, rest⟩ := List.forall_mem_cons.1 shapes
    exact (fits.read (by rwa [← fits.extents, first])).bind fun _ has => (ih rest).map fun _ => .cons has

private theorem reduce_sound {kind axes keepdims} (h : (T_Reduce kind axes keepdims t r).At σ) (hx : x.Fits σ t) :
    Sound A σ (.reduce kind axes keepdims) [x] r := by
  simp only [T_Reduce, at_and, at_sameShape, List.map_map, Function.comp_def, apply_ite (Dim.eval σ), eval_dimAt,
    Dim.eval, hx.extents, hx.rank] at h
  obtain ⟨-, shape, elements⟩ := h
  refine .provided shape <| tabulate_gives natural fun i inside =>
    (collect_gives fun j m => hx.read fun k lt => ?_).bind fun values ⟨count, _⟩ => ?_
  · split
    next reduced => exact (mem_positions m).labelled reduced
    next kept =>
      have bounds := (shape ▸ inside).labelled (a := k) (by simp [keptAxes, lt, kept])
      rwa [if_neg kept] at bounds
  · split at elements
    next best =>
      rw [if_pos best]
      split at elements <;> simp [Dim.eval, hx.extents] at elements
      next k _ =>
        have := length_positions (s := [extent x.shape k]) (by simp; omega)
        simp only [volume, List.map] at this count
        refine (order_gives A (by omega)).imp fun v bounds => elements.2.2.has v ?_
        simp only [Element.map, Element.Has, eval_dimAt, hx.extents]
        omega
    next other =>
      rw [if_neg other]
      split at elements
      · exact .some (has_plain (by rw [(at_need.1 elements).1]; rfl) _)
      · exact .some (arithmetic_has elements _)

private theorem contract_sound {left right out} (h : (T_Contract left right out t u r).At σ) (hx : x.Fits σ t)
    (hy : y.Fits σ u) : Sound A σ (.contract left right out) [x, y] r := by
  simp only [T_Contract, at_and, at_need, at_sameShape, List.map_map, Function.comp_def, apply_ite (Dim.eval σ),
    eval_dimAt, hx.extents, hy.extents] at h
  obtain ⟨elements, -, -, shared, -, sx, sy, sr⟩ := h
  refine .provided ⟨sx, sy, sr⟩ <| tabulate_gives natural fun i inside =>
    (collect_gives (Q := fun _ => True) fun j m => ?_).map fun _ _ => arithmetic_has elements _
  generalize (fun a => if a ∈ left then extent x.shape (left.idxOf a) else extent y.shape (right.idxOf a)) = labelled
    at sx sy sr m
  have place a (used : a ∈ left ∨ a ∈ out) :
      let c := if a ∈ out then i (out.idxOf a) else j ((left.filter (· ∉ out)).idxOf a)
      0 ≤ c ∧ c < labelled a := by
    split
    next free => exact (sr ▸ inside).labelled free
    next summed => exact (mem_positions m).labelled (by simpa [summed] using used)
  exact (hx.read (sx ▸ inBounds_map 0 fun a m => place a (.inl m))).bind fun _ _ =>
    (hy.read (sy ▸ inBounds_map 0 fun a m => place a (shared a m))).map fun _ _ => trivial

private theorem transpose_sound {p} (h : (T_Transpose p t r).At σ) (hx : x.Fits σ t) :
    Sound A σ (.transpose p) [x] r := by
  simp only [T_Transpose, at_and, at_need, at_subtensor, at_subelement, at_sameShape, List.map_map,
    Function.comp_def, eval_dimAt, hx.extents, hx.rank] at h
  exact .provided h.2.2.2 <| hx.view h.2.2.1.has natural fun i inside => .some fun k lt =>
    InBounds.labelled (h.2.2.2 ▸ inside) (h.2.1 k lt)

private theorem broadcast_sound {axes} (h : (T_Broadcast axes t r).At σ) (hx : x.Fits σ t) :
    Sound A σ (.broadcast axes) [x] r := by
  simp only [T_Broadcast, ascending, at_and, at_need, at_subtensor, at_subelement, at_sameShape, List.map_map,
    hx.extents] at h
  have shape : x.shape = axes.map (·.elim 1 (extent (r.shape.map (Dim.eval σ)))) :=
    h.2.2.trans (List.map_congr_left fun a _ => by cases a <;> simp [Dim.eval])
  refine .provided shape <| hx.view h.2.1.has natural fun i inside => .some ?_
  rw [shape]
  refine inBounds_map (place := (Option.elim · 0 i)) none fun a m => ?_
  cases a with
  | none => simp
  | some k => exact inside k (by simpa using h.1.2 k (by simpa))

private theorem slice_sound {starts steps} (h : (T_Slice starts steps t r).At σ) (hx : x.Fits σ t) :
    Sound A σ (.slice starts steps) [x] r := by
  simp only [T_Slice, at_and, at_subelement] at h
  have w := within_sound h.2
  rw [hx.extents, hx.rank] at w
  exact .provided (by simpa using w.1) (hx.view h.1.has natural w.2)

private theorem concat_sound {axis} (h : (T_Concat axis ts r).At σ) (typed : Pointwise (Tensor.Fits σ) xs ts) :
    Sound A σ (.concat axis) xs r := by
  simp only [T_Concat, at_and, at_need, at_each, at_subtensor, at_subelement, at_sameShape, at_prove, holds_eq,
    eval_sum, List.map_set, List.map_map, Function.comp_def, eval_dimAt] at h
  obtain ⟨⟨-, present⟩, parts, total⟩ := h
  have all x (m : x ∈ xs) :
      x.HasType ⟨r.element.map (Dim.eval σ), (r.shape.map (Dim.eval σ)).set axis (extent x.shape axis)⟩ :=
    let ⟨t, m, fits⟩ := typed.left x m
    fits.widen (parts t m).1 (fits.extents ▸ (parts t m).2)
  have lengths : (ts.map fun t => extent (t.shape.map (Dim.eval σ)) axis) = xs.map (extent ·.shape axis) := by
    clear parts total all
    induction typed with
    | nil => rfl
    | cons fits _ ih => simp only [List.map_cons, ih, fits.extents]
  rw [lengths] at total
  refine .provided ⟨fun x m => (all x m).shape, total⟩ <| tabulate_gives natural fun i inside => ?_
  have bounds := total ▸ inside axis (by simpa)
  generalize i axis = c at bounds
  clear typed lengths total
  induction xs generalizing c with
  | nil => simp at bounds; omega
  | cons x xs ih =>
    obtain ⟨first, rest⟩ := List.forall_mem_cons.1 all
    rw [joined]
    split
    next here => exact first.read (by rw [first.shape]; exact inside.set ⟨bounds.1, here⟩)
    next => exact ih rest _ (by simp only [List.map_cons, List.sum_cons] at bounds; omega)

private theorem gather_sound {axes} (h : (T_Gather axes t ts r).At σ) (hx : x.Fits σ t)
    (typed : Pointwise (Tensor.Fits σ) xs ts) : Sound A σ (.gather axes) (x :: xs) r := by
  simp only [T_Gather, at_and, at_subelement] at h
  have l := looksUp_sound h.2 typed
  rw [hx.extents] at l
  exact .provided l.1 (hx.view h.1.has natural l.2)

private theorem windows_sound {axis stride} (h : (T_Windows axis stride t r).At σ) (hx : x.Fits σ t) :
    Sound A σ (.windows axis stride) [x] r := by
  simp only [T_Windows, at_and, at_need, at_subtensor, at_subelement, at_sameShape, at_prove, at_assuming,
    List.map_append, List.map_set, List.map_singleton, eval_dimAt, hx.extents, hx.rank] at h
  obtain ⟨present, ⟨elements, shape⟩, -, positive, -, fits⟩ := h
  simp [Dim.eval, hx.extents] at positive fits
  refine .provided shape <| hx.view elements.has natural fun i inside => .some fun k lt => ?_
  dsimp only at inside
  have rank := congrArg List.length shape
  simp only [List.length_append, List.length_set, List.length_singleton] at rank
  have window := inside k (by omega)
  unfold Position.set
  split
  · subst k
    have place := inside x.shape.length (by omega)
    have := fits (by omega) (by omega)
    have := Int.mul_nonneg window.1 (Int.le_trans Int.one_nonneg positive)
    have := Int.mul_le_mul_of_nonneg_right (Int.le_sub_one_of_lt window.2) (Int.le_trans Int.one_nonneg positive)
    omega
  next other =>
    rw [← shape] at window
    simpa [extent, List.getElem?_append_left, lt, List.getElem_set, Ne.symm other] using window

private theorem cumulate_sound {axis} (h : (T_Cumulate axis t r).At σ) (hx : x.Fits σ t) :
    Sound A σ (.cumulate axis) [x] r := by
  simp only [T_Cumulate, at_and, at_need, at_subtensor, at_sameShape, hx.extents, hx.rank] at h
  refine .provided h.2.2.2 <| tabulate_gives natural fun i inside => ?_
  rw [← h.2.2.2] at inside
  exact (hx.line inside (inside axis h.1).2).map fun _ _ => arithmetic_has h.2.1 _

private theorem sort_sound {axis descending} (h : (T_Sort axis t r).At σ) (hx : x.Fits σ t) :
    Sound A σ (.sort axis descending) [x] r := by
  simp only [T_Sort, at_and, at_need, at_subtensor, at_subelement, at_sameShape, hx.extents, hx.rank] at h
  refine .provided h.2.2 <| tabulate_gives natural fun i inside => ?_
  simp only [← h.2.2] at inside
  have := inside axis h.1
  refine (hx.line inside (Int.le_refl _)).bind fun values count =>
    (order_gives A (by omega)).imp fun v bounds => h.2.1.has v ?_
  simp only [Element.map, Element.Has, eval_dimAt, hx.extents]
  omega

/-- E-Tensor is never stuck under the rule of its operation. -/
theorem Op.sound {op : Op} (h : (op.rule r ts).At σ) (typed : Pointwise (Tensor.Fits σ) xs ts) :
    Gives (op.meaning A σ (r.map (Dim.eval σ)) xs) fun y => op.fails (r.map (Dim.eval σ)) xs = false → y.Fits σ r := by
  have weaken {op} (h : Sound A σ op xs r) := h.imp fun _ fits (_ : op.fails (r.map (Dim.eval σ)) xs = false) => fits
  unfold Op.rule at h
  split at h
  next => cases typed; exact weaken (constant_sound h)
  next => cases typed; exact weaken (iota_sound natural h)
  next => exact weaken (map_sound natural h typed)
  next => obtain _ | ⟨hx, _ | _⟩ := typed; exact weaken (reduce_sound natural h hx)
  next => obtain _ | ⟨hx, _ | ⟨hy, _ | _⟩⟩ := typed; exact weaken (contract_sound natural h hx hy)
  next => obtain _ | ⟨hx, _ | _⟩ := typed; exact weaken (reshape_sound h hx)
  next => obtain _ | ⟨hx, _ | _⟩ := typed; exact weaken (transpose_sound natural h hx)
  next => obtain _ | ⟨hx, _ | _⟩ := typed; exact weaken (broadcast_sound natural h hx)
  next => obtain _ | ⟨hx, _ | _⟩ := typed; exact weaken (slice_sound natural h hx)
  next => exact weaken (concat_sound natural h typed)
  next => obtain _ | ⟨hx, _ | ⟨hy, _ | _⟩⟩ := typed; exact weaken (update_sound h hx hy)
  next => obtain _ | ⟨hx, rest⟩ := typed; exact weaken (gather_sound natural h hx rest)
  next => obtain _ | ⟨hx, _ | ⟨hy, rest⟩⟩ := typed; exact weaken (scatter_sound h hx hy rest)
  next => obtain _ | ⟨hx, _ | _⟩ := typed; exact weaken (windows_sound natural h hx)
  next => obtain _ | ⟨hx, _ | _⟩ := typed; exact weaken (cumulate_sound natural h hx)
  next => obtain _ | ⟨hx, _ | _⟩ := typed; exact weaken (sort_sound natural h hx)
  next => exact weaken (pick_sound h typed)
  next => cases typed; exact weaken (size_sound h)
  next =>
    obtain _ | ⟨hx, _ | _⟩ := typed
    simp only [T_AsIndex, at_and, at_subtensor, at_sameShape, hx.extents] at h
    refine .provided h.2.2 (.some fun inside => ⟨h.2.2, hx.size, fun v m => ?_⟩)
    exact of_decide_eq_true (List.all_eq_true.1 ((Bool.not_eq_false' _).mp inside) v m.val)
  next => simp at h

end

end Kina
