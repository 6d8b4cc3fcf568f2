"""The command at a terminal: the REPL, colour, progress, Ctrl-C, and what it imports to start."""

import io
import os
import pty
import signal
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from cli_support import python

import kina
import kina_runtime
from kina import progress
from kina.cli import main

ENDLESS = """
fn spin(limit: f64) -> f64 { var x = f64(0); while x < limit { x += 1 }; x }
fn count[N](x: f32) -> f32 { var s = x; for i in 0..N { s = s * 0.5 + 1 }; s }
fn churn[N](x: f32[N, N], limit: f64) -> f32[N, N] {
  var y = x
  var n = f64(0)
  while n < limit { y = tanh(y @ x); n += 1 }
  y
}
fn split[M: Mesh(d), N](x: f64[N @ M.d], limit: f64) where N % M.d == 0 { x + spin(limit) }
fn main() { print("started"); spin(inf) }
"""


@pytest.fixture
def repl(monkeypatch, capsys):
    def run(text, backend="interpreter"):
        monkeypatch.setattr(sys, "stdin", io.StringIO(text))
        return main(["repl", "--backend", backend]), *capsys.readouterr()

    return run


def test_repl_keeps_declarations_and_values(repl):
    status, out, err = repl(
        """import std.nn { relu }
struct P[N] { w: f32[N] }
# Scales.
fn scale[N](p: P[N], x: f32[N])
  -> f32[N] {
  relu(p.w * x)
}
let n = 2
let (x, p) = (tensor([1.0, -2.0]),
  P(w = full([n], 3.0)))
sum(scale(p, x)) +
  1
:type scale
:type x[None, :]
let shift = fn(v) { v + x }
let x = 5.0
sum(shift(ones([n])))
var total = 0
for i in 0..4 { total += i }
total
let kept = compress(p.w, p.w > 0); print("once")
:t kept
fn scale(x: f32) { x * 10 }
scale(x)
"""
    )
    assert (status, err) == (0, "")
    assert out.splitlines() == [
        *("4.0", "fn scale[N](p: P[N], x: f32[N]) -> f32[N]", "f32[1, 2]"),
        *("1.0", "6", "once", "f32[2]", "50.0"),
    ]


def test_repl_errors_leave_the_session_whole(repl):
    status, out, err = repl(
        """var a = 1
fn f(x: i64) { x + 1 }
fn f(x: i64) { missing }
a = 7; require a < 0
let b = = 2
1 }
:what
f(a)
""",
        "jit",
    )
    assert (status, out) == (1, "2\n")
    assert all(each in err for each in ("K1200", "<repl>:1:16", "K7110", "K1060", "<repl>:1:9", ":what"))
    assert "repl__" not in err
    assert "K9010" not in err


def read_until(terminal, ending):
    seen = b""
    while ending not in seen:
        seen += os.read(terminal, 4096)
    return seen


def test_repl_remembers_lines_of_an_earlier_session(tmp_path):
    pytest.importorskip("readline")
    for keys in (b"20 + 22\n", b"\x10\x10\n"):  # Ctrl-P twice goes back past `:quit`.
        terminal, device = pty.openpty()
        script = (
            "import os; os.dup2(0, 1); from kina.cli import main; main(['repl', '--backend=interpreter'])"
        )
        child = python("-c", script, stdin=device, env={"XDG_STATE_HOME": str(tmp_path), "TERM": "xterm"})
        os.close(device)
        read_until(terminal, b"kina> ")
        os.write(terminal, keys)
        assert b"42" in read_until(terminal, b"kina> ")
        os.write(terminal, b":quit\n")
        assert (child.communicate()[1], child.returncode) == ("", 0)
        os.close(terminal)


@contextmanager
def stderr_on_a_terminal(monkeypatch):
    terminal, device = pty.openpty()
    with os.fdopen(device, "w") as stream, monkeypatch.context() as patch:
        patch.setenv("TERM", "xterm")
        patch.setattr(sys, "stderr", stream)
        yield terminal
    os.close(terminal)


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_colour(no_colour, monkeypatch, tmp_path, capsys):
    (file := tmp_path / "bad.kina").write_text("fn f() { x }")
    monkeypatch.setenv("NO_COLOR", no_colour)
    with stderr_on_a_terminal(monkeypatch) as terminal:
        main(["check", str(file)])
        assert (b"\x1b[1;31m" in read_until(terminal, b"1 error")) == (not no_colour)
    main(["check", str(file)])
    assert "\x1b" not in capsys.readouterr().err


def test_progress_is_shown_and_erased(monkeypatch):
    with stderr_on_a_terminal(monkeypatch) as terminal, progress.shown():
        with progress.doing("building"), progress.doing("compiling f"):
            read_until(terminal, b"compiling f (")
        print("end", file=sys.stderr, flush=True)
        assert b"\r\x1b[Kend" in read_until(terminal, b"end")


@pytest.mark.parametrize("backend", ["jit", pytest.param("mlir", marks=pytest.mark.toolchain)])
def test_ctrl_c_stops_a_call_and_leaves_it_usable(backend):
    m, x = kina.loads(ENDLESS, backend=backend), np.eye(64, dtype=np.float32)
    calls = (
        m.spin,
        lambda n: m.count(1.0, N=int(n)),
        lambda n: m.churn(x, n),
        lambda n: m.split(np.zeros(2), n, M={"d": 2}),
    )
    for call in calls:
        expected, live = call(3), kina_runtime.memory().live
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            call(2.0**52)
        del expected
        assert kina_runtime.memory().live <= live
        assert np.array_equal(call(3), call(3))
    assert m.spin(5000) == 5000


def test_ctrl_c_ends_the_command(tmp_path):
    (file := tmp_path / "endless.kina").write_text(ENDLESS)
    child = python("-m", "kina", "run", file)
    assert child.stdout.readline() == "started\n"
    child.send_signal(signal.SIGINT)
    assert (child.communicate(), child.returncode) == (("", ""), 130)


def test_ctrl_c_ends_code_that_never_polls():
    script = """
import ctypes, os, signal, threading
from kina.commands import interrupts
with interrupts.enforced():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    ctypes.CDLL(None).sleep(600)
"""
    child = python("-c", script)
    assert (child.communicate(), child.returncode) == (("", ""), 130)


@pytest.mark.parametrize(
    ("word", "unwanted"),
    [("--help", "kina_syntax kina_types lark numpy"), ("check", "numpy z3 llvmlite kina_ad kina_runtime")],
)
def test_a_command_imports_only_what_it_needs(word, unwanted, tmp_path):
    (file := tmp_path / "small.kina").write_text("fn f[N](x: f32[N]) { x * 2 }")
    report = python("-X", "importtime", "-m", "kina", word, file).communicate()[1]
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "kina.cli" in imported
    assert not imported & set(unwanted.split())


@pytest.mark.parametrize(
    ("word", "cure"), [("chek", "`kina check`"), ("format", "`kina fmt`"), ("a.kina", "`kina run a.kina`")]
)
def test_a_misspelt_command(word, cure, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([word])
    assert cure in capsys.readouterr().err
