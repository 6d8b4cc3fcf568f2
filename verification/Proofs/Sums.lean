import Spec.Indexed

/-! Finite sums over boxes of positions, and row-major order. -/

namespace Kina.Indexed

open Lean.Grind (CommRing)

variable {R : Type} [CommRing R] {n : Nat → Nat}

@[simp] theorem put_same {α} (p : Nat → α) (k v) : put p k v k = v := if_pos rfl

theorem put_other {α} (p : Nat → α) {j k} (v) (h : j ≠ k) : put p k v j = p j := if_neg h

theorem put_comm {α} (p : Nat → α) {a b} (u v) (h : a ≠ b) : put (put p a u) b v = put (put p b v) a u := by
  funext j; simp only [put]; grind

theorem put_put {α} (p : Nat → α) (k u v) : put (put p k u) k v = put p k v := by
  funext j; simp only [put]; grind

theorem Within.put {n' i} {k t : Nat} (h : Within n i) (ht : t < n' k) (hn : ∀ j, j ≠ k → n' j = n j) :
    Within n' (put i k t) := fun j => by
  by_cases e : j = k
  · rwa [e, put_same]
  · rw [put_other _ _ e, hn j e]; exact h j

theorem sum_congr {c} {f g : Nat → R} (h : ∀ t, t < c → f t = g t) : sum c f = sum c g := by
  induction c with
  | zero => rfl
  | succ c ih => rw [sum, sum, ih fun t ht => h t (by omega), h c (by omega)]

theorem sum_zero (c) : sum c (fun _ => (0 : R)) = 0 := by
  induction c <;> simp only [sum] <;> grind

theorem sum_add (c) (f g : Nat → R) : sum c (fun t => f t + g t) = sum c f + sum c g := by
  induction c <;> simp only [sum] <;> grind

theorem sum_mul (c) (r : R) (f : Nat → R) : sum c (fun t => r * f t) = r * sum c f := by
  induction c <;> simp only [sum] <;> grind

theorem sum_comm (a b) (f : Nat → Nat → R) :
    sum a (fun s => sum b fun t => f s t) = sum b fun t => sum a fun s => f s t := by
  induction a with
  | zero => exact (sum_zero b).symm
  | succ a ih => simp only [sum, sum_add, ih]

theorem sum_append (a b) (f : Nat → R) : sum (a + b) f = sum a f + sum b fun t => f (a + t) := by
  induction b with
  | zero => simp only [sum]; grind
  | succ b ih => rw [← Nat.add_assoc, sum, sum, ih]; grind

theorem sum_blocks (a b) (f : Nat → R) : sum (a * b) f = sum a fun s => sum b fun t => f (s * b + t) := by
  induction a with
  | zero => rw [Nat.zero_mul]; rfl
  | succ a ih => rw [Nat.succ_mul, sum_append, ih, sum]

theorem sum_single {c u} {f : Nat → R} (hu : u < c) (h : ∀ t, t < c → t ≠ u → f t = 0) : sum c f = f u := by
  induction c with
  | zero => omega
  | succ c ih =>
    rw [sum]
    by_cases e : c = u
    · rw [sum_congr (g := fun _ => 0) fun t ht => h t (by omega) (by omega), sum_zero, e]; grind
    · rw [ih (by omega) fun t ht => h t (by omega), h c (by omega) e]; grind

/-- The positions that `sumOver n axes x p` adds up. -/
def Box (n : Nat → Nat) (axes : List Nat) (p q : Position) : Prop :=
  ∀ k, (k ∈ axes → q k < n k) ∧ (k ∉ axes → q k = p k)

theorem Box.within {axes p q} (h : Box n axes p q) (hp : Within n p) : Within n q := fun k => by
  have := h k; have := hp k; grind

theorem Box.cons {k t axes p q} (h : Box n axes (put p k t) q) (ht : t < n k) : Box n (k :: axes) p q :=
  fun j => by have := h j; simp only [put] at this; grind

theorem sumOver_congr {axes p} {f g : Tensor R} (h : ∀ q, Box n axes p q → f q = g q) :
    sumOver n axes f p = sumOver n axes g p := by
  induction axes generalizing p with
  | nil => exact h p fun k => ⟨nofun, fun _ => rfl⟩
  | cons k axes ih => exact sum_congr fun t ht => ih fun q hq => h q (hq.cons ht)

theorem sumOver_extents {n' axes} (h : ∀ k ∈ axes, n k = n' k) (f : Tensor R) :
    sumOver n axes f = sumOver n' axes f := by
  induction axes with
  | nil => rfl
  | cons k axes ih => simp only [sumOver, h k (.head _), ih fun j hj => h j (.tail _ hj)]

theorem sumOver_zero (axes p) : sumOver n axes (fun _ => (0 : R)) p = 0 := by
  induction axes generalizing p <;> simp only [sumOver, sum_zero, *]

theorem sumOver_add (axes p) (f g : Tensor R) :
    sumOver n axes (fun q => f q + g q) p = sumOver n axes f p + sumOver n axes g p := by
  induction axes generalizing p <;> simp only [sumOver, sum_add, *]

theorem sumOver_mul (axes p) (r : R) (f : Tensor R) :
    sumOver n axes (fun q => r * f q) p = r * sumOver n axes f p := by
  induction axes generalizing p <;> simp only [sumOver, sum_mul, *]

theorem sumOver_sum (axes p c) (f : Position → Nat → R) :
    sumOver n axes (fun q => sum c (f q)) p = sum c fun t => sumOver n axes (f · t) p := by
  induction axes generalizing p with
  | nil => rfl
  | cons k axes ih => simp only [sumOver, ih]; exact sum_comm ..

theorem sumOver_comm (n' axes axes' p p') (f : Position → Position → R) :
    sumOver n axes (fun q => sumOver n' axes' (f q) p') p
      = sumOver n' axes' (fun q' => sumOver n axes (f · q') p) p' := by
  induction axes' generalizing p' with
  | nil => rfl
  | cons k axes' ih => simp only [sumOver, sumOver_sum, ih]

theorem sumOver_append (axes axes') (f : Tensor R) :
    sumOver n (axes ++ axes') f = sumOver n axes (sumOver n axes' f) := by
  induction axes <;> simp only [List.nil_append, List.cons_append, sumOver, *]

theorem sumOver_perm {axes axes' : List Nat} (h : axes.Perm axes') (f : Tensor R) :
    sumOver n axes f = sumOver n axes' f := by
  induction h with
  | nil => rfl
  | cons _ _ ih => simp only [sumOver, ih]
  | trans _ _ a b => exact a.trans b
  | swap a b l =>
    by_cases e : a = b
    · rw [e]
    · funext p; simp only [sumOver]; rw [sum_comm]; simp only [put_comm p _ _ e]

theorem sumOver_put {axes a} (h : a ∉ axes) (t p) (f : Tensor R) :
    sumOver n axes (fun q => f (put q a t)) p = sumOver n axes f (put p a t) := by
  induction axes generalizing p with
  | nil => rfl
  | cons k axes ih =>
    rw [List.mem_cons, not_or] at h
    simp only [sumOver, ih h.2, put_comm p _ _ h.1]

theorem sumOver_single {axes p u} {f : Tensor R} (distinct : axes.Nodup) (hu : Box n axes p u)
    (h : ∀ q, Box n axes p q → q ≠ u → f q = 0) : sumOver n axes f p = f u := by
  induction axes generalizing p with
  | nil => exact congrArg f (funext fun k => ((hu k).2 nofun).symm)
  | cons k axes ih =>
    rw [List.nodup_cons] at distinct
    have bound := (hu k).1 (.head _)
    refine (sum_single bound fun t ht ne => ?_).trans (ih distinct.2 ?_ fun q hq => h q (hq.cons bound))
    · refine (sumOver_congr fun q hq => h q (hq.cons ht) ?_).trans (sumOver_zero ..)
      rintro rfl
      exact ne (by rw [(hq k).2 distinct.1, put_same])
    · intro j; have := hu j; simp only [put]; grind

theorem block_lt {a b s t : Nat} (hs : s < a) (ht : t < b) : s * b + t < a * b :=
  calc s * b + t < (s + 1) * b := by rw [Nat.succ_mul]; omega
    _ ≤ a * b := Nat.mul_le_mul_right b hs

theorem block_div {b s t : Nat} (ht : t < b) : (s * b + t) / b = s := by
  rw [Nat.mul_comm, Nat.mul_add_div (by omega), Nat.div_eq_of_lt ht]; rfl

theorem block_mod {b s t : Nat} (ht : t < b) : (s * b + t) % b = t := by
  rw [Nat.mul_comm, Nat.mul_add_mod, Nat.mod_eq_of_lt ht]

theorem div_mod_lt {a b t : Nat} (h : t < a * b) : t / b < a ∧ t % b < b :=
  ⟨Nat.div_lt_of_lt_mul (Nat.mul_comm a b ▸ h), Nat.mod_lt _ (Nat.pos_of_lt_mul_left h)⟩

theorem flatten_lt {s i} (h : Within (extent s) i) : flatten s i < count s := by
  induction s generalizing i with
  | nil => exact Nat.one_pos
  | cons c s ih => exact block_lt (h 0) (ih fun k => h (k + 1))

theorem unflatten_flatten {s i} (h : Within (extent s) i) : unflatten s (flatten s i) = i := by
  funext k
  induction s generalizing i k with
  | nil => exact (Nat.lt_one_iff.1 (h k)).symm
  | cons c s ih =>
    have rest : Within (extent s) fun k => i (k + 1) := fun k => h (k + 1)
    cases k with
    | zero => exact block_div (flatten_lt rest)
    | succ k => rw [unflatten, flatten, block_mod (flatten_lt rest)]; exact ih rest k

theorem unflatten_within {s t} (h : t < count s) : Within (extent s) (unflatten s t) := by
  induction s generalizing t with
  | nil => exact fun _ => Nat.one_pos
  | cons c s ih => exact fun | 0 => (div_mod_lt h).1 | k + 1 => ih (div_mod_lt h).2 k

theorem flatten_unflatten {s t} (h : t < count s) : flatten s (unflatten s t) = t := by
  induction s generalizing t with
  | nil => exact (Nat.lt_one_iff.1 h).symm
  | cons c s ih => simp only [flatten, unflatten, ih (div_mod_lt h).2, Nat.div_add_mod']

end Kina.Indexed
