import Proofs.NormalForm.Polynomials

/-! Quotients and remainders of normal forms have the right values wherever the divisor is positive. -/

namespace Kina.NormalForm

variable {σ : Sizes}

theorem product_erase {m : Monomial} {a} (h : a ∈ m) : product σ m = a.eval σ * product σ (m.erase a) := by
  induction m with
  | nil => cases h
  | cons b m ih =>
    by_cases e : b = a
    · rw [e, List.erase_cons_head]; rfl
    · rw [List.erase_cons_tail (by simpa using e), product, product, ih (by grind), Int.mul_left_comm]

theorem product_without {m factors rest} (h : without m factors = some rest) :
    product σ m = product σ factors * product σ rest := by
  fun_induction without m factors with
  | case1 => cases h; exact (Int.one_mul _).symm
  | case2 m a factors mem ih => rw [product_erase mem, ih h, product, Int.mul_assoc]
  | case3 => cases h

theorem eval_divideTerms {p : Poly} {factor : Term} (h : ∀ t ∈ p, factor.2 ∣ t.2 ∧ (without t.1 factor.1).isSome) :
    p.eval σ = Poly.eval σ [factor] * (divideTerms p factor).eval σ := by
  rw [divideTerms, eval_collect]
  induction p with
  | nil => exact (Int.mul_zero _).symm
  | cons t p ih =>
    rw [List.forall_mem_cons] at h
    obtain ⟨rest, found⟩ := Option.isSome_iff_exists.1 h.1.2
    have exact := Int.mul_ediv_cancel' h.1.1
    rw [List.filterMap_cons, if_pos h.1.1, found, eval_cons, ih h.2, product_without found]
    simp only [Option.map, eval_cons, eval_nil]
    generalize t.2 / factor.2 = q at exact
    rw [← exact]; grind

theorem eval_longDivision (divisor : Poly) (fuel) (p : Poly) :
    p.eval σ = (longDivision divisor fuel p).1.eval σ * divisor.eval σ + (longDivision divisor fuel p).2.eval σ := by
  fun_induction longDivision divisor fuel p with
  | case1 | case2 => simp only [eval_nil]; omega
  | case3 _ _ _ _ _ ih => rw [eval_sub, eval_mul] at ih; simp only [eval_add]; grind

theorem content_dvd (start p) : (content start p : Int) ∣ start ∧ ∀ t ∈ p, (content start p : Int) ∣ t.2 := by
  induction p with
  | nil => exact ⟨Int.dvd_refl _, nofun⟩
  | cons t p ih =>
    have rest : (content start (t :: p) : Int) ∣ content start p := Int.ofNat_dvd.2 (Nat.gcd_dvd_right ..)
    exact ⟨Int.dvd_trans rest ih.1, List.forall_mem_cons.2
      ⟨Int.ofNat_dvd_left.2 (Nat.gcd_dvd_left ..), fun u hu => Int.dvd_trans rest (ih.2 u hu)⟩⟩

/-- What the docstring of `_reduce` promises. -/
structure Reduced.Splits (r : Reduced) (σ : Sizes) (left right : Int) : Prop where
  left : left = r.whole.eval σ * right + r.factor.eval σ * r.rest.eval σ + r.spare
  right : right = r.factor.eval σ * r.divisor.eval σ
  spare : 0 ≤ r.spare ∧ r.spare < r.factor.eval σ

theorem eval_varying (p : Poly) : p.eval σ = p.varying.eval σ + p.offset := by
  induction p with
  | nil => rfl
  | cons t p ih =>
    obtain ⟨_ | _, c⟩ := t <;> simp [Poly.varying, Poly.offset, eval_cons, product] at ih ⊢ <;> omega

theorem eval_divMod (c : Int) (p : Poly) :
    p.eval σ = (mapCoefficients (· / c) p).eval σ * c + (mapCoefficients (· % c) p).eval σ := by
  induction p with
  | nil => simp only [mapCoefficients, List.map, eval_nil]; omega
  | cons t p ih => simp only [mapCoefficients, List.map, eval_cons, Int.emod_def] at ih ⊢; grind

theorem eval_exact {c : Int} {p : Poly} (h : ∀ t ∈ p, c ∣ t.2) : (mapCoefficients (· % c) p).eval σ = 0 := by
  induction p with
  | nil => rfl
  | cons t p ih =>
    rw [List.forall_mem_cons] at h
    simp only [mapCoefficients, List.map, eval_cons, Int.emod_eq_zero_of_dvd h.1, Int.mul_zero, Int.zero_add]
    exact ih h.2

theorem reduceByConstant_splits (left : Poly) {modulus : Int} (h : 0 < modulus) :
    (reduceByConstant left modulus).Splits σ (left.eval σ) modulus := by
  have ⟨divides, all⟩ := content_dvd modulus.natAbs (mapCoefficients (· % modulus) left.varying)
  rw [Int.dvd_natAbs] at divides
  unfold reduceByConstant
  extract_lets rest common
  have positive : 0 < common := by
    have : common ≠ 0 := fun e => Int.ne_of_gt h (Int.zero_dvd.1 (by rw [← e]; exact divides))
    omega
  refine ⟨?_, ?_, ?_⟩ <;> simp only [eval_add, eval_const]
  · have terms : left.varying.eval σ = _ + rest.eval σ := eval_divMod modulus left.varying
    have scaled := eval_divMod (σ := σ) common rest
    have offset := Int.ediv_mul_add_emod left.offset modulus
    have spare := Int.ediv_mul_add_emod (left.offset % modulus) common
    rw [eval_exact all] at scaled
    rw [Int.emod_emod_of_dvd _ divides] at spare
    rw [eval_varying left, terms, scaled, Int.add_mul, Int.mul_add, Int.mul_comm common, Int.mul_comm common]
    change _ + left.offset % common = _ at spare
    omega
  · exact (Int.mul_ediv_cancel' divides).symm
  · exact ⟨Int.emod_nonneg _ (by omega), Int.emod_lt_of_pos _ positive⟩

theorem sharedAtoms_sound {terms : Poly} {shared} (candidates)
    (h : 0 ≤ product σ shared ∧ ∀ t ∈ terms, (without t.1 shared).isSome) :
    0 ≤ product σ (sharedAtoms terms shared candidates) ∧
      ∀ t ∈ terms, (without t.1 (sharedAtoms terms shared candidates)).isSome := by
  fun_induction sharedAtoms terms shared candidates with
  | case1 => exact h
  | case2 shared a _ taken ih =>
    refine ih ⟨?_, List.all_eq_true.1 taken.2⟩
    rw [product_append, product, product, Int.mul_one]
    exact Int.mul_nonneg h.1 (natural_sound taken.1).1
  | case3 _ _ _ _ ih => exact ih h

theorem cancel_splits {whole remaining right : Poly} {left} (positive : 0 < right.eval σ)
    (h : left = whole.eval σ * right.eval σ + remaining.eval σ) :
    (cancel whole remaining right).Splits σ left (right.eval σ) := by
  have shared := sharedAtoms_sound (σ := σ) (terms := remaining ++ right) (shared := []) (right.headD ([], 1)).1
    ⟨Int.one_nonneg, fun _ _ => rfl⟩
  unfold cancel
  extract_lets terms factor
  have all (t) (ht : t ∈ terms) : factor.2 ∣ t.2 ∧ (without t.1 factor.1).isSome :=
    ⟨(content_dvd 0 terms).2 t ht, shared.2 t ht⟩
  have above := eval_divideTerms (σ := σ) fun t ht => all t (List.mem_append_left _ ht)
  have below := eval_divideTerms (σ := σ) fun t ht => all t (List.mem_append_right _ ht)
  refine ⟨by rw [h, above, Int.add_zero], below, Int.le_refl 0, (?_ : 0 < Poly.eval σ [factor])⟩
  have : Poly.eval σ [factor] ≠ 0 := fun e => by rw [e] at below; omega
  have : 0 ≤ product σ factor.1 * factor.2 := Int.mul_nonneg shared.1 (Int.natCast_nonneg _)
  have := eval_cons (σ := σ) factor []
  rw [eval_nil] at this
  omega

theorem reduce_splits (left : Poly) {right : Poly} (h : 0 < right.eval σ) :
    (reduce left right).Splits σ (left.eval σ) (right.eval σ) := by
  unfold reduce
  split
  · next constant => rw [eval_of_constant constant] at h ⊢; exact reduceByConstant_splits left h
  · dsimp only
    split
    · exact cancel_splits h (by rw [eval_nil]; omega)
    · exact cancel_splits h (eval_longDivision ..)

theorem Reduced.Splits.divMod {r : Reduced} {left right} (h : r.Splits σ left right) (positive : 0 < right) :
    0 < r.divisor.eval σ ∧ left / right = r.whole.eval σ + r.rest.eval σ / r.divisor.eval σ ∧
      left % right = r.spare + r.factor.eval σ * (r.rest.eval σ % r.divisor.eval σ) := by
  obtain ⟨hl, hr, spare⟩ := h
  have factor : 0 < r.factor.eval σ := by omega
  have divisor := Int.pos_of_mul_pos_right (hr ▸ positive) factor
  have low := Int.mul_nonneg (Int.le_of_lt factor) (Int.emod_nonneg (r.rest.eval σ) (Int.ne_of_gt divisor))
  have high := Int.mul_le_mul_of_nonneg_left (Int.add_one_le_of_lt (Int.emod_lt_of_pos (r.rest.eval σ) divisor))
    (Int.le_of_lt factor)
  rw [Int.mul_add] at high
  refine ⟨divisor, (Int.ediv_emod_unique positive).2 ⟨?_, by omega, by omega⟩⟩
  rw [hl, Int.emod_def]; grind

theorem eval_div {a b : Dim} (h : 0 < b.eval σ) : (Dim.div a b).eval σ = a.eval σ / b.eval σ :=
  Int.fdiv_eq_ediv_of_nonneg _ (Int.le_of_lt h)

theorem eval_mod {a b : Dim} (h : 0 < b.eval σ) : (Dim.mod a b).eval σ = a.eval σ % b.eval σ :=
  Int.fmod_eq_emod_of_nonneg _ (Int.le_of_lt h)

theorem innerQuotient_positive {t inner step} (h : innerQuotient t = some (inner, step)) : 0 < step.eval σ := by
  unfold innerQuotient at h
  split at h
  · split at h <;> cases h
    rename_i positive
    cases e : (read step).constant? <;> rw [e] at positive
    · cases positive
    · rwa [← eval_read, eval_of_constant e]
  · cases h

theorem eval_divide (fuel) {left right : Poly} (h : 0 < right.eval σ) :
    (divide fuel left right).eval σ = left.eval σ / right.eval σ := by
  induction fuel generalizing left right with
  | zero => exact (eval_atom _).trans (eval_div h)
  | succ fuel ih =>
    have ⟨positive, quotient, _⟩ := (reduce_splits left h).divMod h
    rw [divide, quotient, eval_add]
    congr 1
    split
    · next empty => rw [empty, eval_nil, Int.zero_ediv]
    split
    · exact ih positive
    split
    · next inner step _ found =>
      have ⟨_, _, found⟩ := List.exists_of_findSome?_eq_some found
      have step := innerQuotient_positive (σ := σ) found
      rw [ih (by rw [eval_mul, eval_read]; exact Int.mul_pos step positive)]
      simp only [eval_add, eval_mul, eval_sub, eval_read, eval_atom, eval_div step]
      rw [← Int.ediv_ediv_of_nonneg (Int.le_of_lt step), Int.add_mul_ediv_left _ _ (Int.ne_of_gt step)]
      exact congrArg (· / _) (by omega)
    · exact (eval_atom _).trans (eval_div positive)

theorem eval_remainder (steps) {left right : Poly} (h : 0 < right.eval σ) :
    (remainder steps left right).eval σ = left.eval σ % right.eval σ := by
  induction steps generalizing left right with
  | zero => exact (eval_atom _).trans (eval_mod h)
  | succ steps ih =>
    have ⟨positive, _, rest⟩ := (reduce_splits left h).divMod h
    rw [remainder, rest, eval_add, eval_mul, eval_const]
    congr 2
    split
    · next empty => rw [empty, eval_nil, Int.zero_emod]
    split
    · exact ih positive
    split
    · next inner outer found =>
      split
      · next exact =>
        have multiple := eval_longDivision (σ := σ) (reduce left right).divisor fuel (read outer)
        rw [exact, eval_nil, Int.add_zero, eval_read] at multiple
        rw [ih positive, eval_of_atom found, eval_read, Dim.eval, Int.fmod_def]
        generalize (inner.eval σ).fdiv _ = q
        rw [multiple, Int.mul_right_comm, Int.sub_mul_emod_self_right]
      · exact (eval_atom _).trans (eval_mod positive)
    · exact (eval_atom _).trans (eval_mod positive)

end Kina.NormalForm
