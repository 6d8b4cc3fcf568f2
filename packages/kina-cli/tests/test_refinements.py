"""Layouts, formats and structures, as `kina check` and `kina.load` report, show and run them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from cli_support import ROOT, assert_close, normal, python
from scipy import sparse

import kina
import kina_types
from kina import checking
from kina.cli import main
from kina.entry import declaration
from kina_ad import stage
from kina_types.core import kir

VERDICTS = Path(__file__).parent / "verdicts"
MARK = re.compile(r"#~ error (K\d*) ?(.*)")


@pytest.mark.parametrize("name", ["sharding", "sparse", "inference"])
def test_each_marked_line_has_its_error_and_no_other_has_any(name, capsys):
    path = VERDICTS / f"{name}.kina"
    lines = enumerate(path.read_text().splitlines(), 1)
    expected = {number: found.groups() for number, line in lines if (found := MARK.search(line))}
    assert main(["check", "--json", str(path)]) == 1
    found = json.loads(capsys.readouterr().out)["diagnostics"]
    assert [each["line"] for each in found] == list(expected), [each["message"] for each in found]
    for each, (code, words) in zip(found, expected.values(), strict=True):
        assert each["code"].startswith(code)
        assert words in each["message"]


BROKEN = "fn f[N](a: f32[N, N] is upper) -> f32[N, N] is lower { a }"


def test_loading_and_the_other_commands_refuse_what_check_does(tmp_path, capsys):
    with pytest.raises(kina.CompileError, match="K53"):
        kina.loads(BROKEN)
    (tmp_path / "f.kina").write_text(f"{BROKEN}\nfn main() {{ 1 }}")
    assert main(["run", str(tmp_path / "f.kina")]) == 1
    assert "K53" in capsys.readouterr().err


def test_an_imported_file_is_checked_and_its_formats_can_be_imported(tmp_path):
    (tmp_path / "shapes.kina").write_text(f"structure anti[N](i, j) = i + j == N - 1\n{BROKEN}")
    (tmp_path / "main.kina").write_text(
        "import shapes { anti }\nfn main[N](a: f32[N, N]) { keep(a, anti(N)) }"
    )
    (error,) = checking.check_file(tmp_path / "main.kina").diagnostics
    assert (Path(error.file).name, error.line) == ("shapes.kina", 2)


def test_a_kir_file_is_checked_in_the_same_way(tmp_path):
    typed = kina_types.check(BROKEN).module
    for module in (typed, stage(typed, "f").module):
        (tmp_path / "f.kir").write_text(kir.write(module))
        assert [each.code[:3] for each in checking.check_file(tmp_path / "f.kir").diagnostics] == ["K53"]


def test_a_program_without_refinements_imports_no_pass_of_theirs():
    script = (
        "import sys; from kina.cli import main; assert main(['check', sys.argv[1]]) == 0;"
        "print([name for name in ('kina_ad', 'kina_shard', 'kina_sparse') if name in sys.modules])"
    )
    assert python("-c", script, ROOT / "examples" / "gpt2.kina").communicate()[0] == "[]\n"


STRUCTS = """
struct Dense[I, O] { weight: f32[I, O], bias: f32[O] }
struct Net[D, L] { layers: List[Dense[D, D], L] }
"""


@pytest.mark.parametrize(
    "signature",
    [
        (
            "fn f[M: Mesh(a, b), B](x: f32[B @ M.a, 2] is partial(M.b))"
            " -> f32[B, 2] is replicated where B % M.a == 0"
        ),
        (
            "fn f[M: Mesh(a, b), N](x: f32[(N + 1) @ (M.b, M.a)]) -> f32[N + 1]"
            " where M.a * M.b >= 1, (N + 1) % (M.a * M.b) == 0"
        ),
        "fn f[N, Z: Pattern](x: f32[N, N] is bsr(2, 2, Z) and lower) -> f32[N, N] is bsr(2, 2, Z)",
        "fn f[N](x: (f32, List[f32[N, N] is banded(1, N), 2])) -> (f32, List[f32[N, N], 2])",
        "fn f[M: Mesh(a), P: Tree](x: P is replicated) -> P",
        "fn f[M: Mesh(a), L](x: Net[M.a, L] is replicated and (layers.weight: [_, M.a])) -> Net[M.a, L]",
        "fn f[M: Mesh(a), L](x: Net[M.a, L] is (layers.bias: replicated)) -> Net[M.a, L]",
    ],
)
def test_a_declaration_shows_its_refinements(signature):
    (function,) = kina_types.check(f"{STRUCTS}{signature} {{ stop_gradient(x) }}").module.functions
    assert declaration(function) == signature


HELPERS = """
effect Penalty { fn penalize(amount: f32) }
fn layer[B, D](x: f32[B, D], w: f32[D, D]) { penalize(sum(x * x)); tanh(x @ w) }
fn repeat[B, D](x: f32[B, D], w: f32[D, D], n: i64) -> f32[B, D] {
  if n > 0 { repeat(tanh(x @ w), w, n - 1) } else { x }
}
"""
TRANSFORMED = {
    "checkpoint": "grad(fn(t) { sum(checkpoint(fn(u) { tanh(x @ u) })(t)) })(w)",
    "loop": "grad(fn(t) { var y = x; for i in 0..3 { y = tanh(y @ t) }; sum(y) })(w)",
    "handler": "grad(fn(t) { sum(handle layer(x, t) { penalize(a) => resume() * a }) })(w)",
    "recursion": "grad(fn(t) { sum(repeat(t @ w, w, 2)) })(x)",
    "batch": "vmap(fn(row) { tanh(row @ w) })(x)",
    "forward": "jvp(fn(t) { tanh(x @ t) }, w, w).1",
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_transformation_gives_the_same_on_a_mesh_and_in_a_format(name):
    body = TRANSFORMED[name]
    module = kina.loads(
        f"""{HELPERS}
        fn plain[B, D](x: f32[B, D], w: f32[D, D]) {{ {body} }}
        fn stored[B, D](x: f32[B, D], w: f32[D, D] is csr) {{ {body} }}
        fn split[M: Mesh(a, b), B, D](x: f32[B @ M.a, D], w: f32[D, D @ M.b])
          where B % M.a == 0, D % M.b == 0
        {{ {body} }}""",
        backend="interpreter",
    )
    x, w = normal(6, 4), np.triu(normal(4, 4))
    expected = module.plain(x, w)
    assert_close(module.split(x, w, M={"a": 2, "b": 2}), expected, 1e-4)
    stored = module.stored(x, sparse.csr_array(w))
    if body.endswith(")(w)"):
        stored, expected = stored.toarray(), np.triu(expected)
    assert_close(stored, expected, 1e-4)
