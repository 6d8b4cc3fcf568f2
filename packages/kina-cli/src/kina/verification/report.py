"""The findings of `kina verify`, as a table and as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias

from kina_syntax import Span

Status: TypeAlias = Literal["proved", "tested", "not covered", "failed"]


@dataclass(frozen=True, slots=True)
class Item:
    """`place` and `counterexample` belong to a failure. `counts` repeats the numbers in `detail`."""

    name: str
    status: Status
    detail: str
    place: str | None = None
    counterexample: dict[str, int] | None = None
    counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Report:
    """`choices` are what the code is specialised to, whether given or chosen."""

    function: str
    target: str
    choices: dict[str, str]
    items: tuple[Item, ...]

    @property
    def failed(self) -> bool:
        return any(item.status == "failed" for item in self.items)

    def data(self) -> dict[str, object]:
        return {"version": 1, **asdict(self), "failed": self.failed}

    def __str__(self) -> str:
        width = max(len(item.name) for item in self.items)
        lines = [
            f"{self.function} for {self.target}" + (f", with {spelt(self.choices)}" * bool(self.choices))
        ]
        for item in self.items:
            lines.append(f"  {item.status.upper():<11}  {item.name:<{width}}  {item.detail}")
            more = (
                item.place and f"at {item.place}",
                item.counterexample and f"with {spelt(item.counterexample)}",
            )
            lines += [f"{'':<{width + 17}}{line}" for line in more if line]
        return "\n".join(lines)


def spelt(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def place_of(span: Span | None) -> str | None:
    return f"{span.source.name}:{span.line}:{span.column}" if span else None
