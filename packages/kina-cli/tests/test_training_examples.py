"""The training examples learn, save what they learn, and refuse bad input in a sentence."""

import importlib
import io
import re
import sys
from functools import reduce

import numpy as np
import pytest
from cli_support import ROOT, assert_close, load
from test_programs import gpt2, gpt2_weights

import kina

SENTENCE = "the naïve fox jumps over the lazy dog.\n"
SMALL = "--layers 1 --width 32 --heads 2 --context 8 --batch 8 --length 39"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs a command in a new directory, and gives what it prints and the losses that it shows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    (tmp_path / "fox.txt").write_text(SENTENCE * 40, "utf-8")

    def run(command):
        monkeypatch.setattr(sys, "argv", command.split())
        script = importlib.import_module(sys.argv[0])
        script.run(script.main)
        printed, shown = capsys.readouterr()
        assert re.fullmatch(r"((epoch|step) +\d+/\d+  loss [\d.]+  \d+ s\n)*", shown)
        return printed, [float(loss) for loss in re.findall(r"loss (\S+)", shown)]

    return run


def test_the_classifier_learns_to_read_digits(example):
    printed, losses = example("digits --epochs 10")
    assert losses[-1] < losses[0] / 5
    [accuracy] = re.findall(r"held-out images: (.*)%", printed)
    assert float(accuracy) > 93
    assert example("digits --epochs 0 --load digits.safetensors") == (
        printed.splitlines(keepends=True)[-1],
        [],
    )


def test_the_classifier_says_where_its_data_come_from(example, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(SystemExit, match="pip install scikit-learn"):
        example("digits")


def test_the_gpt_learns_a_sentence_by_heart(example):
    sampling = "--temperature 0.1 --prompt the"
    printed, losses = example(
        f"char_gpt fox.txt {SMALL} --steps 200 --rate 0.01 {sampling} --backend interpreter"
    )
    assert losses[-1] < losses[0] / 5
    assert printed.split("\n\n", 1)[1][:-1] in SENTENCE * 3
    again, _ = example(
        f"char_gpt fox.txt --load char_gpt.safetensors --steps 0 --length 39 {sampling} --backend interpreter"
    )
    assert again == printed.removeprefix("saved char_gpt.safetensors\n")


@pytest.mark.parametrize(
    ("content", "options", "complaint"),
    [
        (None, "", "cannot read given.txt: No such file"),
        (b"", "", "given.txt is empty"),
        (b"abc" * 100, "", "too short: it has 300 characters, and a context of 64 needs 650"),
        (b"caf\xe9 " * 500, "", "not UTF-8 text: byte 3 is 0xe9"),
        (b"abc" * 500, "--prompt abz", "the prompt has characters that the model does not know: 'z'"),
        (b"abc" * 500, "--load absent.safetensors", "absent.safetensors"),
        (b"abc" * 500, "--load other.safetensors", "not a model that this example saved"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_gpt_refuses_bad_files(example, tmp_path, content, options, complaint):
    kina.write("other.safetensors", {"x": np.zeros(2)})
    if content is not None:
        (tmp_path / "given.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=f"^error: .*{complaint}"):
        example(f"char_gpt given.txt {options}")


@pytest.mark.parametrize(
    "options",
    [
        "--steps -1",
        "--batch 0",
        "--rate nan",
        "--dropout 1",
        "--heads 5",
        "--save a/b.safetensors",
        "--save b",
    ],
)
def test_bad_options_are_refused_before_training(example, capsys, options):
    with pytest.raises(SystemExit):
        example(f"char_gpt fox.txt {options}")
    assert options.split()[0] in capsys.readouterr().err.splitlines()[-1]


def test_a_terminal_gets_one_line_that_is_redrawn(example, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    with importlib.import_module("training_support").Progress("step", 4) as progress:
        progress.show(1, 2.5)
        progress.show(4, 0.5)
    assert re.fullmatch(
        r"\r\[#{5} {15}\] step 1/4  loss 2.5000.*\r\[#{20}\] step 4/4.*\n", terminal.getvalue()
    )


def test_gpt2s_gradient_and_steps():
    """The gradient is NumPy's rate of change, and the loop in Kina takes the same steps as one in Python."""
    model = load(ROOT / "examples/gpt2_training.kina", backend="interpreter")
    weights = {key: value for key, value in gpt2_weights(8, 1).items() if not key.endswith(".attn.bias")}
    text = np.array([3, 49, 0, 7, 7, 3])

    def loss(key, step):
        logits = gpt2({**weights, key: weights[key] + step}, text[:-1], 1, 2)
        return np.mean(np.log(np.exp(logits).sum(-1)) - logits[np.arange(5), text[1:]])

    _, slopes = model.gradient(weights, text, H=2)
    for key, value in weights.items():
        slope = reduce(lambda tree, part: tree[int(part) if part.isdigit() else part], key.split("."), slopes)
        step = 1e-3 * np.random.default_rng(0).standard_normal(value.shape)
        assert np.sum(slope * step) == pytest.approx(
            (loss(key, step) - loss(key, -step)) / 2, rel=0.01, abs=1e-6
        )

    _, losses = model.train(weights, np.tile(text, (4, 1)), 0.01, H=2)
    assert all(np.diff(losses) < 0)
    p, state = weights, model.start(weights)
    for expected in losses:
        p, state, value = model.step(p, state, text, 0.01, H=2)
        assert_close(value, expected)
