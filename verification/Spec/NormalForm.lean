import Spec.Types

/-!
The normal form of `kina_smt/dims.py`, function by function. An atom is a variable, or a `//`, `%`, `min` or `max`
of two normal forms written out by `Poly.dim`. The limits on size, and negative constant divisors, are left out.
-/

namespace Kina.NormalForm

abbrev Monomial := List Dim

abbrev Term := Monomial × Int

/-- Terms with the highest degree first and the constant last. -/
abbrev Poly := List Term

def termDim (c : Int) : Monomial → Dim
  | [] => .lit c
  | atom :: m => .mul atom (termDim c m)

def Poly.dim : Poly → Dim
  | [] => .lit 0
  | (m, c) :: p => .add (termDim c m) (Poly.dim p)

def Poly.eval (σ : Sizes) (p : Poly) : Int := p.dim.eval σ

/-! ## Order -/

def degree : Dim → Int
  | .mul _ rest => degree rest + 1
  | _ => 0

/-- `key`, with its nested tuples written out so that lists compare as they do. -/
def key : Dim → List Int
  | .lit c => [c]
  | .var name => 0 :: name.toList.map (fun c => (c.toNat + 1 : Int)) ++ [0]
  | .add term rest | .sub term rest => 1 :: -degree term :: key term ++ key rest
  | .mul atom rest => key atom ++ key rest
  | .div a b => 1 :: key a ++ key b
  | .mod a b => 2 :: key a ++ key b
  | .min a b => 3 :: key a ++ key b
  | .max a b => 4 :: key a ++ key b

def termOrder (m : Monomial) : List Int := -(m.length : Int) :: m.flatMap key

def insertAtom (atom : Dim) : Monomial → Monomial
  | [] => [atom]
  | first :: m => if key first < key atom then first :: insertAtom atom m else atom :: first :: m

def insertTerm (m : Monomial) (c : Int) : Poly → Poly
  | [] => [(m, c)]
  | (m', c') :: p =>
    if m = m' then (m, c + c') :: p
    else if termOrder m' < termOrder m then (m', c') :: insertTerm m c p
    else (m, c) :: (m', c') :: p

/-! ## Sums and products -/

/-- `Dim.from_terms`. -/
def collect (terms : List Term) : Poly :=
  (terms.foldr (fun t => insertTerm (t.1.foldr insertAtom []) t.2) []).filter (·.2 ≠ 0)

def const (c : Int) : Poly := collect [([], c)]

def atom (d : Dim) : Poly := [([d], 1)]

def add (p q : Poly) : Poly := collect (p ++ q)

def mul (p q : Poly) : Poly := collect (p.flatMap fun s => q.map fun t => (s.1 ++ t.1, s.2 * t.2))

def sub (p q : Poly) : Poly := add p (mul (const (-1)) q)

/-- The operand of an atom, as a normal form again. -/
def read : Dim → Poly
  | .lit c => const c
  | .add a b => add (read a) (read b)
  | .mul a b => mul (read a) (read b)
  | d => atom d

def Poly.constant? : Poly → Option Int
  | [] => some 0
  | [([], c)] => some c
  | _ => none

def Poly.atom? : Poly → Option Dim
  | [([d], 1)] => some d
  | _ => none

def Poly.offset : Poly → Int
  | [] => 0
  | (m, c) :: p => (if m = [] then c else 0) + Poly.offset p

def Poly.varying (p : Poly) : Poly := p.filter (·.1 ≠ [])

def positiveOffset : Dim → Bool
  | .lit c => 0 < c
  | .add a b => positiveOffset a || positiveOffset b
  | _ => false

/-- Whether the form alone shows that this is never negative. -/
def natural : Dim → Bool
  | .lit c => 0 ≤ c
  | .var _ => true
  | .sub _ _ => false
  | .add a b | .mul a b | .div a b | .min a b => natural a && natural b
  | .mod a b => natural b && (natural a || positiveOffset b)
  | .max a b => natural a || natural b

/-! ## Minima and maxima -/

def extremumDim (least : Bool) (a b : Dim) : Dim := if least then .min a b else .max a b

/-- `low` is already an extremum of this kind, of `high` and something else. -/
def absorbs (least : Bool) (low high : Poly) : Bool :=
  match low.atom?, least with
  | some (.min a b), true | some (.max a b), false => high.dim = a ∨ high.dim = b
  | _, _ => false

def sideOrder (p : Poly) : List Int := (if p.constant?.isSome then 1 else 0) :: key p.dim

/-- `_extremum`. -/
def extremum (least : Bool) (p q : Poly) : Poly :=
  if natural (sub q p).dim then (if least then p else q)
  else if absorbs least p q then p
  else if natural (sub p q).dim then (if least then q else p)
  else if absorbs least q p then q
  else if sideOrder q < sideOrder p then atom (extremumDim least q.dim p.dim)
  else atom (extremumDim least p.dim q.dim)

/-! ## Division. Python's loops and recursion have no bound; these take one, and any bound is sound. -/

def fuel : Nat := 1000

/-- The monomial divided by the factors, if it has them all. -/
def without (m : Monomial) : Monomial → Option Monomial
  | [] => some m
  | factor :: factors => if factor ∈ m then without (m.erase factor) factors else none

/-- The terms that `by_` divides, each divided by it. -/
def divideTerms (p : Poly) (by_ : Term) : Poly :=
  collect <| p.filterMap fun t => if by_.2 ∣ t.2 then (without t.1 by_.1).map (·, t.2 / by_.2) else none

/-- `long_division`. -/
def longDivision (divisor : Poly) : Nat → Poly → Poly × Poly
  | 0, rest => ([], rest)
  | fuel + 1, rest =>
    let step := divideTerms rest (divisor.headD ([], 1))
    if step = [] then ([], rest)
    else
      let later := longDivision divisor fuel (sub rest (mul step divisor))
      (add step later.1, later.2)

def content (start : Nat) (p : Poly) : Nat := p.foldr (fun t => Nat.gcd t.2.natAbs) start

def mapCoefficients (f : Int → Int) (p : Poly) : Poly := p.map fun t => (t.1, f t.2)

/-- `left == whole * right + factor * rest + spare` and `right == factor * divisor`. -/
structure Reduced where
  whole : Poly
  rest : Poly
  divisor : Poly
  factor : Poly
  spare : Int

def reduceByConstant (left : Poly) (modulus : Int) : Reduced :=
  let rest := mapCoefficients (· % modulus) left.varying
  let common : Int := content modulus.natAbs rest
  { whole := add (mapCoefficients (· / modulus) left.varying) (const (left.offset / modulus))
    rest := add (mapCoefficients (· / common) rest) (const (left.offset % modulus / common))
    divisor := const (modulus / common)
    factor := const common
    spare := left.offset % common }

/-- Those of the candidates that are natural and that all the terms have. -/
def sharedAtoms (terms : Poly) (shared : Monomial) : Monomial → Monomial
  | [] => shared
  | a :: candidates =>
    if natural a ∧ terms.all fun t => (without t.1 (shared ++ [a])).isSome
    then sharedAtoms terms (shared ++ [a]) candidates else sharedAtoms terms shared candidates

def cancel (whole remaining right : Poly) : Reduced :=
  let terms := remaining ++ right
  let factor : Term := (sharedAtoms terms [] (right.headD ([], 1)).1, content 0 terms)
  ⟨whole, divideTerms remaining factor, divideTerms right factor, [factor], 0⟩

/-- `_reduce`. -/
def reduce (left right : Poly) : Reduced :=
  match right.constant? with
  | some modulus => reduceByConstant left modulus
  | none =>
    let divided := longDivision right fuel left
    if divided.2.length ≥ left.length then cancel [] left right else cancel divided.1 divided.2 right

/-- A term `inner // step`. No atom has a constant divisor below 2, so Python does not test `step`. -/
def innerQuotient : Term → Option (Dim × Dim)
  | ([.div inner step], 1) => if ((read step).constant?.getD 0) > 0 then some (inner, step) else none
  | _ => none

/-- `_divide`. Its first two cases are short cuts for the general one. -/
def divide : Nat → Poly → Poly → Poly
  | 0, left, right => atom (.div left.dim right.dim)
  | fuel + 1, left, right =>
    let r := reduce left right
    add r.whole <|
      if r.rest = [] then []
      else if r.divisor.constant?.isSome ∧ right.constant?.isNone then divide fuel r.rest r.divisor
      else
        match r.divisor.constant?, r.rest.findSome? innerQuotient with
        | some _, some (inner, step) =>
          let others := sub r.rest (atom (.div inner step))
          divide fuel (add (read inner) (mul (read step) others)) (mul (read step) r.divisor)
        | _, _ => atom (.div r.rest.dim r.divisor.dim)

/-- `_remainder`. -/
def remainder : Nat → Poly → Poly → Poly
  | 0, left, right => atom (.mod left.dim right.dim)
  | steps + 1, left, right =>
    let r := reduce left right
    add (const r.spare) <| mul r.factor <|
      if r.rest = [] then []
      else if r.divisor.constant?.isSome ∧ right.constant?.isNone then remainder steps r.rest r.divisor
      else
        match r.rest.atom? with
        | some (.mod inner outer) =>
          if (longDivision r.divisor fuel (read outer)).2 = [] then remainder steps (read inner) r.divisor
          else atom (.mod r.rest.dim r.divisor.dim)
        | _ => atom (.mod r.rest.dim r.divisor.dim)

/-- What building a dimension with `kina_smt`'s arithmetic gives. -/
def normalise : Dim → Poly
  | .lit c => const c
  | .var name => atom (.var name)
  | .add a b => add (normalise a) (normalise b)
  | .sub a b => sub (normalise a) (normalise b)
  | .mul a b => mul (normalise a) (normalise b)
  | .div a b => divide fuel (normalise a) (normalise b)
  | .mod a b => remainder fuel (normalise a) (normalise b)
  | .min a b => extremum true (normalise a) (normalise b)
  | .max a b => extremum false (normalise a) (normalise b)

/-- What W-Dim gives: every divisor is at least 1. -/
def Divisors (σ : Sizes) : Dim → Prop
  | .lit _ | .var _ => True
  | .add a b | .sub a b | .mul a b | .min a b | .max a b => Divisors σ a ∧ Divisors σ b
  | .div a b | .mod a b => Divisors σ a ∧ Divisors σ b ∧ 0 < b.eval σ

end Kina.NormalForm
