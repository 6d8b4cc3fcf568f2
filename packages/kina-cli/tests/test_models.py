"""The pretrained models of examples/, at tiny sizes with random weights, against NumPy."""

import contextlib
import importlib
import json
import re
import sys
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from allocation_support import count_requests
from cli_support import ROOT, assert_close, both_backends, load, normal
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, softmax
from test_programs import gpt2, gpt2_weights

import kina
import kina_ad
import kina_types
from kina_types.core.walk import nested

EXAMPLES = ROOT / "examples"
# Enough that the loop over them is not unrolled, as at full size.
LAYERS = 6


def llama_weights(width=10, hidden=14, groups=2, repeats=3, features=4):
    queries, keys = groups * repeats * features, groups * features
    parts = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    shapes = {"embed_tokens": (50, width), "norm": (width,)}
    shapes |= {f"layers.{layer}.{part}": shape for layer in range(LAYERS) for part, shape in parts.items()}
    return {
        f"model.{key}.weight": (0.5 * normal(*shape, seed=seed)).astype(ml_dtypes.bfloat16)
        for seed, (key, shape) in enumerate(shapes.items())
    }


def llama(weights, tokens, features):
    def w(name):
        return weights[f"model.{name}.weight"].astype(np.float64)

    def norm(name, x):
        return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5) * w(name)

    def heads(name, x):
        return np.split(x @ w(name).T, len(w(name)) // features, -1)

    def rotate(x):
        real, imaginary = np.split(x, 2, -1)
        angles = np.outer(np.arange(len(x)), 1e5 ** (-np.arange(0, features, 2) / features))
        turned = (real + 1j * imaginary) * np.exp(1j * angles)
        return np.hstack([turned.real, turned.imag])

    x = w("embed_tokens")[tokens]
    for h in (f"layers.{layer}" for layer in range(LAYERS)):
        qs, ks, vs = (heads(f"{h}.self_attn.{part}_proj", norm(f"{h}.input_layernorm", x)) for part in "qkv")
        ks, vs = (np.repeat(shared, len(qs) // len(shared), 0) for shared in (ks, vs))
        mixed = [
            softmax(np.where(np.tri(len(x)), rotate(q) @ rotate(k).T / features**0.5, -np.inf), -1) @ v
            for q, k, v in zip(qs, ks, vs, strict=True)
        ]
        x = x + np.hstack(mixed) @ w(f"{h}.self_attn.o_proj").T
        gate, up = (
            norm(f"{h}.post_attention_layernorm", x) @ w(f"{h}.mlp.{p}_proj").T for p in ("gate", "up")
        )
        x = x + (gate * expit(gate) * up) @ w(f"{h}.mlp.down_proj").T
    return norm("norm", x) @ w("embed_tokens").T


# Each gives weights, keywords, the model in NumPy, and the cache's bytes for one position of one layer's
# keys.
def tiny_gpt2(wide=False):
    width = 128 if wide else 12
    weights = gpt2_weights(width, LAYERS)
    if wide:
        weights["wpe.weight"] = normal(100, width)
    return weights, {"H": 2}, partial(gpt2, weights, layers=LAYERS, heads=2), 4 * width


def tiny_llama(wide=False):
    features = 64 if wide else 4
    weights = llama_weights(128, 128, features=features) if wide else llama_weights()
    return weights, {"E": features}, partial(llama, weights, features=features), 4 * 2 * features


MODELS = {"gpt2_generation": tiny_gpt2, "smollm2": tiny_llama}

# Makes the decoding loop follow a given text, and keeps the logits that it offers on the way.
FOLLOW = """
fn follow[{generics}, S, N](p: {model}, prompt: Index[V][S], text: Index[V][N]) -> f32[N, V]
  where S >= 1, N >= 1, {facts}
{{
  var (offered, done) = (zeros([N, V]), 0)
  let choose = fn(logits) {{
    let i = as_index(done, N)
    offered[i] = logits
    done += 1
    text[i]
  }}
  let _ = generate(p, prompt, choose, N = N{keywords})
  offered
}}
"""
FOLLOWERS = {
    "gpt2_generation": "import gpt2 { Gpt2 }\nimport gpt2_generation { generate }"
    + FOLLOW.format(
        generics="V, C, D, L, H",
        model="Gpt2[V, C, D, L]",
        facts="D % H == 0, S + N - 1 <= C",
        keywords=", H = H",
    ),
    "smollm2": "import smollm2 { Llama, generate }"
    + FOLLOW.format(
        generics="V, D, F, L, G, R, E", model="Llama[V, D, F, L, G, R, E]", facts="", keywords=""
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_decoding_equals_the_full_pass_and_never_copies_the_cache(name, monkeypatch):
    requests = count_requests(monkeypatch)
    with contextlib.chdir(EXAMPLES):
        follow = kina.loads(FOLLOWERS[name], backend="counting").follow
    text = np.random.default_rng(0).integers(50, size=100)

    weights, sizes, reference, _ = MODELS[name]()
    for given, length in [(1, 2), (1, 17), (5, 12), (16, 17)]:
        logits = follow(weights, text[:given], text[given:length], **sizes)
        assert_close(logits, reference(text[: length - 1])[given - 1 :], 1e-4)

    # At these sizes one layer's keys outweigh every temporary, and so does each matrix of a layer.
    # A kernel's workspace has the same size in any model.
    workspaces = set(requests)
    weights, sizes, _, position = MODELS[name](wide=True)
    for length in (40, 80):
        requests.clear()
        follow(weights, text[:1], text[1:length], **sizes)
        large = [size for size in requests if size >= 32 * position and size not in workspaces]
        assert len(large) == 2
        assert sum(large) < 1.2 * 2 * LAYERS * length * position


@pytest.mark.parametrize("name", MODELS)
def test_greedy_sampled_and_stopped(name, capsys):
    model = load(EXAMPLES / f"{name}.kina", backend="interpreter")
    weights, sizes, reference, _ = MODELS[name]()
    prompt = [3, 49, 0]
    greedy = model.greedy(weights, prompt, N=5, **sizes).tolist()
    assert greedy == reference(prompt + greedy)[2:-1].argmax(-1).tolist()

    def stream(temperature, stop=-1, seed=0):
        tokens = model.stream(weights, prompt, temperature, stop, N=5, seed=seed, **sizes).tolist()
        return tokens, list(map(int, capsys.readouterr().out.split()))

    assert stream(0) == stream(1e-30) == (greedy, greedy)
    drawn, printed = stream(5)
    assert drawn == printed == stream(5)[0] != stream(5, seed=1)[0]
    assert stream(5, stop=drawn[1]) == (drawn[:1] + drawn[1:2] * 4, drawn[:2])


@pytest.mark.parametrize("name", MODELS)
def test_the_code_that_streams_does_not_grow_with_the_layers(name):
    module = kina_types.check_file(EXAMPLES / f"{name}.kina").module
    staged = (kina_ad.stage(module, "stream", kina_ad.Specialisation(sizes={"L": n})) for n in (LAYERS, 30))
    few, many = (len(list(nested(each.module.functions[0].body))) for each in staged)
    assert few == many


@pytest.mark.parametrize("name", MODELS)
def test_a_cache_one_position_short_is_refused(name):
    text = re.sub(
        r"(empty_cache\(L, ., S \+ N) - 1", r"\1 - 2", (EXAMPLES / f"{name}.kina").read_text("utf-8")
    )
    with contextlib.chdir(EXAMPLES), pytest.raises(kina.CompileError, match=r"P \+ S <= N"):
        kina.loads(text.replace("N >= 1", "N >= 2"))


def test_gpt2_refuses_more_tokens_than_it_has_positions():
    model = load(EXAMPLES / "gpt2_generation.kina", backend="interpreter")
    with pytest.raises(kina.ArgumentError, match="<= C"):
        model.greedy(gpt2_weights(12, LAYERS), [1, 2, 3], N=15, H=2)


@both_backends
def test_smollm2(backend):
    weights, sizes, reference, _ = tiny_llama()
    for tokens in ([7], [3, 49, 0, 7, 7, 21, 5]):
        logits = load(EXAMPLES / "smollm2.kina", backend=backend).forward(weights, tokens, **sizes)
        assert_close(logits, reference(tokens), 1e-4)


def resnet(images, channels=2, classes=7):
    """The logits, and the weights that it made up on the way."""
    weights = {}

    def w(key, *shape):
        return weights.setdefault(key, normal(*shape, seed=len(weights)))

    def patches(x, size, stride, fill=0):
        padded = np.pad(x, [(0, 0)] * 2 + [(size // 2,) * 2] * 2, constant_values=fill)
        return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def layer(conv, norm, x, out, size, stride=1):
        y = np.einsum(
            "bchwij,ocij->bhwo", patches(x, size, stride), w(f"{conv}.weight", out, x.shape[1], size, size)
        )
        variance = weights[f"{norm}.running_var"] = y.var((0, 1, 2)).astype(np.float32) + 1
        y = (y - w(f"{norm}.running_mean", out)) / np.sqrt(variance + 1e-5)
        return np.moveaxis(y * w(f"{norm}.weight", out) + w(f"{norm}.bias", out), -1, 1)

    x = patches(layer("conv1", "bn1", images.astype(np.float64), channels, 7, 2).clip(0), 3, 2, -np.inf).max(
        (4, 5)
    )
    for stage, block in np.ndindex(4, 2):
        name, out, stride = f"layer{stage + 1}.{block}", channels << stage, 2 if stage and not block else 1
        y = layer(f"{name}.conv1", f"{name}.bn1", x, out, 3, stride).clip(0)
        if stride == 2:
            x = layer(f"{name}.downsample.0", f"{name}.downsample.1", x, out, 1, 2)
        x = (x + layer(f"{name}.conv2", f"{name}.bn2", y, out, 3)).clip(0)
    return x.mean((2, 3)) @ w("fc.weight", classes, 8 * channels).T + w("fc.bias", classes), weights


@both_backends
def test_resnet18(backend):
    for images in (normal(2, 3, 37, 70), normal(1, 3, 1, 1)):
        expected, weights = resnet(images)
        assert_close(
            load(EXAMPLES / "resnet18.kina", backend=backend).forward(weights, images), expected, 1e-4
        )


class Letters:
    """A tokenizer of 50 tokens, each a byte. Two of them make an é."""

    BYTES = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTU é".encode()

    def encode(self, text):
        return SimpleNamespace(ids=[max(self.BYTES.find(byte), 0) for byte in text.encode()])

    def decode(self, tokens):
        return bytes(self.BYTES[token] for token in tokens).decode(errors="replace")


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs a command with a tiny GPT-2 in place of the hub's models, and gives what it prints."""
    config = {"n_positions": 16, "n_head": 2, "eos_token_id": -1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    kina.write(tmp_path / "model.safetensors", gpt2_weights(12, LAYERS))
    hub = SimpleNamespace(hf_hub_download=lambda _, file: tmp_path / file)
    tokenizers = SimpleNamespace(Tokenizer=SimpleNamespace(from_file=lambda _: Letters()))
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    monkeypatch.setitem(sys.modules, "tokenizers", tokenizers)
    monkeypatch.setattr(kina, "load", load)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(*words):
        monkeypatch.setattr(sys, "argv", [*words, "--backend", "interpreter"])
        script = importlib.import_module(words[0])
        script.run(script.main)
        return capsys.readouterr()

    return run


def test_a_command_continues_its_prompt_as_far_as_there_is_room(example):
    tokens, reference = Letters().encode("Once upon a").ids, tiny_gpt2()[2]
    while len(tokens) <= 16:
        tokens.append(reference(tokens)[-1].argmax())
    printed, note = example("gpt2", "Once upon a")
    assert printed == Letters().decode(tokens) + "\n"
    assert "it can add only 6" in note
    sampling = ("gpt2", "Once", "--tokens", "4", "--temperature", "5", "--seed")
    assert example(*sampling, "1") == example(*sampling, "1") != example(*sampling, "2")


@pytest.mark.usefixtures("example")
def test_text_is_shown_as_soon_as_its_characters_are_whole(capsys):
    printer = importlib.import_module("model_support").TokenPrinter(Letters(), sys.stdout)
    shown = []
    for token in Letters().encode("aébé").ids[:-1]:
        print(token, file=printer, flush=True)
        shown.append(capsys.readouterr().out)
    printer.finish()
    assert [*shown, capsys.readouterr().out] == ["a", "", "é", "b", "", "\N{REPLACEMENT CHARACTER}\n"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["gpt2", ""], "prompt: it is empty"),
        (["smollm2", " "], "prompt: it is empty"),
        (["gpt2", "caf\udce9"], "not valid text"),
        (["gpt2", "a" * 17], "has 17 tokens, and openai-community/gpt2 reads at most 16"),
        (["gpt2", "--temperature", "nan"], "nan is not a number from 0 up"),
        (["gpt2", "--tokens", "0"], "1 or more"),
    ],
)
def test_bad_words_are_refused(example, capsys, words, complaint):
    with pytest.raises(SystemExit) as stopped:
        example(*words)
    assert complaint in f"{stopped.value} {capsys.readouterr().err}"


@pytest.mark.parametrize(
    ("script", "module", "package"),
    [
        ("gpt2", "tokenizers", "tokenizers"),
        ("smollm2", *["huggingface_hub"] * 2),
        ("resnet18", "PIL.Image", "pillow"),
    ],
)
def test_a_missing_package_is_named(example, monkeypatch, script, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match=f"pip install {package}"):
        example(script, "word")


def test_a_failed_download_is_explained(example):
    def offline(*_):
        raise ConnectionError("no route to host")

    sys.modules["huggingface_hub"].hf_hub_download = offline
    with pytest.raises(SystemExit, match=r"cannot download config\.json .* needs the network\n  no route"):
        example("smollm2")
