"""`Sort`: a stable merge sort of each row's positions, by integer keys that order as the elements do."""

from __future__ import annotations

from collections.abc import Sequence

from kina_hw.numerics import elements
from kina_hw.tile.builder import Variable
from kina_hw.tile.ir import Role, Scalar
from kina_hw.tile.term import Term
from kina_types.core.types import DType

# An entry is a key and a position, and merging goes back and forth between two rows of entries.
_ENTRY_BYTES = 16
SCRATCH_BYTES_PER_ELEMENT = 2 * _ENTRY_BYTES

_GREATEST = (1 << 63) - 1


def emit_sort(
    dtype: DType, descending: bool, call: Term, buffers: Sequence[Term], sizes: Sequence[Term]
) -> None:
    """The buffers are the source, the result and scratch memory for each task.

    The sizes are the number of tasks and of rows, the length of a row, and the distance between its elements.
    """
    builder = call.builder

    def body(parameters: list[Term]) -> None:
        call, source, result, scratch, task_count, rows, length, stride = parameters
        with builder.parallel(call, task_count) as (task, _), builder.range(task, rows, task_count) as row:
            first = row // stride * stride * length + row % stride
            entries = scratch.offset(task * length * SCRATCH_BYTES_PER_ELEMENT)
            with builder.range(0, length) as i:
                key = _key(elements.load(source, dtype, first + i * stride))
                entries.store(~key if descending else key, i * 2)
                entries.store(i, i * 2 + 1)
            ordered = _merge_sort(entries, length)
            with builder.range(0, length) as i:
                result.store(ordered.load(Scalar.I64, i * 2 + 1), first + i * stride)

    builder.call_shared((dtype, descending), "sort", Role.KERNEL, [call, *buffers, *sizes], body)


def _key(value: Term) -> Term:
    if not value.scalar.is_float:
        return value.convert(Scalar.I64)
    bits = value.convert(Scalar.F64).bitcast(Scalar.I64)
    magnitude = bits & _GREATEST
    return value.differs(value).select(_GREATEST, (bits < 0).select(-magnitude, magnitude))


def _merge_sort(entries: Term, length: Term) -> Term:
    """Gives whichever of the two rows ends up sorted."""
    builder = entries.builder
    source, spare, run = (
        Variable(entries),
        Variable(entries.offset(length * _ENTRY_BYTES)),
        Variable(builder.index(1)),
    )
    with builder.repeat(lambda: run.value < length, (source, spare, run)):
        with builder.range(0, length, run.value * 2) as start:
            middle = (start + run.value).at_most(length)
            stop = (middle + run.value).at_most(length)
            left, right = Variable(start), Variable(middle)
            with builder.range(start, stop, carry=(left, right)) as i:
                # The comparison is made even when one side has run out, so that there is no branch to
                # mispredict.
                keys = [
                    source.value.load(Scalar.I64, side.value.at_most(stop - 1) * 2) for side in (left, right)
                ]
                from_right = (left.value >= middle) | ((right.value < stop) & (keys[1] < keys[0]))
                chosen = from_right.select(right.value, left.value)
                spare.value.store(source.value.load(Scalar.I64, chosen * 2, 2), i * 2)
                left.value += (~from_right).convert(Scalar.I64)
                right.value += from_right.convert(Scalar.I64)
        source.value, spare.value, run.value = spare.value, source.value, run.value * 2
    return source.value
