"""What is fuzzed: for each kind of input, its seeds, how to damage one, and what must hold of any.

test_fuzz.py runs these from fixed seeds, and `python -m tools.fuzz` under atheris.
"""

import contextlib
import io
import json
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

import kina
import kina_types
from kina import checking
from kina.commands import UsageError, values
from kina_syntax import Source, parse, render
from kina_types.core import kir

_HERE = Path(__file__).parent
_TOKEN = re.compile(r"[^\W\d]\w*|\d[\w.]*|->|=>|\.\.\.?|[=!<>+*/-]=|//|\*\*|\"[^\"\n]*\"|\s+|.", re.S)
_DECLARATION = re.compile(r"^(?=(?:fn|kernel|struct|const|type|effect|format|structure|import) )", re.M)
_NUMBERS = ["0", "1", "2", "3", "16", "-1", "0.5", "1e39", "4294967296", "9223372036854775807", "9" * 30]
_ODD = ["None", "()", "[]", "true", '"s"', "_", "é", "...", "*", "?", "f32", "i64", "bool", "\0", "\ud800"]
_ODD += ["def", "import", "from", "np.", ".T", "dim=", "/", "lambda", "elif", "kernel", "is", "with", "->"]


class Target(NamedTuple):
    seeds: Callable[[], list[bytes]]
    mutate: Callable[[bytes, Random], bytes]
    run: Callable[[bytes], None]


def _text(data):
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return data.decode("latin-1")


@cache
def _programs():
    """Each function of the tests and examples, with only the declarations that it needs."""
    found = []
    for path in sorted([*_HERE.rglob("*.kina"), *(_HERE.parents[2] / "examples").glob("*.kina")]):
        parts = _DECLARATION.split(re.sub(r" *#.*", "", path.read_text("utf-8")))[1:]
        words = [re.findall(r"\w+", part) for part in parts]
        names = [set(each[1:] if each[0] in ("import", "effect") else each[1:2]) for each in words]
        for root in (at for at, each in enumerate(words) if each[0] in ("fn", "kernel")):
            kept = [root]
            for at in kept:
                kept += [i for i, own in enumerate(names) if i not in kept and own.intersection(words[at])]
            found.append("".join(parts[at] for at in sorted(kept)).encode())
    return [each for each in dict.fromkeys(found) if len(each) < 1200]


def _refined():
    return [each for each in _programs() if re.search(rb"Mesh| is |route|kernel|requires|target has", each)]


@cache
def _cores():
    modules = (kina_types.check(each.decode()).module for each in _programs()[::3] if b"import" not in each)
    return [kir.write(module).encode() for module in modules if module]


def _kind(token):
    return token[:1].isdigit(), token[:1].isupper(), token[:1].islower(), token in "()[]{},:", token.isspace()


def _group_end(tokens, start):
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in "([{") - (tokens[at] in ")]}")
        if depth <= 0:
            return at + 1
    return len(tokens)


def _token_mutator(seeds):
    """Most changes keep the brackets matched and the kind of a token, so as to get past the parser."""

    def mutate(data, random):
        tokens = _TOKEN.findall(_text(data)) or ["x"]
        for _ in range(random.choice((1, 1, 1, 2, 3))):
            donor = tokens if random.random() < 0.7 else _TOKEN.findall(_text(random.choice(seeds())))
            places = [at for at, each in enumerate(tokens) if each.strip() and each not in ")]},:"] or [0]
            at, roll = random.choice(places), random.random()
            end = _group_end(tokens, at)
            alike = [i for i, each in enumerate(donor) if _kind(each) == _kind(tokens[at])]
            alike = [i for i in alike if donor[i] not in ")]},:"] or [0]
            other = random.choice(alike)
            if roll < 0.6:
                tokens[at:end] = donor[other : _group_end(donor, other)]
            elif roll < 0.75:
                tokens[at:end] = [random.choice(_NUMBERS + _ODD)]
            elif roll < 0.82:
                tokens[at:end] = [" "]
            elif roll < 0.88:
                tokens[end:end] = [random.choice((", ", " ")), *tokens[at:end]]
            elif roll < 0.91:
                tokens = tokens[: at + 1] if random.random() < 0.5 else tokens[at : at + random.randint(1, 6)]
            elif roll < 0.97:
                lines = "".join(tokens).splitlines(keepends=True)
                lines.insert(random.randrange(len(lines)), random.choice("".join(donor).split("\n")) + "\n")
                tokens = _TOKEN.findall("".join(lines))
            else:
                tokens[at : at + 1] = [random.choice(donor)]
        return "".join(tokens).encode("utf-8", "surrogatepass")

    return mutate


def _mutate_bytes(data, random):
    """The first byte names the format, and stays."""
    body = bytearray(data[1:])
    for _ in range(random.choice((1, 1, 2, 4))):
        at = random.randrange(min(len(body), random.choice((128, 1 << 20))) + 1)
        odd = random.choice([b"", b"9", b"-", b"\xff\xff", *(bytes([each]) for each in b',;"\n[{\0e.')])
        new = random.choice([odd, random.randbytes(1), random.choice(_NUMBERS).encode(), body[: at % 16]])
        body[at : at + random.choice((0, 1, len(new), len(new), len(body)))] = new
    return data[:1] + bytes(body)


def _sound(diagnostics):
    for each in diagnostics:
        assert not each.code.startswith("K9"), render(each)
        assert 0 <= each.span.start <= each.span.end <= len(each.span.source.text), each.title
        json.dumps([render(each), each.to_json()])


def _parse(data):
    _sound(parse(Source("fuzz.kina", _text(data)))[1])


def _check(data):
    checked = checking.check(_text(data))
    _sound(checked.diagnostics)
    assert checked.ok != any(each.severity == "error" for each in checked.diagnostics)


def _check_core(data):
    with _file("fuzz.kir", data) as path:
        _sound(checking.check_file(path).diagnostics)


@contextlib.contextmanager
def _file(name, data):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(data)
        yield path


_SUFFIXES = (".npy", ".npz", ".safetensors", ".mtx", ".csv", ".json", ".safetensors.index.json")


@cache
def _files():
    from safetensors.numpy import save
    from scipy import sparse

    def saved(function, *arguments, **keywords):
        function(file := io.BytesIO(), *arguments, **keywords)
        return file.getvalue()

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    files = [
        (".npy", saved(np.save, np.asfortranarray(x.astype(">f4")))),
        (".npz", saved(np.savez, a=x, b=x > 1)),
        (".npz", saved(np.savez_compressed, a=x)),
        (".npz", saved(sparse.save_npz, sparse.csr_array(x), compressed=False)),
        (".safetensors", save({"a": x, "b.0": x.astype(np.int64)})),
        (".mtx", b"%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n1 1 1.5\n3 2 -2\n"),
        (".mtx", b"%%MatrixMarket matrix array integer general\n2 1\n1\n2\n"),
        (".csv", b'\xef\xbb\xbfa;"b c"\r\n1,5;2\r\n3;-4e2\r\n\r\n'),
        (".csv", b"1,2,3\n4,nan,6\n"),
        (".json", b'{"w": [[1, 2.5], [3, 4]], "h": [{"b": true}, {"b": false}]}'),
        (".safetensors.index.json", b'{"metadata": {}, "weight_map": {"a": "one.safetensors"}}'),
    ]
    return [bytes([_SUFFIXES.index(suffix)]) + content for suffix, content in files]


def _read(data):
    with _file("fuzz" + _SUFFIXES[(data or b"\0")[0] % len(_SUFFIXES)], data[1:]) as path:
        kina.write(path.with_name("one.safetensors"), {"a": np.zeros(2)})
        with contextlib.suppress(kina.DataError):
            kina.read(path)


@cache
def _taker():
    text = "struct P[N] { w: f32[N, 2], n: i32 }\nfn f[N](p: P[N]) -> i32 { p.n }"
    return kina_types.check(text).module.functions[0], kina.loads(text, backend="interpreter").f


def _literals():
    return [b"{'w': [[1, -2.5], [inf, nan]], 'n': 3}", b'{"w": [(1e3, 0x1f)], "n": true}']


def _pass_literal(data):
    function, entry = _taker()
    # The brace keeps it from being taken for the name of a file.
    with contextlib.suppress(UsageError, kina.ArgumentError):
        entry(**values.read_all(function, {"p": "{" + _text(data[1:])}))


TARGETS = {
    "parser": Target(_programs, _token_mutator(_programs), _parse),
    "checker": Target(_programs, _token_mutator(_programs), _check),
    "refinements": Target(_refined, _token_mutator(_refined), _check),
    "kir": Target(_cores, _token_mutator(_cores), _check_core),
    "data": Target(_files, _mutate_bytes, _read),
    "literals": Target(_literals, _token_mutator(_literals), _pass_literal),
}
