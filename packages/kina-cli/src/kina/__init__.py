"""Kina from Python: `kina.load("model.kina").forward(kina.read("model.safetensors"), tokens)`.

Each name is imported on first use, so that `kina --help` and `kina check` do not wait for NumPy.
"""

from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kina.errors import CompileError, CompileWarning
    from kina.loading import Module, load, loads
    from kina_runtime import ArgumentError, DataError, RunError, Shard, read, write

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "CompileError",
    "CompileWarning",
    "DataError",
    "Module",
    "RunError",
    "Shard",
    "load",
    "loads",
    "read",
    "write",
]

_HOMES = {
    **dict.fromkeys(("CompileError", "CompileWarning"), "kina.errors"),
    **dict.fromkeys(("Module", "load", "loads"), "kina.loading"),
    **dict.fromkeys(("ArgumentError", "DataError", "RunError", "Shard", "read", "write"), "kina_runtime"),
}


def load_ipython_extension(shell: object) -> None:
    """`%load_ext kina` calls this, which adds the cell magic `%%kina`."""
    import_module("kina.notebook").register(shell)


if not TYPE_CHECKING:  # A type checker would take every misspelt name for one of these.

    def __getattr__(name):
        if name == "torch":
            return import_module("kina.torch")
        if name not in _HOMES:
            raise AttributeError(f"module 'kina' has no attribute {name!r}")
        home = _HOMES[name]
        # Importing the compiler makes many objects and no garbage.
        with (
            import_module("kina_syntax.collector").uncollected() if home == "kina.loading" else nullcontext()
        ):
            globals()[name] = getattr(import_module(home), name)
        return globals()[name]

    def __dir__():
        return [*__all__, "__version__"]
