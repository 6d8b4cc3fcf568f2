import Spec.Operations
import Spec.Subtyping

/-! Programs and their typing relation. The values in scope form a tuple, the latest first. -/

namespace Kina

/-- An operand: a variable, or a `Build` or `Part` of operands. -/
inductive Atom where
  | var (age : Nat)
  | unit
  | pair (first rest : Atom)
  | part (whole : Atom) (position : Nat)

/-- The operations that find a dimension in a tensor at run time. -/
inductive Finder where
  | positions | measure

/-- A block or a statement. `Require` is an `If` whose second block is `fail`. -/
inductive Term where
  | yield (result : Atom)
  | bind (type : Ty Dim) (statement rest : Term)
  | tensor (op : Op) (operands : Atom) (result : TensorType Dim)
  | find (finder : Finder) (name : String) (operand : Atom) (promises : List Fact) (rest : Term)
  | lambda (parameters result : Ty Dim) (body : Term)
  | apply (function operands : Atom)
  | call (name : String) (arguments : List Dim) (operands : Atom)
  | ifFact (fact : Fact) (yes no : Term)
  | ifValue (test : Atom) (yes no : Term)
  | for (index : String) (start stop : Dim) (carried : Ty Dim) (operands : Atom) (body : Term)
  | while (carried : Ty Dim) (operands : Atom) (test body : Term)
  | fail

structure Function where
  generics : List String
  facts : List Fact
  parameters : Ty Dim
  results : Ty Dim
  body : Term

abbrev Program := List (String × Function)

def Function.sizes (f : Function) (arguments : List Nat) : Sizes :=
  fun name => arguments.getD (f.generics.idxOf name) 0

def Function.substitution (f : Function) (arguments : List Dim) : String → Dim :=
  fun name => dimAt arguments (f.generics.idxOf name)

def evalArguments (σ : Sizes) (arguments : List Dim) : List Nat := arguments.map fun d => (d.eval σ).toNat

/-- The generic arguments for which each function is checked. The compiler checks for `Instances.all`. -/
abbrev Instances := String → List Nat → Prop

def Instances.all : Instances := fun _ _ => True

/-- T-Build and T-Part. -/
def Atom.type (Δ : Ty Dim) : Atom → Option (Ty Dim)
  | .var age => Δ.part age
  | .unit => some .unit
  | .pair first rest => (first.type Δ).bind fun τ => (rest.type Δ).map (.pair τ)
  | .part whole position => (whole.type Δ).bind (·.part position)

def Supplies (Γ : Context) (Δ : Ty Dim) (a : Atom) (τ : Ty Dim) : Prop := ∃ ρ, a.type Δ = some ρ ∧ Γ.Sub ρ τ

def callable (f : Function) (arguments : List Dim) : Premise :=
  need (arguments.length = f.generics.length) ⋀ each arguments natural ⋀
    each f.facts fun φ => prove (φ.substitute (f.substitution arguments))

/-- Binding the name does not change these types. -/
def fresh (name : String) (types : Ty Dim) : Premise := need (∀ d ∈ types.dims, d.mentions name = false)

def countable (index : String) (start stop : Dim) (types : Ty Dim) : Premise :=
  fresh index types ⋀ natural start ⋀ W_Dim stop

/-- T-Positions and T-Measure: what the new dimension is less than, if anything, and the type of the result. -/
def Finder.gives (name : String) : Finder → Ty Dim → Option (Option Dim × Ty Dim)
  | .positions, .tensor ⟨.plain .bool, [n]⟩ => some (some (.add n (.lit 1)), .tensor ⟨.index n, [.var name]⟩)
  | .measure, .tensor ⟨.index n, []⟩ => some (some n, .unit)
  | .measure, .tensor ⟨.plain .i64, []⟩ => some (none, .unit)
  | _, _ => none

/-- `Γ` with a new variable, which is less than the bound if there is one. -/
def Context.bind (Γ : Context) (name : String) (bound : Option Dim) : Context := fun inner =>
  ∃ (σ : Sizes) (k : Nat), Γ σ ∧ (∀ n ∈ bound, k < n.eval σ) ∧ inner = σ.set name k

def keeps (promises : List Fact) : Premise := each promises fun φ => W_Fact φ ⋀ prove φ

/-- `Typed P Φ Γ Δ t τ`: for the sizes in `Γ`, with values of the types `Δ` in scope, `t` gives a `τ`. -/
inductive Typed (P : Program) (Φ : Instances) : Context → Ty Dim → Term → Ty Dim → Prop where
  | T_Yield {Γ Δ a τ} : Supplies Γ Δ a τ → Typed P Φ Γ Δ (.yield a) τ
  | T_Block {Γ : Context} {Δ ρ statement rest τ} : Γ.Grants (W_Type ρ) → Typed P Φ Γ Δ statement ρ →
      Typed P Φ Γ (.pair ρ Δ) rest τ → Typed P Φ Γ Δ (.bind ρ statement rest) τ
  | T_Tensor {Γ : Context} {Δ} {op : Op} {a : Atom} {xs r τ} : (a.type Δ).bind Ty.tensors = some xs →
      Γ.Grants (W_Type (.tensor r) ⋀ op.rule r xs) → Γ.Sub (.tensor r) τ → Typed P Φ Γ Δ (.tensor op a r) τ
  | T_Find {Γ : Context} {Δ name promises rest π bound ρ τ} {finder : Finder} {a : Atom} : a.type Δ = some π →
      finder.gives name π = some (bound, ρ) → Γ.Grants (fresh name (.pair π (.pair τ Δ))) →
      (Γ.bind name bound).Grants (keeps promises) → Typed P Φ (Γ.bind name bound) (.pair ρ Δ) rest τ →
      Typed P Φ Γ Δ (.find finder name a promises rest) τ
  | T_Lambda {Γ : Context} {Δ π ρ body τ} : Typed P Φ Γ (.pair π Δ) body ρ → Γ.Sub (.fn π ρ) τ →
      Typed P Φ Γ Δ (.lambda π ρ body) τ
  | T_Apply {Γ : Context} {Δ} {f : Atom} {a π ρ τ} : f.type Δ = some (.fn π ρ) → Supplies Γ Δ a π → Γ.Sub ρ τ →
      Typed P Φ Γ Δ (.apply f a) τ
  | T_Call {Γ : Context} {Δ name arguments a τ} {f : Function} : P.lookup name = some f →
      Γ.Grants (callable f arguments) → (∀ σ, Γ σ → Φ name (evalArguments σ arguments)) →
      Supplies Γ Δ a (f.parameters.map (·.substitute (f.substitution arguments))) →
      Γ.Sub (f.results.map (·.substitute (f.substitution arguments))) τ →
      Typed P Φ Γ Δ (.call name arguments a) τ
  | T_If {Γ : Context} {Δ φ yes no τ} : Γ.Grants (W_Fact φ) → Typed P Φ (Γ.given φ) Δ yes τ →
      Typed P Φ (Γ.given (.not φ)) Δ no τ → Typed P Φ Γ Δ (.ifFact φ yes no) τ
  | T_IfValue {Γ Δ a yes no τ} : Supplies Γ Δ a .bool → Typed P Φ Γ Δ yes τ → Typed P Φ Γ Δ no τ →
      Typed P Φ Γ Δ (.ifValue a yes no) τ
  | T_For {Γ : Context} {Δ index start stop ρ a body τ} : Γ.Grants (countable index start stop (.pair ρ Δ)) →
      Supplies Γ Δ a ρ → Typed P Φ (Γ.loop index start stop) (.pair ρ Δ) body ρ → Γ.Sub ρ τ →
      Typed P Φ Γ Δ (.for index start stop ρ a body) τ
  | T_While {Γ : Context} {Δ ρ a test body τ} : Supplies Γ Δ a ρ → Typed P Φ Γ (.pair ρ Δ) test .bool →
      Typed P Φ Γ (.pair ρ Δ) body ρ → Γ.Sub ρ τ → Typed P Φ Γ Δ (.while ρ a test body) τ
  | T_Require {Γ Δ τ} : Typed P Φ Γ Δ .fail τ

/-- The sizes that a function's body can meet: those of its instances that meet its `where` facts. -/
def Function.context (f : Function) (instances : List Nat → Prop) : Context :=
  fun σ => (∃ arguments, instances arguments ∧ σ = f.sizes arguments) ∧ Meets σ f.facts

def T_Function (P : Program) (Φ : Instances) (name : String) (f : Function) : Prop :=
  (f.context (Φ name)).Grants (W_Type (.fn f.parameters f.results) ⋀ each f.facts W_Fact) ∧
    Typed P Φ (f.context (Φ name)) (.pair f.parameters .unit) f.body f.results

def WellTyped (P : Program) (Φ : Instances) : Prop := ∀ name f, (name, f) ∈ P → T_Function P Φ name f

end Kina
