"""The operations of a hand-written kernel that move elements within tiles. Each is made of `take`."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from kina_hw.kernels.forms import ONE, ZERO
from kina_hw.plan.steps import shape, tensor
from kina_hw.triton import arithmetic
from kina_hw.triton.text import grouped
from kina_hw.triton.views import Held, blocks_of, lanes_of, real_axes, strides_of
from kina_hw.triton.writer import Writer
from kina_smt import Dim
from kina_types.core import ir, ops

Move = ops.Slice | ops.Update | ops.Concat | ops.Reshape | ops.Windows | ops.Gather | ops.Scatter | ops.Sort


def moved(out: Writer, op: Move, operands: Sequence[Held], result: ir.Value) -> str:
    """The operands are held wide."""
    source, *others = operands
    lanes = _lanes(result)
    match op:
        case ops.Slice(starts, steps):
            cuts = zip(starts, steps, lanes, strict=True)
            places = [f"{out.dim(start)} + {_times(out, lane, step)}" for start, step, lane in cuts]
        case ops.Windows(axis, stride):
            places = lanes[:-1]
            places[axis] = f"{_times(out, lanes[axis], stride)} + {lanes[-1]}"
        case ops.Reshape():
            terms = [_times(out, *each) for each in zip(lanes, strides_of(result), strict=True)]
            places = _unflattened(out, out.let("element", " + ".join(terms) or "0"), source.value)
        case ops.Gather(axes):
            indices = iter(others)
            places = [next(indices).name if axis is None else lanes[axis] for axis in axes]
        case ops.Update(starts, steps):
            return _placed(out, source, others[0], starts, steps)
        case ops.Concat(axis):
            return _joined(out, axis, operands, result)
        case ops.Scatter():
            return _scattered(out, op, source, others[0], others[1:])
        case ops.Sort():
            return _order(out, op, source)
    return _taken(source, places, blocks_of(result))


def _lanes(value: ir.Value) -> list[str]:
    """Each element's position on each axis."""
    real = real_axes(shape(value))
    return [lanes_of(x, axis, real) if axis in real else "0" for axis, x in enumerate(shape(value))]


def _times(out: Writer, lane: str, factor: Dim) -> str:
    return lane if factor == ONE else f"{lane} * {grouped(out.dim(factor))}"


def _unflattened(out: Writer, element: str, value: ir.Value) -> list[str]:
    """No size divides while it is 0, when there is no element to find."""
    return [
        f"{element} // tl.maximum({out.size(stride)}, 1) % tl.maximum({out.size(extent)}, 1)"
        for stride, extent in zip(strides_of(value), shape(value), strict=True)
    ]


def _taken(source: Held, places: Sequence[str], blocks: tuple[int, ...]) -> str:
    """A tile of those blocks, whose elements are the source's at these positions on its axes."""
    own, real = blocks_of(source.value), real_axes(shape(source.value))
    if not own:
        return f"tl.broadcast_to({source.name}, {blocks})" if blocks else source.name
    terms = [f"{grouped(places[axis])} * {prod(own[n + 1 :])}" for n, axis in enumerate(real)]
    text = f"take({source.name}, tl.zeros({blocks or (1,)}, INDEX) + {' + '.join(terms)})"
    return text if blocks else f"tl.reshape({text}, ())"


def _placed(out: Writer, base: Held, part: Held, starts: Sequence[Dim], steps: Sequence[Dim]) -> str:
    places, masks = [], []
    for lane, start, step, count in zip(_lanes(base.value), starts, steps, shape(part.value), strict=True):
        place = out.let("place", f"{lane} - {grouped(out.size(start))}")
        if step != ONE:
            masks.append(f"({place} % {grouped(out.dim(step))} == 0)")
            place = out.let("place", f"{place} // {grouped(out.dim(step))}")
        places.append(place)
        masks.append(f"({place} >= 0) & ({place} < {out.dim(count)})")
    new = out.let("part", _taken(part, places, blocks_of(base.value)))
    return f"tl.where({' & '.join(masks)}, {new}, {base.name})" if masks else new


def _joined(out: Writer, axis: int, parts: Sequence[Held], result: ir.Value) -> str:
    text, starts = (
        arithmetic.literal(0, tensor(result).dtype, str(blocks_of(result))),
        [ZERO] * len(shape(result)),
    )
    for part in parts:
        text = _placed(out, Held(out.let("joined", text), result), part, starts, [ONE] * len(starts))
        starts[axis] += shape(part.value)[axis]
    return text


def _scattered(out: Writer, op: ops.Scatter, base: Held, updates: Held, indices: Sequence[Held]) -> str:
    """One update after another."""
    name, element, dtype = out.names.fresh("scattered"), out.names.fresh("element"), tensor(base.value).dtype
    out.add(f"{name} = {base.name}")
    with out.block(f"for {element} in range({out.dim(prod(shape(updates.value), start=ONE))})"):
        own = [out.let("place", text) for text in _unflattened(out, element, updates.value)]
        new, looked_up = out.let("update", _taken(updates, own, ())), (_taken(x, own, ()) for x in indices)
        places = (next(looked_up) if axis is None else own[axis] for axis in op.axes)
        there = [f"({place} == {lane})" for place, lane in zip(places, _lanes(base.value), strict=True)]
        new = arithmetic.apply("add", [name, new], dtype, dtype) if op.combine == "add" else new
        out.add(f"{name} = tl.where({' & '.join(there) or 'True'}, {new}, {name})")
    return name


def _order(out: Writer, op: ops.Sort, keys: Held) -> str:
    """An element's rank counts those that come before it, and the order has each position at its rank."""
    blocks, lanes, length = blocks_of(keys.value), _lanes(keys.value), out.dim(shape(keys.value)[op.axis])
    ranks, order = (out.let(hint, f"tl.zeros({blocks}, tl.int64)") for hint in ("ranks", "order"))
    at, own, descending = out.names.fresh("at"), lanes[op.axis], int(op.descending)
    places = [*lanes[: op.axis], at, *lanes[op.axis + 1 :]]
    with out.block(f"for {at} in range({length})"):
        other = out.let("other", _taken(keys, places, blocks))
        tie = f"~precedes({keys.name}, {other}, {descending}) & ({at} < {own})"
        out.add(f"{ranks} += (precedes({other}, {keys.name}, {descending}) | ({tie})).to(tl.int64)")
    with out.block(f"for {at} in range({length})"):
        out.add(
            f"{order} = tl.where({_taken(Held(ranks, keys.value), places, blocks)} == {own}, {at}, {order})"
        )
    return order
