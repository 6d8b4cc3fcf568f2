"""Fuzzes one of Kina's readers under atheris, and saves an input for each distinct fault."""

import argparse
import sys
import traceback
import zlib
from importlib import import_module
from pathlib import Path
from random import Random

import atheris

_TESTS = Path(__file__).parents[2] / "packages/kina-cli/tests"
_INSTRUMENTED = ["kina", "kina_syntax", "kina_types", "kina_runtime", "kina_shard", "kina_sparse"]
_LONGEST = 20_000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("target", choices=("parser", "checker", "refinements", "kir", "data", "literals"))
    parser.add_argument("folder", type=Path, help="keeps the corpus between runs, and the faults")
    parser.add_argument("--seconds", type=int, default=60, help="default: %(default)s")
    options = parser.parse_args()

    sys.path.insert(0, str(_TESTS))
    # Never left, since Kina imports much of itself on first use.
    atheris.instrument_imports(include=_INSTRUMENTED).__enter__()
    target = import_module("fuzzing").TARGETS[options.target]
    corpus, faults = options.folder / options.target, options.folder / "faults"
    for folder in (corpus, faults):
        folder.mkdir(parents=True, exist_ok=True)
    for seed in target.seeds():
        (corpus / f"seed-{zlib.crc32(seed):08x}").write_bytes(seed)

    def run(data: bytes) -> None:
        try:
            target.run(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{frame.filename}:{frame.lineno}" + (str(error)[:80] if frame.name == "_sound" else "")
            path = faults / f"{options.target}-{zlib.crc32(cause.encode(errors='replace')):08x}"
            if not path.exists():
                path.write_bytes(data)
                print(f"FAULT {path}\n{traceback.format_exc(-3)}", file=sys.stderr)

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        changed: bytes = target.mutate(data, Random(seed)) if seed % 8 else atheris.Mutate(data, most)
        return changed[:most]

    flags = [f"-max_total_time={options.seconds}", f"-max_len={_LONGEST}", f"-artifact_prefix={faults}/"]
    atheris.Setup([sys.argv[0], str(corpus), "-timeout=60", *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
