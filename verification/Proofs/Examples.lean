import Proofs.Checker

/-! Programs that meet the hypotheses of the theorems, and near misses that do get stuck. -/

namespace Kina.Examples

private def N : Dim := .var "N"
private def vector (d : Dim) : Operand := ⟨.plain .i64, [d]⟩
private def one (τ : Ty Dim) : Ty Dim := .pair τ .unit
private def parameter (k : Nat) : Atom := .part (.var 0) k
private def data (values : List Int) : Value := .tensor ⟨[values.length], values.toArray⟩

/-- `fn [N](x: i64[N]) -> i64[N - 1] where facts { x[start : start + N - 1] }` -/
def tail (facts : List Fact) (start : Int) : Function where
  generics := ["N"]
  facts
  parameters := one (.tensor (vector N))
  results := .tensor (vector (.sub N (.lit 1)))
  body := .tensor (.slice [.lit start] [.lit 1]) (.pair (parameter 0) .unit) (vector (.sub N (.lit 1)))

def safe := tail [.le (.lit 1) N] 1

/-- Well typed for all sizes, because of its assumption. -/
theorem safe_typed : WellTyped [("tail", safe)] .all := by
  intro name f declared
  obtain ⟨rfl, rfl⟩ := Prod.mk.inj (List.mem_singleton.1 declared)
  have grants {p : Premise} (form : p.form = true) (h : ∀ σ : Sizes, 1 ≤ N.eval σ → p.At σ) :
      (safe.context (Instances.all "tail")).Grants p :=
    ⟨form, fun σ m => (h σ (holds_le.1 (m.2 _ (.head _)))).2⟩
  refine ⟨grants rfl fun σ h => ?_, .T_Tensor rfl (grants rfl fun σ h => ?_) (Context.sub_refl _ _)⟩
  · simp [W_Type, W_Fact, W_Dim, safe, tail, one, vector, Ty.dims, N, Dim.eval] at h ⊢
    omega
  · have step : (Fact.not (.eq (.lit 1) (.lit 0))).eval σ = true := rfl
    simp [W_Type, W_Dim, Op.rule, T_Slice, within, dimAt, vector, Ty.dims, N, Dim.eval, step] at h ⊢
    exact ⟨by omega, .same, rfl, by omega⟩

private theorem data_typed {P Φ} (values : List Int) :
    (data values).HasType P Φ (.tensor ⟨.plain .i64, [values.length]⟩) :=
  .tensor ⟨rfl, by simp [volume], fun _ _ => trivial⟩

/-- `soundness`, for every vector that is not empty. -/
example (A : Arithmetic) (first : Int) (rest : List Int) (s : State)
    (h : Steps A [("tail", safe)] (safe.start [rest.length + 1] (.pair (data (first :: rest)) .unit)) s) :
    ¬Stuck A [("tail", safe)] s :=
  (soundness safe_typed "tail" safe [rest.length + 1] _ (.head _) trivial
    (List.forall_mem_singleton.2 (holds_le.2 (show (1 : Int) ≤ (rest.length + 1 : Nat) by omega)))
    (.pair (data_typed (first :: rest)) .unit) s h).1

/-- `progress` and `preservation`, on the first step of such a run. -/
example (A : Arithmetic) : ∃ s, Step A [("tail", safe)] (safe.start [2] (.pair (data [5, 7]) .unit)) s ∧
    s.HasType [("tail", safe)] .all (.tensor ⟨.plain .i64, [1]⟩) := by
  have typed : (safe.start [2] (.pair (data [5, 7]) .unit)).HasType [("tail", safe)] .all
      (.tensor ⟨.plain .i64, [1]⟩) :=
    .run (safe_typed _ _ (.head _)).2 ⟨⟨[2], trivial, rfl⟩, List.forall_mem_singleton.2 rfl⟩
      (.pair (.pair (data_typed [5, 7]) .unit) .unit) (.done (Ty.sub_refl _))
  obtain ⟨s, step⟩ := (progress (A := A) safe_typed typed).resolve_left nofun
  exact ⟨s, step, preservation safe_typed typed step⟩

private def resultOf : State → Option Tensor
  | .give (.tensor x) [] => some x
  | _ => none

example : resultOf ((safe.start [3] (.pair (data [5, 7, 9]) .unit)).evaluate integers [] 9) = some ⟨[2], #[7, 9]⟩ := by
  decide +kernel

/-- `checker_sound`. -/
example : WellTyped [("tail", safe)] (.among [("tail", [3])]) := checker_sound (by decide +kernel)

/-- `subtyping_sound` and `sub_trans`: an `Index[N]` is an `Index[N + 1]`, and so an `i64`. -/
example : Context.Sub (fun _ => True) (.tensor ⟨.index N, []⟩) (.tensor ⟨.plain .i64, []⟩) ∧
    (Value.tensor ⟨[], #[1]⟩).HasType [] .all (.tensor ⟨.index 3, []⟩) := by
  have wider : Context.Sub (fun _ => True) (.tensor ⟨.index N, []⟩) (.tensor ⟨.index (.add N (.lit 1)), []⟩) :=
    .S_Tensor (.S_Index fun σ _ => holds_le.2 (Int.le_add_one (Int.le_refl _))) .nil
  exact ⟨Context.sub_trans wider (.S_Tensor .S_Integer .nil),
    subtyping_sound (σ := fun _ => 2) trivial wider
      (.tensor ⟨rfl, rfl, fun v m => Array.mem_singleton.1 m ▸ by decide⟩)⟩

private theorem stuck {s : State} (h : (!s.isFinal && (s.step integers []).isNone) = true) : Stuck integers [] s :=
  stuck_iff.2 (by simpa using h)

/-- A slice that ends one past the operand. -/
example : Stuck integers [] ((tail [] 2).start [3] (.pair (data [5, 7, 9]) .unit)) := stuck (by decide +kernel)

example : Program.faults [("tail", tail [] 2)] [("tail", [3])] = ["T-Slice"] := by decide +kernel

/-- Without its assumption, the safe slice has a negative extent. -/
example : Stuck integers [] ((tail [] 1).start [0] (.pair (data []) .unit)) := stuck (by decide +kernel)

private def binary (op : Op) (x y : List Int) (length : Int) : State :=
  .run (fun _ => 0) (.pair (data x) (.pair (data y) .unit))
    (.tensor op (.pair (.var 0) (.pair (.var 1) .unit)) (vector (.lit length))) []

/-- A sum of unequal shapes, although every read would be in bounds. -/
example : Stuck integers [] (binary (.map .add) [1, 2] [1, 2, 3] 2) := stuck (by decide +kernel)

/-- An index out of bounds, at either end. -/
example : Stuck integers [] (binary (.gather [none]) [5, 7] [2] 1) := stuck (by decide +kernel)

example : Stuck integers [] (binary (.gather [none]) [5, 7] [-1] 1) := stuck (by decide +kernel)

example : resultOf ((binary (.gather [none]) [5, 7] [1] 1).evaluate integers [] 9) = some ⟨[1], #[7]⟩ := by
  decide +kernel

end Kina.Examples
