import Proofs.NormalForm.Division

/-! The normal form preserves value, and so do the rewrites by which `kina_smt/knowledge.py` uses facts. -/

namespace Kina.NormalForm

variable {σ : Sizes}

/-- **The normal form preserves value**, at all sizes at which the dimension meets W-Dim. -/
theorem normalise_value {d : Dim} (h : Divisors σ d) : (normalise d).eval σ = d.eval σ := by
  induction d with
  | lit c => exact eval_const c
  | var name => exact eval_atom _
  | add a b ha hb => rw [normalise, eval_add, ha h.1, hb h.2]; rfl
  | sub a b ha hb => rw [normalise, eval_sub, ha h.1, hb h.2]; rfl
  | mul a b ha hb => rw [normalise, eval_mul, ha h.1, hb h.2]; rfl
  | min a b ha hb | max a b ha hb => rw [normalise, eval_extremum, ha h.1, hb h.2]; rfl
  | div a b ha hb => rw [normalise, eval_divide _ (hb h.2.1 ▸ h.2.2), ha h.1, hb h.2.1, eval_div h.2.2]
  | mod a b ha hb => rw [normalise, eval_remainder _ (hb h.2.1 ▸ h.2.2), ha h.1, hb h.2.1, eval_mod h.2.2]

/-- Why `==` on `kina_smt.Dim` may stand for a proof. -/
theorem same_form {a b : Dim} (ha : Divisors σ a) (hb : Divisors σ b) (h : normalise a = normalise b) :
    a.eval σ = b.eval σ := by
  rw [← normalise_value ha, h, normalise_value hb]

/-- `(N * H + H) // H` is `1 + N`. -/
example (h : 0 < σ "H") :
    (Dim.div (.add (.mul (.var "N") (.var "H")) (.var "H")) (.var "H")).eval σ = (Dim.add (.lit 1) (.var "N")).eval σ :=
  same_form (by simpa [Divisors, Dim.eval] using h) ⟨trivial, trivial⟩ (by decide +kernel)

/-- The hypothesis is needed: `H // H` is `1`, but its value at `H = 0` is `0`. -/
example : (normalise (.div (.var "H") (.var "H"))).eval (fun _ => 0)
    ≠ (Dim.div (.var "H") (.var "H")).eval fun _ => 0 := by
  decide +kernel

/-! ## Under facts. These hold for a divisor of 0 too, unless they say otherwise. -/

/-- `Knowledge._normal_atom` writes every remainder with a quotient. -/
theorem remainder_as_quotient (a b : Dim) : (Dim.mod a b).eval σ = (Dim.sub a (.mul b (.div a b))).eval σ :=
  Int.fmod_def ..

/-- `Knowledge._quotient`: a candidate `q` is the quotient once what it leaves is shown to lie in `0 .. b`. -/
theorem settled_quotient {a b q : Dim} (low : 0 ≤ (Dim.sub a (.mul q b)).eval σ)
    (high : (Dim.sub a (.mul q b)).eval σ < b.eval σ) : (Dim.div a b).eval σ = q.eval σ := by
  have positive := Int.lt_of_le_of_lt low high
  rw [eval_div positive]
  exact ((Int.ediv_emod_unique positive).2 ⟨by simp only [Dim.eval]; grind, low, high⟩).1

example := settled_quotient (σ := fun _ => 2) (a := .lit 7) (b := .var "H") (q := .lit 3) (by decide) (by decide)

def rewrite (name : String) (value : Dim) : Dim → Dim
  | .lit c => .lit c
  | .var other => if other = name then value else .var other
  | .add a b => .add (rewrite name value a) (rewrite name value b)
  | .sub a b => .sub (rewrite name value a) (rewrite name value b)
  | .mul a b => .mul (rewrite name value a) (rewrite name value b)
  | .div a b => .div (rewrite name value a) (rewrite name value b)
  | .mod a b => .mod (rewrite name value a) (rewrite name value b)
  | .min a b => .min (rewrite name value a) (rewrite name value b)
  | .max a b => .max (rewrite name value a) (rewrite name value b)

def mentions (name : String) : Dim → Bool
  | .lit _ => false
  | .var other => other = name
  | .add a b | .sub a b | .mul a b | .div a b | .mod a b | .min a b | .max a b => mentions name a || mentions name b

/-- The sizes, with a value for one more variable. -/
def extend (σ : Sizes) (q : String) (value : Nat) : Sizes := fun name => if name = q then value else σ name

theorem eval_extend {q value d} (fresh : mentions q d = false) : d.eval (extend σ q value) = d.eval σ := by
  induction d <;> simp_all only [mentions, Dim.eval, extend, Bool.or_eq_false_iff, decide_eq_false_iff_not, if_false]

/-- `Knowledge._add_rule`: an equation that gives a variable outright may be substituted. -/
theorem eval_rewrite {name value} (h : Dim.eval σ value = σ name) (d) : (rewrite name value d).eval σ = d.eval σ := by
  induction d <;> simp only [rewrite, Dim.eval, *]
  split <;> simp only [Dim.eval, *]

/--
`D % H == 0` becomes `D = H * q`: there is a natural value for the new variable at which substituting, and then
normalising, preserves the value of every dimension.
-/
theorem divisibility_value {D q : String} {H : Dim} (natural : 0 ≤ H.eval σ) (even : (Dim.mod (.var D) H).eval σ = 0)
    (fresh : mentions q (.mod (.var D) H) = false) :
    ∃ value, ∀ d, mentions q d = false → Divisors (extend σ q value) (rewrite D (.mul H (.var q)) d) →
      (normalise (rewrite D (.mul H (.var q)) d)).eval (extend σ q value) = d.eval σ := by
  refine ⟨((σ D : Int).fdiv (H.eval σ)).toNat, fun d unmentioned divisors => ?_⟩
  rw [mentions, Bool.or_eq_false_iff] at fresh
  rw [normalise_value divisors, eval_rewrite, eval_extend unmentioned]
  rw [remainder_as_quotient] at even
  simp only [Dim.eval, eval_extend fresh.2, extend, if_true, if_neg (of_decide_eq_false fresh.1),
    Int.toNat_of_nonneg (Int.fdiv_nonneg (Int.natCast_nonneg _) natural)] at even ⊢
  omega

example := divisibility_value (σ := fun name => if name = "D" then 12 else 4) (D := "D") (q := "q") (H := .var "H")
  (by decide) (by decide) (by decide)

/-- After which `H * (D // H) - D` is plainly 0. -/
example : normalise (rewrite "D" (.mul (.var "H") (.var "q"))
    (.sub (.mul (.var "H") (.div (.var "D") (.var "H"))) (.var "D"))) = [] := by decide +kernel

end Kina.NormalForm
