import Spec.Meaning

/-! A read in bounds has a value, and the ways of making a tensor give one of the right type. -/

namespace Kina

variable {α β : Type}

/-- There is a result, and it has the property. -/
def Gives (result : Option α) (Q : α → Prop) : Prop := ∃ a, result = some a ∧ Q a

theorem Gives.some {Q : α → Prop} {a} (h : Q a) : Gives (some a) Q := ⟨a, rfl, h⟩

theorem Gives.imp {o : Option α} {Q R : α → Prop} (h : Gives o Q) (k : ∀ a, Q a → R a) : Gives o R :=
  let ⟨a, e, q⟩ := h; ⟨a, e, k a q⟩

theorem Gives.bind {o : Option α} {f : α → Option β} {Q R} (h : Gives o Q) (k : ∀ a, Q a → Gives (f a) R) :
    Gives (o.bind f) R := by
  obtain ⟨a, rfl, q⟩ := h
  exact k a q

theorem Gives.map {o : Option α} {f : α → β} {Q} {R : β → Prop} (h : Gives o Q) (k : ∀ a, Q a → R (f a)) :
    Gives (o.map f) R := by
  obtain ⟨a, rfl, q⟩ := h
  exact .some (k a q)

theorem Gives.provided {c : Prop} [Decidable c] {o Q} (agree : c) (h : Gives o Q) : Gives (provided c o) Q := by
  rwa [Kina.provided, if_pos agree]

theorem Pointwise.length {R : α → β → Prop} {as bs} (h : Pointwise R as bs) : as.length = bs.length := by
  induction h <;> simp [*]

theorem Pointwise.left {R : α → β → Prop} {as bs} (h : Pointwise R as bs) : ∀ a ∈ as, ∃ b ∈ bs, R a b := by
  induction h with
  | nil => simp
  | cons r _ ih =>
    exact List.forall_mem_cons.2
      ⟨⟨_, .head _, r⟩, fun a m => let ⟨b, m', r⟩ := ih a m; ⟨b, .tail _ m', r⟩⟩

theorem Pointwise.get {R : α → β → Prop} {as bs} (h : Pointwise R as bs) {k : Nat} {b} (e : bs[k]? = some b) :
    Gives as[k]? (R · b) := by
  induction h generalizing k with
  | nil => simp at e
  | cons r _ ih =>
    cases k with
    | zero => cases e; exact .some r
    | succ k => exact ih e

theorem collect_gives {f : α → Option β} {Q} {l : List α} (h : ∀ a ∈ l, Gives (f a) Q) :
    Gives (collect f l) fun bs => bs.length = l.length ∧ ∀ b ∈ bs, Q b := by
  induction l with
  | nil => exact .some (by simp)
  | cons a l ih =>
    obtain ⟨first, rest⟩ := List.forall_mem_cons.1 h
    exact first.bind fun b q => (ih rest).map fun bs ⟨n, all⟩ => ⟨by simp [n], List.forall_mem_cons.2 ⟨q, all⟩⟩

theorem mem_upTo {c n : Int} (h : c ∈ upTo n) : 0 ≤ c ∧ c < n := by
  simp [upTo] at h
  omega

@[simp] theorem length_upTo (n : Int) : (upTo n).length = n.toNat := by simp [upTo]

theorem inBounds_cons {i n s} : InBounds i (n :: s) ↔ (0 ≤ i 0 ∧ i 0 < n) ∧ InBounds (fun k => i (k + 1)) s :=
  Nat.forall_lt_succ_left

theorem offset_bounds {s i} (h : InBounds i s) : 0 ≤ offset s i ∧ offset s i < volume s := by
  induction s generalizing i with
  | nil => simp [offset, volume]
  | cons n s ih =>
    obtain ⟨⟨low, high⟩, rest⟩ := inBounds_cons.1 h
    have inner := ih rest
    have positive : 0 ≤ volume s := by omega
    have below := Int.mul_nonneg low positive
    have above := Int.mul_le_mul_of_nonneg_right (Int.add_one_le_of_lt high) positive
    rw [Int.add_mul] at above
    simp only [offset, volume]
    omega

theorem mem_positions {s i} (h : i ∈ positions s) : InBounds i s := by
  induction s generalizing i with
  | nil => exact nofun
  | cons n s ih =>
    simp only [positions, List.mem_flatMap, List.mem_map] at h
    obtain ⟨first, m, rest, m', rfl⟩ := h
    exact inBounds_cons.2 ⟨mem_upTo m, ih m'⟩

theorem length_positions {s} (h : ∀ n ∈ s, 0 ≤ n) : (positions s).length = volume s := by
  induction s with
  | nil => rfl
  | cons n s ih =>
    obtain ⟨first, rest⟩ := List.forall_mem_cons.1 h
    simp [positions, volume, List.length_flatMap, List.map_const', ← ih rest, Int.max_eq_left first]

theorem Tensor.HasType.locate {x : Tensor} {t i} (h : x.HasType t) (inside : InBounds i x.shape) :
    Gives (x.locate i) (· < x.data.size) := by
  have := offset_bounds inside
  have := h.size
  rw [Tensor.locate, if_pos inside]
  exact .some (by omega)

theorem Tensor.HasType.read {x : Tensor} {t i} (h : x.HasType t) (inside : InBounds i x.shape) :
    Gives (x.read i) t.element.Has :=
  (h.locate inside).bind fun _ lt => ⟨_, Array.getElem?_eq_getElem lt, h.elements _ (Array.getElem_mem lt)⟩

theorem tabulate_gives {e : Element Int} {s f} (natural : ∀ n ∈ s, 0 ≤ n)
    (h : ∀ i, InBounds i s → Gives (f i) e.Has) : Gives (tabulate s f) (·.HasType ⟨e, s⟩) := by
  rw [tabulate, if_pos natural]
  exact (collect_gives fun i m => h i (mem_positions m)).map fun vs ⟨n, all⟩ =>
    ⟨rfl, by simp [n, length_positions natural], by simpa using all⟩

theorem Tensor.HasType.view {x : Tensor} {t s place} {e : Element Int} (h : x.HasType t)
    (sub : ∀ v, t.element.Has v → e.Has v) (natural : ∀ n ∈ s, 0 ≤ n)
    (inside : ∀ i, InBounds i s → Gives (place i) (InBounds · x.shape)) :
    Gives (x.view s place) (·.HasType ⟨e, s⟩) :=
  tabulate_gives natural fun i b => (inside i b).bind fun _ b => (h.read b).imp sub

theorem Tensor.HasType.write {x y : Tensor} {t u place combine} (hx : x.HasType t) (hy : y.HasType u)
    (sub : ∀ old v, u.element.Has v → t.element.Has (combine old v))
    (inside : ∀ j, InBounds j y.shape → Gives (place j) (InBounds · x.shape)) :
    Gives (x.write y place combine) (·.HasType t) := by
  refine (collect_gives (Q := fun w : Nat × Int => u.element.Has w.2) fun j m => ?_).map fun writes ⟨_, all⟩ => ?_
  · exact ((inside j (mem_positions m)).bind fun _ b => hx.locate b).bind fun _ _ =>
      (hy.read (mem_positions m)).map fun _ q => q
  · refine List.foldlRecOn (motive := fun data => Tensor.HasType ⟨x.shape, data⟩ t) writes _ hx fun data h w m => ?_
    refine ⟨h.shape, by simpa using h.size, fun v mem => ?_⟩
    obtain old | rfl := Array.mem_or_eq_of_mem_setIfInBounds mem
    · exact h.elements v old
    · exact sub _ _ (all w m)

theorem extent_map {l : List α} {f : α → Int} {k} (h : k < l.length) : extent (l.map f) k = f l[k] := by
  simp [extent, h]

theorem extent_set {s : List Int} {axis k n} (h : k < s.length) :
    extent (s.set axis n) k = if k = axis then n else extent s k := by
  simp [extent, h, List.getElem_set, eq_comm]

/-- Where axes have labels, the coordinate with a label is within that label's extent. -/
theorem InBounds.labelled {i} {l : List Nat} {f a} (h : InBounds i (l.map f)) (m : a ∈ l) :
    0 ≤ i (l.idxOf a) ∧ i (l.idxOf a) < f a := by
  have lt := List.idxOf_lt_length_of_mem m
  simpa [extent_map lt] using h (l.idxOf a) (by simpa)

theorem inBounds_map {l : List α} {f place : α → Int} (default : α) (h : ∀ a ∈ l, 0 ≤ place a ∧ place a < f a) :
    InBounds (fun k => place (l.getD k default)) (l.map f) := by
  intro k lt
  rw [List.length_map] at lt
  simpa [extent_map lt, lt] using h l[k] (List.getElem_mem lt)

theorem InBounds.set {i s axis c n} (h : InBounds i s) (inside : 0 ≤ c ∧ c < n) :
    InBounds (i.set axis c) (s.set axis n) := by
  intro k lt
  rw [List.length_set] at lt
  rw [extent_set lt, Position.set]
  split
  · exact inside
  · exact h k lt

theorem Tensor.HasType.line {x : Tensor} {t i axis n} (h : x.HasType t) (inside : InBounds i x.shape)
    (short : n ≤ extent x.shape axis) : Gives (x.line i axis n) (·.length = n.toNat) := by
  refine (collect_gives fun c m => h.read fun k lt => ?_).imp fun _ q => by simpa using q.1
  have := mem_upTo m
  unfold Position.set
  split
  · subst k; omega
  · exact inside k lt

theorem order_gives (A : Arithmetic) {descending} {values : List Int} {k} (h : k < values.length) :
    Gives (A.order descending values)[k]? fun v => 0 ≤ v ∧ v < values.length := by
  have lt : k < (A.order descending values).length := by simpa [Arithmetic.order]
  refine ⟨_, List.getElem?_eq_getElem lt, ?_⟩
  obtain ⟨⟨a, n⟩, m, e⟩ := List.mem_map.1 (List.getElem_mem lt)
  have := (List.mem_zipIdx' (List.mem_mergeSort.1 m)).1
  simp only [Int.ofNat_eq_natCast] at e
  omega

end Kina
