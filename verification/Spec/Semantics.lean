import Spec.Meaning
import Spec.Typing

/-! The reduction relation: small steps of a machine with an environment and a stack. -/

namespace Kina

inductive Value where
  | tensor (x : Tensor)
  | unit
  | pair (first rest : Value)
  | closure (σ : Sizes) (env : Value) (body : Term)

def Value.part : Value → Nat → Option Value
  | .pair first _, 0 => some first
  | .pair _ rest, k + 1 => rest.part k
  | _, _ => none

def Value.tensors : Value → Option (List Tensor)
  | .unit => some []
  | .pair (.tensor x) rest => rest.tensors.map (x :: ·)
  | _ => none

/-- Only a scalar is true or false. -/
def Value.truth : Value → Option Bool
  | .tensor ⟨[], data⟩ => data[0]?.map (· != 0)
  | _ => none

/-- E-Build and E-Part. -/
def Atom.value (env : Value) : Atom → Option Value
  | .var age => env.part age
  | .unit => some .unit
  | .pair first rest => (first.value env).bind fun v => (rest.value env).map (.pair v)
  | .part whole position => (whole.value env).bind (·.part position)

/-- E-Positions and E-Measure: the dimension that is found, and the result. -/
def Finder.meaning : Finder → Value → Option (Nat × Value)
  | .positions, .tensor ⟨[_], data⟩ =>
    let found := (List.range data.size).filter (data.getD · 0 != 0)
    some (found.length, .tensor ⟨[found.length], (found.map Int.ofNat).toArray⟩)
  | .measure, .tensor ⟨[], data⟩ => data[0]?.map (·.toNat, .unit)
  | _, _ => none

/-- What waits for a value. -/
inductive Frame where
  | block (σ : Sizes) (env : Value) (rest : Term)
  | for (σ : Sizes) (env : Value) (index : String) (next : Nat) (stop : Int) (body : Term)
  | while (σ : Sizes) (env : Value) (test body : Term)
  | tested (σ : Sizes) (env : Value) (test body : Term) (carried : Value)

inductive State where
  | run (σ : Sizes) (env : Value) (term : Term) (stack : List Frame)
  | give (value : Value) (stack : List Frame)
  | failed

inductive Step (A : Arithmetic) (P : Program) : State → State → Prop where
  | E_Yield {σ env K v} {a : Atom} : a.value env = some v → Step A P (.run σ env (.yield a) K) (.give v K)
  | E_Block {σ env K ρ statement rest} :
      Step A P (.run σ env (.bind ρ statement rest) K) (.run σ env statement (.block σ env rest :: K))
  | E_BlockNext {σ env K v rest} : Step A P (.give v (.block σ env rest :: K)) (.run σ (.pair v env) rest K)
  | E_Tensor {σ env K xs y} {op : Op} {a : Atom} {r : TensorType Dim} : (a.value env).bind Value.tensors = some xs →
      op.meaning A σ (r.map (·.eval σ)) xs = some y →
      Step A P (.run σ env (.tensor op a r) K) (if op.fails (r.map (·.eval σ)) xs then .failed else .give (.tensor y) K)
  | E_Find {σ env K name promises rest found} {finder : Finder} {a : Atom} :
      (a.value env).bind finder.meaning = some found →
      Step A P (.run σ env (.find finder name a promises rest) K) (.run (σ.set name found.1) (.pair found.2 env) rest K)
  | E_Lambda {σ env K π ρ body} : Step A P (.run σ env (.lambda π ρ body) K) (.give (.closure σ env body) K)
  | E_Apply {σ env K σ' env' body v} {f a : Atom} : f.value env = some (.closure σ' env' body) →
      a.value env = some v → Step A P (.run σ env (.apply f a) K) (.run σ' (.pair v env') body K)
  | E_Call {σ env K name v} {arguments : List Dim} {a : Atom} {f : Function} : P.lookup name = some f →
      a.value env = some v → (∀ d ∈ arguments, 0 ≤ d.eval σ) →
      Step A P (.run σ env (.call name arguments a) K)
        (.run (f.sizes (evalArguments σ arguments)) (.pair v .unit) f.body K)
  | E_If {σ env K φ yes no} : Step A P (.run σ env (.ifFact φ yes no) K) (.run σ env (if φ.eval σ then yes else no) K)
  | E_IfValue {σ env K yes no b} {a : Atom} : (a.value env).bind Value.truth = some b →
      Step A P (.run σ env (.ifValue a yes no) K) (.run σ env (if b then yes else no) K)
  | E_For {σ env K index stop ρ body v} {start : Dim} {a : Atom} : a.value env = some v → 0 ≤ start.eval σ →
      Step A P (.run σ env (.for index start stop ρ a body) K)
        (.give v (.for σ env index (start.eval σ).toNat (stop.eval σ) body :: K))
  | E_ForNext {σ env K index k stop body v} :
      Step A P (.give v (.for σ env index k stop body :: K))
        (if k < stop then .run (σ.set index k) (.pair v env) body (.for σ env index (k + 1) stop body :: K)
          else .give v K)
  | E_While {σ env K ρ test body v} {a : Atom} : a.value env = some v →
      Step A P (.run σ env (.while ρ a test body) K) (.give v (.while σ env test body :: K))
  | E_WhileTest {σ env K test body v} :
      Step A P (.give v (.while σ env test body :: K)) (.run σ (.pair v env) test (.tested σ env test body v :: K))
  | E_WhileNext {σ env K test body v b} {w : Value} : w.truth = some b →
      Step A P (.give w (.tested σ env test body v :: K))
        (if b then .run σ (.pair v env) body (.while σ env test body :: K) else .give v K)
  | E_Require {σ env K} : Step A P (.run σ env .fail K) .failed

inductive Steps (A : Arithmetic) (P : Program) : State → State → Prop where
  | refl {s} : Steps A P s s
  | step {s s' s''} : Step A P s s' → Steps A P s' s'' → Steps A P s s''

/-- A result, or one of the declared failures: a false `Require`, or an `AsIndex` out of range. -/
def State.isFinal : State → Bool
  | .give _ [] | .failed => true
  | _ => false

def Stuck (A : Arithmetic) (P : Program) (s : State) : Prop := s.isFinal = false ∧ ∀ s', ¬Step A P s s'

def Function.start (f : Function) (arguments : List Nat) (operands : Value) : State :=
  .run (f.sizes arguments) (.pair operands .unit) f.body []

end Kina
