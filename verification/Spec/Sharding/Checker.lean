import Spec.Sharding.Programs

/-!
The plan checker. It is told, for each per-device value, which original value it is a shard of and in what
layout. It trusts none of that, and checks each statement against the claims about its operands. Sizes stay
symbolic: it accepts a plan by giving the equations between dimensions under which the plan is right.
-/

namespace Kina.Sharding

open Indexed

structure Claim where
  origin : Nat
  layout : Layout

structure Plan where
  /-- The size of each mesh axis. -/
  mesh : List Dim
  original : Program Operation
  device : Program DeviceOperation
  parameters : List Layout
  results : List Layout
  /-- One for each statement of `device`. -/
  claims : Array Claim

inductive Need where
  /-- If this is false, the plan is wrong. -/
  | rule (ok : Bool) (otherwise : String)
  /-- If this is false, nothing is proved either way. -/
  | covered (ok : Bool) (otherwise : String)
  | same (a b : Dim)

def dimAt (s : List Dim) (k : Nat) : Dim := s.getD k (.lit 1)

def wholeDim (mesh : List Dim) : List Nat → Dim → Dim
  | [], n => n
  | a :: slower, n => wholeDim mesh slower (.mul (dimAt mesh a) n)

def countDim : List Dim → Dim
  | [] => .lit 1
  | n :: s => .mul n (countDim s)

def sameDims : List Dim → List Dim → List Need
  | [], [] => []
  | a :: s, b :: s' => .same a b :: sameDims s s'
  | _, _ => [.rule false "the ranks differ"]

def sameCut (c c' : Cut Dim) : List Need :=
  [.rule (c.over = c'.over) "an axis is split over other mesh axes", .same c.block c'.block]

def sameCuts (X Y : Layout) : List Need :=
  (List.range (max X.cuts.length Y.cuts.length)).flatMap fun k => sameCut (X.cut k) (Y.cut k)

def samePending (P Q : List Nat) : Need := .rule (P.isPerm Q) "a partial sum is over other mesh axes"

def Layout.set (X : Layout) (k : Nat) (c : Cut Dim) : Layout := { X with cuts := X.cuts.set k c }

def Layout.hasAxis (X : Layout) (k : Nat) : Need := .rule (k < X.cuts.length) "there is no such axis"

def Layout.free (X : Layout) (axes : List Nat) : Need :=
  .rule (axes.all fun a => X.cuts.all (a ∉ ·.over)) "a mesh axis is used twice"

def Layout.unsplit (X : Layout) (k : Nat) : Need := .rule ((X.cut k).over = []) "this needs an axis whole"

/-- The layout cuts a tensor of shape `s` into blocks of shape `b`. -/
def Layout.fits (mesh : List Dim) (X : Layout) (s b : List Dim) : List Need :=
  sameDims s (X.cuts.map fun c => wholeDim mesh c.over c.block) ++ sameDims b (X.cuts.map (·.block))

/-- `Y` is a layout of `broadcast a x`, where `x` lies as `X`. -/
def viewNeeds (a : List (Option Nat)) (X Y : Layout) : List Need :=
  samePending X.pending Y.pending ::
    (List.range (max a.length X.cuts.length)).flatMap fun k =>
      sameCut (X.cut k) ((a.getD k none).elim ⟨[], .lit 1⟩ Y.cut)

/-- The layout after reducing along the axes: what split them is now pending. -/
def reduced (X : Layout) : List Nat → Layout
  | [] => X
  | k :: axes =>
    let Y := reduced X axes
    ⟨Y.cuts.set k ⟨[], .lit 1⟩, (Y.cut k).over ++ Y.pending⟩

/-- The original reduces over the extents `n`, and each device over `b`. -/
def reduceNeeds (mesh : List Dim) (n b : Nat → Dim) (X : Layout) : List Nat → List Need
  | [] => []
  | k :: axes =>
    let Y := reduced X axes
    let c := Y.cut k
    Y.hasAxis k :: .same (n k) (wholeDim mesh c.over c.block) :: .same (b k) c.block ::
      .rule c.over.Nodup "a mesh axis is used twice" :: (Y.set k ⟨[], .lit 1⟩).free c.over ::
      reduceNeeds mesh n b X axes

def productNeeds (Z : Layout) (P Q : List Nat) : List Need :=
  [.rule (P ++ Q).Nodup "both factors are partial sums over one mesh axis",
    .covered (P = [] ∨ Q = []) "a product of two partial sums", Z.free (P ++ Q)]

/-- `Y` is a layout of `f` of the operands, all of which are cut like it. -/
def linearNeeds (Y : Layout) : Elementwise → List (List Nat) → List Need
  | .convert _, [P] => [samePending P Y.pending]
  | .add, [P, Q] => [samePending P Y.pending, samePending Q Y.pending]
  | .subtract, [P, Q] => [samePending P Y.pending, samePending Q Y.pending, Y.free Y.pending]
  | .negate, [P] => [samePending P Y.pending, Y.free Y.pending]
  | .multiply, [P, Q] => samePending (P ++ Q) Y.pending :: productNeeds Y P Q
  | .divide, [P, []] => [samePending P Y.pending, Y.free Y.pending]
  | .select, [[], P, Q] => [samePending P Y.pending, samePending Q Y.pending, Y.free Y.pending]
  | _, _ => [.rule false "a partial sum meets a function that is not linear in it"]

/-- Each mesh axis, the slowest first, with the number of a device's elements that vary faster than it. -/
def digits : List (Cut Dim) → List (Nat × Dim)
  | [] => []
  | c :: cuts => c.over.reverse.map (·, countDim ((c :: cuts).map (·.block))) ++ digits cuts

/-- The layout of a contraction's labels. -/
def labelCuts (l l' : List Nat) (X Y : Layout) : List (Cut Dim) :=
  (List.range ((l ++ l').foldr max 0 + 1)).map fun label =>
    if label ∈ l then X.cut (l.idxOf label) else Y.cut (l'.idxOf label)

def Operation.operands : Operation → List Nat
  | .parameter _ | .source _ => []
  | .map _ operands | .concat _ operands => operands
  | .gather a x => x :: a.filterMap Sum.getRight?
  | .sum _ _ x | .reduce _ _ _ x | .transpose _ x | .broadcast _ x | .reshape x | .slice _ _ x => [x]
  | .contract _ _ _ x y => [x, y]

def Operation.rename (r : Nat → Nat) : Operation → Operation
  | .parameter place => .parameter place
  | .source text => .source text
  | .map f operands => .map f (operands.map r)
  | .sum axes keepdims x => .sum axes keepdims (r x)
  | .reduce kind axes keepdims x => .reduce kind axes keepdims (r x)
  | .contract l l' o x y => .contract l l' o (r x) (r y)
  | .transpose p x => .transpose p (r x)
  | .broadcast a x => .broadcast a (r x)
  | .reshape x => .reshape (r x)
  | .slice b t x => .slice b t (r x)
  | .concat k operands => .concat k (operands.map r)
  | .gather a x => .gather (a.map (Sum.map id r)) (r x)

def Step.layout (mesh : List Dim) (X : Layout) : Step → Layout
  | .allReduce a => { X with pending := X.pending.erase a }
  | .allGather k a => X.set k ⟨(X.cut k).over.tail, .mul (dimAt mesh a) (X.cut k).block⟩
  | .slice k a => X.set k ⟨a :: (X.cut k).over, .div (X.cut k).block (dimAt mesh a)⟩
  | .mask a => { X with pending := a :: X.pending }

def Step.needs (mesh : List Dim) (X : Layout) (step : Step) : List Need :=
  let fresh (a : Nat) := Need.rule (a ∉ X.pending) "a mesh axis is used twice"
  match step with
  | .allReduce a => [.rule (a ∈ X.pending) "this reduces over a mesh axis that holds no partial sum"]
  | .allGather k a =>
    [X.hasAxis k, .rule ((X.cut k).over.head? = some a) "this gathers over another mesh axis than the split's",
      (step.layout mesh X).free [a], fresh a]
  | .slice k a =>
    [X.hasAxis k, .same (X.cut k).block (.mul (dimAt mesh a) (.div (X.cut k).block (dimAt mesh a))), fresh a]
  | .mask a => [X.free [a], fresh a]

/-- The steps take `X` to `Y`. -/
def moveNeeds (mesh : List Dim) (X Y : Layout) : List Step → List Need
  | [] => samePending X.pending Y.pending :: sameCuts X Y
  | step :: steps => step.needs mesh X ++ moveNeeds mesh (step.layout mesh X) Y steps

namespace Plan

variable (plan : Plan)

def origin (v : Nat) : Nat := (plan.claims.getD v ⟨0, [], []⟩).origin

def layout (v : Nat) : Layout := (plan.claims.getD v ⟨0, [], []⟩).layout

/-- The shape of the original of a per-device value. -/
def wholeDims (v : Nat) : List Dim := plan.original.dims (plan.origin v)

def fits (v : Nat) : List Need := (plan.layout v).fits plan.mesh (plan.wholeDims v) (plan.device.dims v)

def reductionNeeds (Y : Layout) (axes : List Nat) (keepdims : Bool) (x : Nat) : List Need :=
  .rule ((plan.wholeDims x).length = (plan.device.dims x).length) "the ranks differ" ::
    (reduceNeeds plan.mesh (dimAt (plan.wholeDims x)) (dimAt (plan.device.dims x)) (plan.layout x) axes ++
      viewNeeds (places (kept (plan.device.dims x).length axes keepdims)) (reduced (plan.layout x) axes) Y)

/-- Running the operation on each device gives value `v` in its claimed layout `Y`. -/
def computeNeeds (v : Nat) (Y : Layout) : Operation → List Need
  | .parameter place => [.rule (plan.parameters[place]? = some Y) "a parameter has another layout"]
  | .source _ => [.covered (Y.pending = [] ∧ Y.cuts.all (·.over = [])) "a constant or an iota made in parts"]
  | .map f operands =>
    operands.flatMap (fun u => sameCuts (plan.layout u) Y) ++
      if Y.pending = [] ∧ ∀ u ∈ operands, (plan.layout u).pending = [] then []
      else linearNeeds Y f (operands.map fun u => (plan.layout u).pending)
  | .sum axes keepdims x => plan.reductionNeeds Y axes keepdims x
  | .reduce _ axes keepdims x =>
    .rule ((reduced (plan.layout x) axes).pending = []) "only a sum may run over a split axis or a partial sum" ::
      plan.reductionNeeds Y axes keepdims x
  | .contract l l' o x y =>
    let X := plan.layout x
    let X' := plan.layout y
    let Z : Layout := ⟨labelCuts l l' X X', X.pending ++ X'.pending⟩
    let summed := l.filter (· ∉ o)
    viewNeeds (l.map some) X { Z with pending := X.pending } ++
      (viewNeeds (l'.map some) X' { Z with pending := X'.pending } ++ (productNeeds Z X.pending X'.pending ++
      (reduceNeeds plan.mesh (fun label => dimAt (plan.wholeDims x) (l.idxOf label))
        (fun label => dimAt (plan.device.dims x) (l.idxOf label)) Z summed ++
      viewNeeds (places o) (reduced Z summed) Y)))
  | .transpose p x => viewNeeds (places p) (plan.layout x) Y
  | .broadcast a x => viewNeeds a (plan.layout x) Y
  | .reshape x =>
    let X := plan.layout x
    samePending X.pending Y.pending ::
      .rule ((digits X.cuts).map (·.1) = (digits Y.cuts).map (·.1)) "a reshape changes the order of the splits" ::
      .same (countDim (X.cuts.map (·.block))) (countDim (Y.cuts.map (·.block))) ::
      (sameDims ((digits X.cuts).map (·.2)) ((digits Y.cuts).map (·.2)) ++
        (plan.fits x ++ Y.fits plan.mesh (plan.wholeDims v) (plan.device.dims v)))
  | .slice b t x =>
    let X := plan.layout x
    samePending X.pending Y.pending :: (plan.fits x ++
      (List.range (max X.cuts.length Y.cuts.length)).flatMap fun k =>
        if (X.cut k).over = [] then [Y.unsplit k]
        else .rule (b.getD k (.lit 0) = .lit 0 ∧ t.getD k (.lit 1) = .lit 1) "this needs an axis whole" ::
          sameCut (X.cut k) (Y.cut k))
  | .concat k operands =>
    Y.hasAxis k :: Y.unsplit k :: operands.flatMap fun x =>
      let n := dimAt (plan.device.dims x) k
      samePending (plan.layout x).pending Y.pending :: .same (dimAt (plan.wholeDims x) k) n ::
        sameCuts (plan.layout x) (Y.set k ⟨[], n⟩)
  | .gather a x =>
    let X := plan.layout x
    samePending X.pending Y.pending :: Y.free Y.pending :: .rule (X.cuts.length ≤ a.length) "the ranks differ" ::
      (plan.fits x ++ a.zipIdx.flatMap fun
        | (.inl l, k) => sameCut (X.cut k) (Y.cut l)
        | (.inr j, k) => X.unsplit k :: samePending (plan.layout j).pending [] :: sameCuts (plan.layout j) Y)

/-- The original makes this value by the same operation, of the originals of its operands. -/
def mirrors (v : Nat) (op : Operation) : List Need :=
  [.rule (op.operands.all fun u => u < v ∧ plan.origin u < plan.origin v) "a value is used before it is made",
    .rule (plan.original.statements[plan.origin v]?.map (·.2) = some (op.rename plan.origin))
      "the original has another operation here"]

def statementNeeds (v : Nat) : List Need :=
  match plan.device.statements[v]? with
  | some (_, .compute op) => plan.mirrors v op ++ plan.computeNeeds v (plan.layout v) op
  | some (_, .combine group kind axes keepdims x) =>
    plan.mirrors v (.reduce kind axes keepdims x) ++
      .rule (kind ∈ combinable ∧ (plan.layout x).pending = [] ∧ (plan.layout v).pending = [])
        "this reduction cannot be done in parts" ::
      plan.reductionNeeds { plan.layout v with pending := group } axes keepdims x
  | some (_, .move steps x) =>
    .rule (x < v ∧ plan.origin x = plan.origin v) "this moves another value" ::
      (plan.fits x ++ moveNeeds plan.mesh (plan.layout x) (plan.layout v) steps)
  | none => []

def resultNeeds : List Need :=
  [.rule (plan.device.results.all (· < plan.device.statements.size)) "a result is not defined",
    .rule (plan.device.results.map plan.origin = plan.original.results) "a result is another value",
    .rule (plan.device.results.map plan.layout = plan.results) "a result has another layout"]

/-- No mesh axis is used twice, and the blocks make up the original's shape. -/
def layoutNeeds (v : Nat) : List Need :=
  .rule ((plan.layout v).cuts.flatMap (·.over) ++ (plan.layout v).pending).Nodup "a mesh axis is used twice" ::
    plan.fits v

/-- All that the plan needs, by statement. The results come after the last one. -/
def needs : List (Nat × Need) :=
  (List.range plan.device.statements.size).flatMap
      (fun v => (plan.statementNeeds v ++ plan.layoutNeeds v).map (v, ·)) ++
    plan.resultNeeds.map (plan.device.statements.size, ·)

end Plan

inductive Verdict where
  /-- Right at all sizes that make the two dimensions of each pair equal. -/
  | accepted (equations : List (Dim × Dim))
  | rejected (statement : Nat) (why : String)
  | notCovered (statement : Nat) (why : String)
  deriving DecidableEq

def judge (equations : List (Dim × Dim)) : List (Nat × Need) → Verdict
  | [] => .accepted equations
  | (v, .rule ok why) :: needs => if ok then judge equations needs else .rejected v why
  | (v, .covered ok why) :: needs => if ok then judge equations needs else .notCovered v why
  | (_, .same a b) :: needs =>
    if a = b ∨ (a, b) ∈ equations then judge equations needs else judge ((a, b) :: equations) needs

def check (plan : Plan) : Verdict := judge [] plan.needs

end Kina.Sharding
