"""The generated module: its kernels, each written once, and its text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kina_hw.targets import Target
from kina_hw.triton import prelude
from kina_hw.triton.attention import Visible
from kina_hw.triton.writer import Tiling, Writer
from kina_syntax import Diagnostic
from kina_types.core import ir
from kina_types.core.types import DType

_HEADER = '''"""Triton kernels for {target}, written by Kina. `run` takes a kina_runtime.gpu Device."""

from functools import lru_cache

import triton
import triton.language as tl
from triton.language.extra import libdevice

SHARED_BYTES = {shared}
# Each operation rounds by itself, subnormal numbers are kept, and integers wrap.
OPTIONS = {{"enable_fp_fusion": False, "enable_reflect_ftz": False, "sanitize_overflow": False}}'''


@dataclass(frozen=True, slots=True)
class Signature:
    """Enough to compile a kernel without calling it. Its parameters are the pointers, then sizes."""

    name: str
    pointers: tuple[DType, ...]
    tiling: Tiling


@dataclass(frozen=True, slots=True)
class Source:
    text: str
    kernels: tuple[Signature, ...]
    warnings: Sequence[Diagnostic]


class Module:
    def __init__(self, target: Target, visible: Mapping[ir.Value, Visible]) -> None:
        self.target, self.visible = target, visible
        self.signatures: dict[Signature, None] = {}
        self._names: dict[tuple[str, tuple[DType, ...]], str] = {}
        self._texts: dict[str, str] = {}

    def kernel(self, stem: str, remark: str, out: Writer, pointers: Sequence[DType], tiling: Tiling) -> str:
        """The name of the kernel, or of an earlier one that differs only in its names."""
        numbers: dict[str, int] = {}
        text = out.finish("", "", tiling.constants)
        form = re.sub(r"\b\w+_\d+\b", lambda name: f"%{numbers.setdefault(name[0], len(numbers))}", text)
        key = form, tuple(pointers)
        if key not in self._names:
            name = self._names[key] = f"{stem}{len(self._names)}"
            self._texts[name] = out.finish(name, remark, tiling.constants)
            self.signatures[Signature(name, tuple(pointers), tiling)] = None
        return self._names[key]

    def finish(self, functions: Sequence[str], warnings: Sequence[Diagnostic]) -> Source:
        mentioned = set(re.findall(r"\w+", "\n".join(functions)))
        parts = [*[text for name, text in self._texts.items() if name in mentioned], *functions]
        header = _HEADER.format(target=self.target.name, shared=self.target.shared_bytes)
        text = "\n\n\n".join([header, *prelude.functions_for("\n".join(parts)), *parts]) + "\n"
        return Source(
            text, tuple(each for each in self.signatures if f"\ndef {each.name}(" in text), warnings
        )
