import Proofs.Sharding.Soundness

/-!
`Holds` is neither too weak nor too strong for `sharding_sound` to mean something: the shards of an accepted
plan determine the tensor that they hold, and every tensor has shards.
-/

namespace Kina.Sharding

open Indexed
open Lean.Grind (CommRing)

variable {R : Type} [CommRing R] {m : Nat → Nat}

theorem offset_onto {over : List Nat} {d n u} (distinct : over.Nodup) (hd : Within m d) (hu : u < whole m over n) :
    ∃ e t, Within m e ∧ (∀ a, a ∉ over → e a = d a) ∧ t < n ∧ offset m e over n t = u := by
  induction over generalizing n with
  | nil => exact ⟨d, u, hd, fun _ _ => rfl, hu, rfl⟩
  | cons a over ih =>
    rw [List.nodup_cons] at distinct
    obtain ⟨e, t, he, others, ht, hit⟩ := ih distinct.2 hu
    refine ⟨put e a (t / n), t % n, he.put (div_mod_lt ht).1 fun _ _ => rfl, fun b hb => ?_, (div_mod_lt ht).2, ?_⟩
    · rw [List.mem_cons, not_or] at hb
      rw [put_other _ _ hb.1, others b hb.2]
    · rw [offset, put_same, offset_put distinct.1, Nat.div_add_mod', hit]

/-- Every element of the whole tensor is in some device's block. -/
theorem place_onto {cuts : List (Cut Nat)} {j} (positive : ∀ a, 0 < m a) (distinct : (cuts.flatMap (·.over)).Nodup)
    (hj : Within (extent (wholes m cuts)) j) :
    ∃ d i, Within m d ∧ Within (fun k => (cutAt cuts k).block) i ∧
      ∀ e, (∀ a ∈ cuts.flatMap (·.over), e a = d a) → place m (cutAt cuts) e i = j := by
  induction cuts generalizing j with
  | nil => exact ⟨fun _ => 0, j, positive, hj, fun _ _ => rfl⟩
  | cons c cuts ih =>
    rw [List.flatMap_cons, List.nodup_append] at distinct
    obtain ⟨d, i, hd, hi, rest⟩ := ih distinct.2.1 (j := fun k => j (k + 1)) fun k => hj (k + 1)
    obtain ⟨d', t, hd', others, ht, first⟩ := offset_onto distinct.1 hd (hj 0)
    refine ⟨d', fun | 0 => t | k + 1 => i k, hd', fun | 0 => ht | k + 1 => hi k, fun e he => funext fun k => ?_⟩
    rw [List.flatMap_cons, List.forall_mem_append] at he
    cases k with
    | zero => exact (offset_congr he.1 ..).trans first
    | succ k => exact congrFun (rest e fun a ha => (he.2 a ha).trans (others a fun h => distinct.2.2 a h a ha rfl)) k

/-- In an accepted plan, two tensors that the same shards hold are equal throughout the original's shape. -/
theorem shards_determine {plan : Plan} {σ equations v} (accepted : check plan = .accepted equations)
    (equal : ∀ e ∈ equations, e.1.eval σ = e.2.eval σ) (positive : ∀ a, 0 < meshAt σ plan.mesh a)
    (hv : v < plan.device.statements.size) {x y : Tensor R} {shards}
    (hx : (plan.layout v).Holds σ (meshAt σ plan.mesh) x shards)
    (hy : (plan.layout v).Holds σ (meshAt σ plan.mesh) y shards) {j}
    (hj : Within (extent (plan.original.shape σ (plan.origin v))) j) : x j = y j := by
  have ⟨distinct, fits⟩ := met_cons.1 (met_append.1 ((accepted_met accepted equal).1 v hv)).2
  have distinct := (List.nodup_append.1 (of_decide_eq_true distinct)).1
  rw [show plan.original.shape σ (plan.origin v) = _ from (fits_met fits).1] at hj
  rw [Layout.Holds, Layout.eval_eq] at hx hy
  obtain ⟨d, i, hd, hi, hit⟩ := place_onto positive (by rwa [List.flatMap_map]) hj
  rw [← hit d fun _ _ => rfl, hx d hd i hi, hy d hd i hi]

/-- How a caller hands out an argument. -/
def distribute (m : Nat → Nat) (c : Nat → Cut Nat) (x : Tensor R) : List Nat → Shards R
  | [] => fun d i => x (place m c d i)
  | a :: pending => (Step.mask a).apply m m (distribute m c x pending)

theorem distribute_holds {c} {P : List Nat} (distinct : P.Nodup) (free : ∀ a ∈ P, Free c a) (x : Tensor R) :
    Holds m c P x (distribute m c x P) := by
  induction P with
  | nil => exact fun _ _ _ _ => rfl
  | cons a P ih =>
    rw [List.nodup_cons] at distinct
    rw [List.forall_mem_cons] at free
    exact (ih distinct.2 free.2).mask m free.1 distinct.1

/-- `Primitives` asks nothing impossible. -/
example : Combines (List.sum : List Int → Int) :=
  ⟨Int.add_zero, fun parts => by induction parts <;> simp [*], fun h => by induction h <;> grind⟩

/-! ## An example: `x @ w` with rows split over `data` and the contraction over `model` -/

private def B : Dim := .var "B"
private def F : Dim := .var "F"
private def b : Dim := .div B (.var "data")
private def f : Dim := .div F (.var "model")
private def rows : Layout := ⟨[⟨[0], b⟩, ⟨[], .lit 5⟩], []⟩
private def operands : List Layout := [⟨[⟨[0], b⟩, ⟨[1], f⟩], []⟩, ⟨[⟨[1], f⟩, ⟨[], .lit 5⟩], []⟩]

def productPlan (steps : List Step) : Plan where
  mesh := [.var "data", .var "model"]
  original := ⟨#[([B, F], .parameter 0), ([F, .lit 5], .parameter 1),
    ([B, .lit 5], .contract [0, 1] [1, 2] [0, 2] 0 1)], [2]⟩
  device := ⟨#[([b, f], .compute (.parameter 0)), ([f, .lit 5], .compute (.parameter 1)),
    ([b, .lit 5], .compute (.contract [0, 1] [1, 2] [0, 2] 0 1)), ([b, .lit 5], .move steps 2)], [3]⟩
  parameters := operands
  results := [rows]
  claims := (operands.zipIdx.map fun (layout, k) => Claim.mk k layout).toArray ++
    #[⟨2, { rows with pending := [1] }⟩, ⟨2, rows⟩]

theorem productPlan_accepted :
    check (productPlan (allReduce [1])) = .accepted [(F, .mul (.var "model") f), (B, .mul (.var "data") b)] := by
  decide +kernel

/-- It meets the hypotheses of `sharding_sound` on every mesh that divides the sizes, for all arguments. -/
example (σ : Sizes) (I : Primitives R) (arguments : Nat → Tensor R) (hB : σ "data" ∣ σ "B") (hF : σ "model" ∣ σ "F") :=
  have even {a n : Nat} (h : a ∣ n) : (n : Int) = a * (n : Int).fdiv a := by
    rw [Int.fdiv_eq_ediv_of_nonneg _ (Int.natCast_nonneg a), Int.mul_ediv_cancel' (Int.ofNat_dvd.2 h)]
  sharding_sound I (σ := σ) (k := 0) (arguments := arguments)
    (shards := fun k => distribute (meshAt σ (productPlan []).mesh) ((operands.getD k rows).eval σ) (arguments k) [])
    productPlan_accepted (List.forall_mem_cons.2 ⟨even hF, List.forall_mem_cons.2 ⟨even hB, nofun⟩⟩)
    (fun | 0, _, rfl | 1, _, rfl => distribute_holds .nil nofun _) rfl

example : check (productPlan []) = .rejected 3 "a partial sum is over other mesh axes" := by decide +kernel

example : check (productPlan (allReduce [0]))
    = .rejected 3 "this reduces over a mesh axis that holds no partial sum" := by
  decide +kernel

end Kina.Sharding
