"""The structure of backward passes: what they keep, what they repeat, and what they do in place."""

import pytest
from ad_support import Program

from kina_ad import stage
from kina_types import check
from kina_types.core import ops
from kina_types.core.walk import nested


def gradient(body):
    return Program(f"""
        import std.nn {{ softmax }}
        fn main[N, D, S](w: f64[N, D], tokens: Index[N][S]) {{ value_and_grad(fn(x) {{ {body} }})(w) }}""")


def functions(program):
    return [each.op.function for each in program.statements(ops.Map)]


@pytest.mark.parametrize(
    "loop",
    [
        "for i in 0..N { s += sum(sin(x[i] * s)) }",
        "for i in 0..S { s += sum(sin(x[tokens[i]] * s)) }",
        "for i in 0..N { for j in 0..D { s += sin(x[i][j] * s) } }",
        "for j in 0..D { s += sum(sin(x[:, j][tokens] * s)) }",
        "for i in 1..N { y[i] = sin(y[i - 1] * y[i]) }",
        "for i in 0..S { y[tokens[i]] *= s; s += sum(y[tokens[i]]) }",
        "for i in 1..N { if s < 9 { y[i] = y[i - 1] * x[i]; s += sum(y[i]) } }",
        "for i in 1..N { for j in 1..D { y[i, j] = y[i - 1, j] * y[i, j - 1] } }",
    ],
)
def test_a_pass_of_a_loop_does_not_cost_a_whole_table(loop):
    program = gradient(f"var s = f64(1); var y = x; {loop}; s + sum(y)")
    loops = program.statements(ops.For)
    assert len(loops) == 2 * loop.count("for ")
    for statement in (each for loop in loops for each in nested(loop.op.body)):
        # Assignments are made in place, and the others here compute nothing.
        if not isinstance(
            statement.op, ops.Update | ops.Scatter | ops.If | ops.For | ops.Slice | ops.Reshape | ops.Iota
        ):
            for result in statement.results:
                assert not any("N" in extent.variables for extent in result.type.dims)
    for buffer in loops[0].results:
        assert len(buffer.type.dims) < 3 or not any(
            "N" in extent.variables for extent in buffer.type.dims[1:]
        )


def test_a_loop_keeps_nothing_for_a_linear_body():
    forward, _ = gradient("var y = x; for i in 0..S { y = 2 * y + x }; sum(y)").statements(ops.For)
    assert len(forward.results) == 1


def test_a_checkpoint_is_computed_again_just_before_its_backward_pass():
    program = gradient("sum(sin(checkpoint(fn(a) { tanh(exp(a)) })(x)))")
    dear = [name for name in functions(program) if name in ("exp", "tanh", "sin", "cos")]
    assert dear == ["exp", "tanh", "sin", "cos", "exp", "tanh"]
    assert functions(gradient("sum(sin(tanh(exp(x))))")).count("exp") == 1


def test_the_maximum_in_a_softmax_has_no_backward_pass():
    program = gradient("sum(softmax(x) ** 2)")
    assert [each.op.kind for each in program.statements(ops.Reduce)] == ["max", "sum", "sum", "sum"]


def test_a_lookup_is_added_into_the_gradient_of_another_use():
    program = gradient("sum(sin(x[tokens] @ transpose(x)))")
    (scatter,) = program.statements(ops.Scatter)
    assert scatter.results[0] is program.module.functions[0].body.results[1]
    assert not any(scatter.operands[0] in each.results for each in program.statements(ops.Broadcast))


def test_a_long_program_takes_none_of_the_stack():
    steps = "y = sin(y)\n" * 1100
    module = check(f"fn main(x: f64) {{ grad(fn(a) {{ var y = a\n{steps} y }})(x) }}").module
    statements = stage(module, "main").module.functions[0].body.statements
    assert [each.op for each in statements].count(ops.Map("cos")) == 1100
