import Tool.Evaluator

/-! The evaluator is the reduction relation. -/

namespace Kina

variable {A : Arithmetic} {P : Program} {s s' : State}

theorem step_iff : s.step A P = some s' ↔ Step A P s s' := by
  constructor
  · intro h
    unfold State.step at h
    split at h <;> try split at h
    case h_3 =>
      obtain ⟨_, operands, h⟩ := Option.bind_eq_some_iff.1 h
      obtain ⟨_, result, rfl⟩ := Option.map_eq_some_iff.1 h
      exact .E_Tensor operands result
    case h_5 =>
      split at h
      · obtain ⟨_, value, rfl⟩ := Option.map_eq_some_iff.1 h
        exact .E_Apply ‹_› value
      · cases h
    case h_6 =>
      obtain ⟨natural, h⟩ := Option.ite_none_right_eq_some.1 h
      obtain ⟨_, found, h⟩ := Option.bind_eq_some_iff.1 h
      obtain ⟨_, value, rfl⟩ := Option.map_eq_some_iff.1 h
      exact .E_Call found value natural
    case h_9 =>
      obtain ⟨natural, h⟩ := Option.ite_none_right_eq_some.1 h
      obtain ⟨_, value, rfl⟩ := Option.map_eq_some_iff.1 h
      exact .E_For value natural
    all_goals first
      | (obtain ⟨_, value, rfl⟩ := Option.map_eq_some_iff.1 h; constructor; exact value)
      | (cases h <;> constructor)
  · intro h
    cases h with
    | E_Call found value natural => simp only [State.step, if_pos natural, found, value]; rfl
    | _ => simp [State.step, *]

theorem Step.deterministic {s''} (h : Step A P s s') (k : Step A P s s'') : s' = s'' :=
  Option.some.inj ((step_iff.2 h).symm.trans (step_iff.2 k))

theorem stuck_iff : Stuck A P s ↔ s.isFinal = false ∧ s.step A P = none := by
  simp only [Stuck, ← step_iff, Option.eq_none_iff_forall_ne_some]

/-- Whatever the evaluator gives is reached by reduction. -/
theorem evaluate_steps (limit : Nat) (s : State) : Steps A P s (s.evaluate A P limit) := by
  induction limit generalizing s with
  | zero => exact .refl
  | succ _ ih =>
    rw [State.evaluate]
    split
    next step => exact .step (step_iff.1 step) (ih _)
    next => exact .refl

/-- Whatever is reached by reduction is given by the evaluator, at some limit. -/
theorem Steps.evaluate (h : Steps A P s s') : ∃ limit, s.evaluate A P limit = s' := by
  induction h with
  | refl => exact ⟨0, rfl⟩
  | step step _ ih =>
    obtain ⟨limit, rest⟩ := ih
    exact ⟨limit + 1, by simp only [State.evaluate, step_iff.2 step, rest]⟩

end Kina
