import Spec.Semantics

/-! The reduction relation as a function, and the arithmetic of integers in `specs/core.md`. -/

namespace Kina

def State.step (A : Arithmetic) (P : Program) : State → Option State
  | .run σ env term K =>
    match term with
    | .yield a => (a.value env).map (.give · K)
    | .bind _ statement rest => some (.run σ env statement (.block σ env rest :: K))
    | .tensor op a r =>
      ((a.value env).bind Value.tensors).bind fun xs => (op.meaning A σ (r.map (·.eval σ)) xs).map fun y =>
        if op.fails (r.map (·.eval σ)) xs then .failed else .give (.tensor y) K
    | .lambda _ _ body => some (.give (.closure σ env body) K)
    | .apply f a =>
      match f.value env with
      | some (.closure σ' env' body) => (a.value env).map fun v => .run σ' (.pair v env') body K
      | _ => none
    | .call name arguments a =>
      if ∀ d ∈ arguments, 0 ≤ d.eval σ then
        (P.lookup name).bind fun f => (a.value env).map fun v =>
          .run (f.sizes (evalArguments σ arguments)) (.pair v .unit) f.body K
      else none
    | .ifFact φ yes no => some (.run σ env (if φ.eval σ then yes else no) K)
    | .ifValue a yes no => ((a.value env).bind Value.truth).map fun b => .run σ env (if b then yes else no) K
    | .for index start stop _ a body =>
      if 0 ≤ start.eval σ then
        (a.value env).map (.give · (.for σ env index (start.eval σ).toNat (stop.eval σ) body :: K))
      else none
    | .while _ a test body => (a.value env).map (.give · (.while σ env test body :: K))
    | .find finder name a _ rest =>
      ((a.value env).bind finder.meaning).map fun found => .run (σ.set name found.1) (.pair found.2 env) rest K
    | .fail => some .failed
  | .give v (frame :: K) =>
    match frame with
    | .block σ env rest => some (.run σ (.pair v env) rest K)
    | .for σ env index k stop body =>
      some (if k < stop then .run (σ.set index k) (.pair v env) body (.for σ env index (k + 1) stop body :: K)
        else .give v K)
    | .while σ env test body => some (.run σ (.pair v env) test (.tested σ env test body v :: K))
    | .tested σ env test body carried =>
      v.truth.map fun b =>
        if b then .run σ (.pair carried env) body (.while σ env test body :: K) else .give carried K
  | .give _ [] | .failed => none

/-- The state after `limit` steps, or the last one if there are fewer. -/
def State.evaluate (A : Arithmetic) (P : Program) : (limit : Nat) → State → State
  | 0, s => s
  | limit + 1, s =>
    match s.step A P with
    | some next => next.evaluate A P limit
    | none => s

def DType.wrap (dtype : DType) (v : Int) : Int :=
  match dtype, dtype.range with
  | .bool, _ => if v = 0 then 0 else 1
  | _, some (least, count) => (v - least) % count + least
  | _, none => v

/-- `base ^ exponent` modulo `2 ^ 64`, by squaring over the exponent's lowest bits. -/
private def power (base : Int) (exponent : Nat) : (bits : Nat) → Int
  | 0 => 1
  | bits + 1 => (if exponent % 2 = 1 then base else 1) * power (base * base % 2 ^ 64) (exponent / 2) bits % 2 ^ 64

/-- The result before it is wrapped. A function of floats gives 0. -/
private def exact : Elementwise → List Int → Int
  | .add, [a, b] => a + b
  | .subtract, [a, b] => a - b
  | .multiply, [a, b] | .and, [a, b] => a * b
  | .floorDivide, [a, b] => a.fdiv b
  | .remainder, [a, b] => if b = 0 then 0 else a.fmod b
  | .power, [a, b] => if b ≥ 0 ∨ a.natAbs = 1 then power a b.natAbs 64 else 0
  | .maximum, [a, b] | .or, [a, b] => max a b
  | .minimum, [a, b] => min a b
  | .negate, [a] => -a
  | .abs, [a] => a.natAbs
  | .equal, [a, b] => (decide (a = b)).toInt
  | .notEqual, [a, b] => (decide (a ≠ b)).toInt
  | .less, [a, b] => (decide (a < b)).toInt
  | .lessEqual, [a, b] => (decide (a ≤ b)).toInt
  | .greater, [a, b] => (decide (a > b)).toInt
  | .greaterEqual, [a, b] => (decide (a ≥ b)).toInt
  | .not, [a] => 1 - a
  | .cast, [a] => a
  | _, _ => 0

def integers : Arithmetic where
  apply f dtype operands := dtype.wrap (exact f operands)
  fold kind dtype values :=
    let (least, count) := dtype.range.getD (0, 1)
    match kind with
    | .prod => values.foldl (fun a b => dtype.wrap (a * b)) 1
    | .max | .any => values.foldl max least
    | .min | .all => values.foldl min (least + count - 1)
    | _ => dtype.wrap values.sum
  less a b := a < b

end Kina
