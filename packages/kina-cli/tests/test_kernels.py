"""Hand-written kernels give what NumPy does on every back end, and compile to what they should."""

import re
from pathlib import Path

import kernel_support
import pytest
from cli_support import assert_close, both_backends, load, normal, python
from kernel_support import CHECKS, EXAMPLE, OTHERS

import kina
import kina_runtime
import kina_types
from kina.cli import main
from kina_ad import Specialisation, stage
from kina_hw import PASSES, target_named
from kina_hw.plan import steps
from kina_hw.plan.memory import keeps_its_buffers
from kina_types.core import kir, ops
from kina_types.core.verify import verify
from kina_types.core.walk import nested


@both_backends
@pytest.mark.parametrize("check", CHECKS)
def test_on_a_cpu(check, backend):
    check(backend)


@pytest.mark.toolchain
@pytest.mark.parametrize("backend", ["mlir", "linalg"])
def test_through_mlir(backend):
    q, k, v = (normal(2, 17, 12, seed=seed) for seed in range(3))
    found = load(EXAMPLE, backend=backend).flash_attention(q, k, v, True, TQ=16, TK=16)
    assert_close(found, kernel_support.attention(q, k, v, True))


def test_under_the_interpreter_of_triton():
    process = python(Path(kernel_support.__file__), env={"TRITON_INTERPRET": "1"})
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert re.findall(r"warning\[K6430\]: a pass on a GPU cannot (\w+)", errors) == ["fail"]


@pytest.mark.parametrize(
    ("work", "words"),
    [
        ("y[i, 0] = sum(compress(x[i], x[i] > 0))", "`compress`"),
        ("y[i, 0] = x[i, as_index(i64(x[i, 0]), 8)]", "`as_index`"),
        ("require(x[i, 0] > 0); y[i, 0] = 1", "`require`"),
    ],
)
def test_a_grid_that_the_host_must_run_is_warned_of(tmp_path, capsys, work, words):
    (file := tmp_path / "f.kina").write_text(
        f"kernel f[M](x: f32[M, 8]) -> f32[M, 8] {{\n var y = x\n parallel i in 0..M {{\n {work}\n }}\n y\n}}"
    )
    for command in (["check"], ["emit", "triton"]):
        assert main([*command, str(file), "--target", "sm_80"]) == 0
        assert re.search(rf"warning\[K6430\].*{words}.*\n.*f.kina:4:", capsys.readouterr().err)
    assert main(["check", str(file), "--target", "aarch64"]) == 0
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("call", "warnings"),
    [
        ("grad(fn(x) { sum(twice(x) ** 2) })(x[0])", 1),
        ("vmap(fn(x) { twice(x) })(x)", 1),
        ("grad(fn(x) { sum(custom_vjp(fn(x) { twice(x) }, fn(x, y, d) { twice(d) })(x) ** 2) })(x[0])", 0),
        ("var y = x; parallel i in 0..2 { y[i] = jvp(fn(x) { twice(x) }, x[i], x[0]).1 }; y", 0),
    ],
)
def test_a_grid_that_a_transformation_puts_in_order_is_warned_of(tmp_path, capsys, call, warnings):
    (file := tmp_path / "f.kina").write_text(
        "kernel twice(x: f32[8]) -> f32[8] {\n var y = x\n parallel i in 0..8 { y[i] *= 2 }\n y\n}\n"
        f"kernel main(x: f32[2, 8]) {{ {call} }}"
    )
    assert main(["check", str(file), "--target", "sm_80"]) == 0
    assert (
        re.findall(r"warning\[K6430\].*`vmap`.*\n.*f.kina:(\d)", capsys.readouterr().err) == ["3"] * warnings
    )


@pytest.mark.toolchain
def test_a_built_library_calls_its_kernel(tmp_path):
    assert main(["build", str(EXAMPLE), "matmul", "-o", str(tmp_path / "m.so")]) == 0
    a, b = normal(130, 70), normal(70, 513)
    assert_close(kina_runtime.load(tmp_path / "m.so").matmul(a, b), a @ b, 1e-4)


def test_the_matmul_is_one_product_for_each_pass_with_no_buffer_but_its_result():
    target = target_named("x86-64-v4")
    chosen = Specialisation(capabilities=target.capabilities)
    plan = stage(kina_types.check_file(EXAMPLE).module, "matmul", chosen).module
    for each in PASSES[:-1]:
        plan = each.run(plan, target)
    every = list(steps.every_step(plan[0].body.steps))
    loops = [step for step in every if isinstance(step, steps.Perform)]
    assert [type(step.statement.op) for step in loops] == [steps.Independent] * 2
    assert keeps_its_buffers(loops[0].bodies[0])
    assert [sum(isinstance(x, kind) for x in every) for kind in (steps.Launch, steps.Allocate)] == [1, 1]
    assert all(step.move for step in every if isinstance(step, steps.Claim))


def test_a_custom_gradient_calls_the_kernel(tmp_path):
    (tmp_path / "kernels.kina").write_text(EXAMPLE.read_text("utf-8"))
    (file := tmp_path / "main.kina").write_text(
        "import kernels { matmul }\n"
        "fn f[M, K, N](a: f32[M, K], b: f32[K, N]) { grad(fn(x) { sum(matmul(x.0, x.1) ** 2) })((a, b)) }"
    )
    a, b = normal(5, 7), normal(7, 3)
    da, db = kina.load(file).f(a, b)
    assert_close(da, 2 * (a @ b) @ b.T, 1e-4)
    assert_close(db, 2 * a.T @ (a @ b), 1e-4)
    flat = stage(kina_types.check_file(file).module, "f").module
    assert sum(isinstance(each.op, ops.Parallel) for each in flat.functions[0].body.statements) == 3


@both_backends
def test_under_transformations_and_on_a_mesh(backend):
    m = load(OTHERS, backend=backend)
    a, w, bias = normal(17, 20), normal(18, 20), normal(18)
    assert_close(m.layer_gradient(a, w, bias), m.plain_gradient(a, w, bias), 1e-4)
    assert_close(m.stencil_tangent(a[0], a[1]), m.stencil(a[1]))
    assert_close(m.each_transposed(normal(2, 7, 3)), normal(2, 7, 3).transpose(0, 2, 1))
    assert_close(m.on_a_mesh(w, G={"data": 2}), w.T)


@pytest.mark.parametrize("path", [EXAMPLE, OTHERS])
def test_the_verifier_accepts_their_core(path):
    checked = kina_types.check(kir.write(kina_types.check_file(path).module), "again.kir")
    assert checked.diagnostics == []
    assert any(each.tile_sizes for each in checked.module.functions)


@pytest.mark.parametrize("name", ["layer_gradient", "stencil_tangent", "each_transposed"])
def test_a_transformed_kernel_claims_nothing_of_its_passes(name):
    flat = stage(kina_types.check_file(OTHERS).module, name).module
    assert verify(flat, flat=True) == []
    assert not any(isinstance(each.op, ops.Parallel) for each in nested(flat.functions[0].body))
