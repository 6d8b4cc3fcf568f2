import Spec.NormalForm

/-! Sums, products, minima and maxima of normal forms have the right values, at all sizes. -/

namespace Kina.NormalForm

variable {σ : Sizes}

def product (σ : Sizes) : Monomial → Int
  | [] => 1
  | a :: m => a.eval σ * product σ m

theorem eval_dim (p : Poly) : p.dim.eval σ = p.eval σ := rfl

theorem eval_nil : Poly.eval σ [] = 0 := rfl

theorem eval_cons (t : Term) (p) : Poly.eval σ (t :: p) = product σ t.1 * t.2 + Poly.eval σ p := by
  obtain ⟨m, c⟩ := t
  refine congrArg (· + Poly.eval σ p) (?_ : (termDim c m).eval σ = _)
  induction m <;> simp only [termDim, Dim.eval, product, Int.one_mul, Int.mul_assoc, *]

theorem eval_append (p q : Poly) : Poly.eval σ (p ++ q) = p.eval σ + q.eval σ := by
  induction p <;> simp only [List.nil_append, List.cons_append, eval_nil, eval_cons] <;> omega

theorem product_append (m m') : product σ (m ++ m') = product σ m * product σ m' := by
  induction m <;> simp only [List.nil_append, List.cons_append, product, Int.one_mul, Int.mul_assoc, *]

theorem product_insert (a m) : product σ (insertAtom a m) = a.eval σ * product σ m := by
  fun_induction insertAtom a m <;> simp only [product, Int.mul_left_comm, *]

theorem eval_insert (m c p) : (insertTerm m c p).eval σ = product σ m * c + p.eval σ := by
  fun_induction insertTerm m c p <;> simp only [eval_cons, Int.mul_add] <;> omega

theorem eval_collect (terms) : (collect terms).eval σ = Poly.eval σ terms := by
  have sorted (m : Monomial) : product σ (m.foldr insertAtom []) = product σ m := by
    induction m <;> simp only [List.foldr, product_insert, product, *]
  have nonzero (p : Poly) : Poly.eval σ (p.filter (·.2 ≠ 0)) = p.eval σ := by
    induction p with
    | nil => rfl
    | cons t p ih => rw [List.filter_cons]; split <;> simp only [eval_cons, ih]; grind
  rw [collect, nonzero]
  induction terms <;> simp only [List.foldr, eval_insert, eval_cons, *]

theorem eval_const (c) : (const c).eval σ = c := by
  rw [const, eval_collect, eval_cons, eval_nil, product]; omega

theorem eval_atom (d) : (atom d).eval σ = d.eval σ := by
  simp only [atom, eval_cons, eval_nil, product]; omega

theorem eval_add (p q) : (add p q).eval σ = p.eval σ + q.eval σ := by rw [add, eval_collect, eval_append]

theorem eval_mul (p q) : (mul p q).eval σ = p.eval σ * q.eval σ := by
  have row (s : Term) : Poly.eval σ (q.map fun t => (s.1 ++ t.1, s.2 * t.2)) = product σ s.1 * s.2 * q.eval σ := by
    induction q <;> simp only [List.map, eval_nil, eval_cons, product_append] <;> grind
  rw [mul, eval_collect]
  induction p <;> simp only [List.flatMap_nil, List.flatMap_cons, eval_nil, eval_cons, eval_append, Int.zero_mul,
    Int.add_mul, *]

theorem eval_sub (p q) : (sub p q).eval σ = p.eval σ - q.eval σ := by
  rw [sub, eval_add, eval_mul, eval_const]; omega

theorem eval_read (d) : (read d).eval σ = d.eval σ := by
  induction d <;> simp only [read, eval_const, eval_add, eval_mul, eval_atom, Dim.eval, *]

theorem eval_of_constant {p : Poly} {c} (h : p.constant? = some c) : p.eval σ = c := by
  unfold Poly.constant? at h
  split at h <;> cases h
  · rfl
  · exact Int.add_zero c

theorem eval_of_atom {p : Poly} {d} (h : p.atom? = some d) : p.eval σ = d.eval σ := by
  unfold Poly.atom? at h
  split at h <;> cases h
  exact eval_atom d

theorem natural_sound {d} (h : natural d = true) : 0 ≤ d.eval σ ∧ (positiveOffset d = true → 0 < d.eval σ) := by
  induction d <;>
    simp only [natural, positiveOffset, Dim.eval, Bool.and_eq_true, Bool.or_eq_true, decide_eq_true_eq,
      Bool.false_eq_true, false_implies, and_true] at h ⊢
  case mul ha hb => exact Int.mul_nonneg (ha h.1).1 (hb h.2).1
  case div ha hb => exact Int.fdiv_nonneg (ha h.1).1 (hb h.2).1
  case mod ha hb =>
    exact h.2.elim (fun n => Int.fmod_nonneg (ha n).1 (hb h.1).1) fun p => Int.fmod_nonneg_of_pos _ ((hb h.1).2 p)
  all_goals grind

theorem absorbs_sound {least p q} (h : absorbs least p q = true) :
    if least then p.eval σ ≤ q.eval σ else q.eval σ ≤ p.eval σ := by
  unfold absorbs at h
  split at h <;> try cases h
  all_goals
    rw [eval_of_atom ‹_›, Dim.eval, ← eval_dim]
    rcases of_decide_eq_true h with e | e <;> rw [e] <;> grind

theorem eval_extremum (least p q) :
    (extremum least p q).eval σ = if least then min (p.eval σ) (q.eval σ) else max (p.eval σ) (q.eval σ) := by
  have ordered (p q : Poly) (h : natural (sub q p).dim = true) : p.eval σ ≤ q.eval σ := by
    have := (natural_sound (σ := σ) h).1
    rw [eval_dim, eval_sub] at this; omega
  have kept (p q : Poly) : (atom (extremumDim least p.dim q.dim)).eval σ
      = if least then min (p.eval σ) (q.eval σ) else max (p.eval σ) (q.eval σ) := by
    rw [eval_atom]; cases least <;> rfl
  have := ordered p q
  have := ordered q p
  have := @absorbs_sound σ least p q
  have := @absorbs_sound σ least q p
  unfold extremum
  grind

end Kina.NormalForm
