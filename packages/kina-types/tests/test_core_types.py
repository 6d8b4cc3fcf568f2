import pytest

from kina_smt import Compare, Dim
from kina_types.core.display import show
from kina_types.core.substitute import Substitution, free_variables
from kina_types.core.subtyping import subtype
from kina_types.core.types import (
    CellType,
    DType,
    ElementVariable,
    FunctionType,
    Index,
    ListType,
    Pack,
    StructType,
    TensorType,
    TupleType,
    TypeVariable,
)

N, M = Dim.var("N"), Dim.var("M")


def f32(*shape):
    return TensorType(DType.F32, shape)


def index(bound):
    return TensorType(Index(bound), ())


def box(bound):
    return StructType("Box", (bound,), (("at", index(bound)),))


GENERIC = TupleType(
    (
        TensorType(ElementVariable("T"), (Pack("A"), N)),
        ListType(box(M), Dim.var("A")),
        FunctionType((TypeVariable("X"),), TensorType(Index(N + 1), (M,))),
    )
)


def test_types_are_shown_as_they_are_written():
    assert show(GENERIC) == "(T[*A, N], List[Box[M], A], fn(X) -> Index[N + 1][M])"
    assert show(TupleType((f32(N, M),)), found={"N"}) == "(f32[?N, M],)"


def test_substitution_is_simultaneous_and_a_pack_is_its_product():
    substitution = Substitution({"N": M, "M": N, "A": (N, Dim.of(2)), "T": DType.F16, "X": f32(N)})
    assert (
        show(substitution.type(GENERIC))
        == "(f16[N, 2, M], List[Box[N], 2 * N], fn(f32[N]) -> Index[M + 1][N])"
    )
    assert Substitution({"A": ()}).dim(Dim.var("A")) == Dim.of(1)


def test_free_variables_are_of_every_kind():
    assert free_variables(GENERIC) == {"T", "A", "N", "M", "X"}


@pytest.mark.parametrize(
    ("actual", "expected", "conditions"),
    [
        (f32(N + M), f32(M + N), []),
        (f32(N, N), f32(M, M), [("==", N, M)]),
        (index(N), index(M), [("<=", N, M)]),
        (index(N), TensorType(DType.I64, ()), []),
        (box(N), box(M), [("==", N, M), ("<=", N, M)]),
        (ListType(index(N), N), ListType(index(M), N), [("<=", N, M)]),
        (FunctionType((index(N),), f32()), FunctionType((index(M),), f32()), [("<=", M, N)]),
        (CellType(index(N)), CellType(index(M)), [("<=", N, M), ("<=", M, N)]),
    ],
)
def test_subtyping_is_implication(actual, expected, conditions):
    assert subtype(actual, expected) == tuple(Compare(*condition) for condition in conditions)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (f32(N), f32(N, Dim.of(1))),
        (f32(), TensorType(DType.F64, ())),
        (TensorType(DType.I64, ()), index(N)),
        (f32(Pack("A")), f32(Dim.var("A"))),
        (f32(Pack("A")), f32(Pack("B"))),
        (TupleType((f32(),)), ListType(f32(), Dim.of(1))),
        (box(N), StructType("Other", (N,), box(N).fields)),
    ],
)
def test_no_sizes_mend_a_structural_mismatch(actual, expected):
    assert subtype(actual, expected) is None
