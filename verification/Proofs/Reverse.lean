import Proofs.Sums

/-!
Reverse mode as a handler (E-Vjp of `specs/derivatives.md`) computes the derivative, over any commutative ring.
The derivative is defined without it, by running the program on dual numbers.
-/

namespace Kina.Reverse

open Indexed
open Lean.Grind (CommRing)

variable {R : Type} [CommRing R]

/-- A primitive function, with its derivative by each operand. One of one operand ignores the second. -/
structure Primitive (R : Type) where
  value : R → R → R
  byFirst : R → R → R
  bySecond : R → R → R

/-- Operands are names, so a value may be used any number of times, and twice in one operation. -/
inductive Operation (R : Type) where
  | constant (r : R)
  | add (a b : Nat)
  | subtract (a b : Nat)
  | negate (a : Nat)
  | multiply (a b : Nat)
  | call (f : Primitive R) (a b : Nat)

/-- A program performs operations. What follows one gets its result's name, and may branch on its value. -/
inductive Program (R : Type) where
  | result (y : Nat)
  | perform (op : Operation R) (resume : Nat → R → Program R)

def Operation.Scoped (next : Nat) : Operation R → Prop
  | .constant _ => True
  | .negate a => a < next
  | .add a b | .subtract a b | .multiply a b | .call _ a b => a < next ∧ b < next

/-- The program uses only the names below `next`, and those that it is given. -/
def Program.Scoped (next : Nat) : Program R → Prop
  | .result y => y < next
  | .perform op resume => op.Scoped next ∧ ∀ r, (resume next r).Scoped (next + 1)

/-! ## The derivative -/

/-- `value + slope * ε`, where `ε * ε = 0`. -/
structure Dual (R : Type) where
  value : R
  slope : R

def Operation.dual (x : Nat → Dual R) : Operation R → Dual R
  | .constant r => ⟨r, 0⟩
  | .add a b => ⟨(x a).value + (x b).value, (x a).slope + (x b).slope⟩
  | .subtract a b => ⟨(x a).value - (x b).value, (x a).slope - (x b).slope⟩
  | .negate a => ⟨-(x a).value, -(x a).slope⟩
  | .multiply a b => ⟨(x a).value * (x b).value, (x a).value * (x b).slope + (x a).slope * (x b).value⟩
  | .call f a b =>
    ⟨f.value (x a).value (x b).value,
      f.byFirst (x a).value (x b).value * (x a).slope + f.bySecond (x a).value (x b).value * (x b).slope⟩

def Program.dual (next : Nat) (x : Nat → Dual R) : Program R → Dual R
  | .result y => x y
  | .perform op resume => (resume next (op.dual x).value).dual (next + 1) (put x next (op.dual x))

/-! ## The handler -/

def Operation.value (x : Nat → R) : Operation R → R
  | .constant r => r
  | .add a b => x a + x b
  | .subtract a b => x a - x b
  | .negate a => -x a
  | .multiply a b => x a * x b
  | .call f a b => f.value (x a) (x b)

/-- `cotangent[a] += t`. -/
def accumulate (a : Nat) (t : R) (cotangent : Nat → R) : Nat → R := put cotangent a (cotangent a + t)

/-- Adds what the result's cotangent `t` gives each operand. -/
def Operation.pullback (x : Nat → R) (t : R) (cotangent : Nat → R) : Operation R → Nat → R
  | .constant _ => cotangent
  | .add a b => cotangent |> accumulate a t |> accumulate b t
  | .subtract a b => cotangent |> accumulate a t |> accumulate b (-t)
  | .negate a => cotangent |> accumulate a (-t)
  | .multiply a b => cotangent |> accumulate a (t * x b) |> accumulate b (t * x a)
  | .call f a b => cotangent |> accumulate a (t * f.byFirst (x a) (x b)) |> accumulate b (t * f.bySecond (x a) (x b))

/-- The result, and the pullback: a closure from `dy` to the cotangents, made of the work after each `resume`. -/
def reverse (next : Nat) (x : Nat → R) : Program R → R × (R → Nat → R)
  | .result y => (x y, fun dy => accumulate y dy fun _ => 0)
  | .perform op resume =>
    let r := op.value x
    let rest := reverse (next + 1) (put x next r) (resume next r)
    (rest.1, fun dy =>
      let cotangent := rest.2 dy
      op.pullback x (cotangent next) cotangent)

theorem sum_accumulate {next a} (h : a < next) (t : R) (cotangent dx : Nat → R) :
    sum next (fun u => accumulate a t cotangent u * dx u) = sum next (fun u => cotangent u * dx u) + t * dx a := by
  have single : sum next (fun u => if u = a then t * dx a else 0) = t * dx a :=
    (sum_single h fun _ _ ne => if_neg ne).trans (if_pos rfl)
  rw [← single, ← sum_add]
  exact sum_congr fun u _ => by simp only [accumulate, put]; grind

theorem pullback_adjoint {next} {op : Operation R} (h : op.Scoped next) (x : Nat → Dual R) (t cotangent) :
    sum next (fun u => op.pullback (fun u => (x u).value) t cotangent u * (x u).slope)
      = sum next (fun u => cotangent u * (x u).slope) + t * (op.dual x).slope := by
  cases op <;> simp only [Operation.Scoped] at h <;>
    simp only [Operation.pullback, Operation.dual, sum_accumulate, h] <;> grind

/--
**Reverse mode computes the derivative.** The handler gives the program's result, and its pullback is the adjoint
of the derivative: `⟨pullback dy, dx⟩ = dy * Df(x)(dx)` for every direction `dx`.
-/
theorem reverse_correct {next} {p : Program R} (h : p.Scoped next) (x : Nat → Dual R) (dy : R) :
    (reverse next (fun u => (x u).value) p).1 = (p.dual next x).value ∧
      sum next (fun u => (reverse next (fun u => (x u).value) p).2 dy u * (x u).slope)
        = dy * (p.dual next x).slope := by
  induction p generalizing next x with
  | result y =>
    refine ⟨rfl, (sum_accumulate h ..).trans ?_⟩
    rw [sum_mul, Program.dual]; grind
  | perform op resume ih =>
    have value : op.value (fun u => (x u).value) = (op.dual x).value := by cases op <;> rfl
    have values : put (fun u => (x u).value) next (op.dual x).value = fun u => (put x next (op.dual x) u).value :=
      funext fun u => (apply_ite Dual.value ..).symm
    have ih := ih next (op.dual x).value (h.2 _) (put x next (op.dual x))
    simp only [reverse, Program.dual, value, values]
    refine ⟨ih.1, ?_⟩
    rw [pullback_adjoint h.1, ← ih.2, sum, put_same]
    exact congrArg (· + _) (sum_congr fun u hu => by rw [put_other _ _ (Nat.ne_of_lt hu)])

/-- `grad`: with `dy = 1`, the cotangent of input `k` is the partial derivative by it. -/
theorem gradient_correct {inputs k} {p : Program R} (h : p.Scoped inputs) (hk : k < inputs) (x : Nat → R) :
    (reverse inputs x p).2 1 k = (p.dual inputs fun u => ⟨x u, if u = k then 1 else 0⟩).slope := by
  have adjoint := (reverse_correct h (fun u => ⟨x u, if u = k then 1 else 0⟩) 1).2
  rw [sum_single hk fun u _ ne => by grind] at adjoint
  grind

/-- `let s = x * y; if s > 0 { cube(s) * s + x } else { -s }`, which uses `s` and `x` twice. -/
def shared : Program Int :=
  .perform (.multiply 0 1) fun s value =>
    if value > 0 then
      .perform (.call ⟨fun a _ => a ^ 3, fun a _ => 3 * a ^ 2, fun _ _ => 0⟩ s s) fun c _ =>
        .perform (.multiply c s) fun q _ => .perform (.add q 0) fun y _ => .result y
    else .perform (.negate s) fun y _ => .result y

example : shared.Scoped 2 :=
  ⟨⟨by decide, by decide⟩, fun r => by dsimp only; split <;> simp [Program.Scoped, Operation.Scoped]⟩

/-- At `(2, 3)`, the gradient of `(x * y) ^ 4 + x` is `(4 * 6 ^ 3 * 3 + 1, 4 * 6 ^ 3 * 2)`. -/
example : [0, 1].map ((reverse 2 (fun u => if u = 0 then 2 else 3) shared).2 1) = [2593, 1728] := by decide

end Kina.Reverse
