"""`Sort`: a stable merge sort of each row's positions, by integer keys that order as the elements do.

Where only the first few are wanted, it sorts a short list again and again, which an element joins only if it
beats the last of those.
"""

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

# The least room in that list for newcomers.
_SPARE = 32

_GREATEST = (1 << 63) - 1


def emit_sort(
    dtype: DType, descending: bool, call: Term, buffers: Sequence[Term], sizes: Sequence[Term]
) -> None:
    """The buffers are the source, the result and scratch memory for each task.

    The sizes are the number of tasks and of rows, the length of a row, the distance between its elements, and
    how many of its positions are wanted.
    """
    builder = call.builder

    def body(parameters: list[Term]) -> None:
        call, source, result, scratch, task_count, rows, length, stride, wanted = parameters
        room = (wanted * 2 + _SPARE).at_most(length)
        with builder.parallel(call, task_count) as (task, _), builder.range(task, rows, task_count) as row:
            first = row // stride * stride * length + row % stride
            own = scratch.offset(task * length * SCRATCH_BYTES_PER_ELEMENT)
            entries, spare = Variable(own), Variable(own.offset(room * _ENTRY_BYTES))
            held, worst = Variable(builder.index(0)), Variable(builder.index(0))
            with builder.range(0, length, carry=(entries, spare, held, worst)) as i:
                key = _key(elements.load(source, dtype, first + i * stride))
                key = ~key if descending else key
                with builder.when((i < room) | (key < worst.value), [held]):
                    entries.value.store(key, held.value * 2)
                    entries.value.store(i, held.value * 2 + 1)
                    held.value += 1
                with builder.when(
                    held.value.equals(room) | i.equals(length - 1), (entries, spare, held, worst)
                ):
                    _merge_sort(entries, spare, held.value)
                    held.value = wanted
                    worst.value = entries.value.load(Scalar.I64, (wanted - 1).at_least(0) * 2)
            with builder.range(0, wanted) as i:
                result.store(entries.value.load(Scalar.I64, i * 2 + 1), first + i * stride)

    builder.call_shared((dtype, descending), "sort", Role.KERNEL, [call, *buffers, *sizes], body)


def _key(value: Term) -> Term:
    if not value.scalar.is_float:
        return value.convert(Scalar.I64)
    bits = value.convert(Scalar.F64).bitcast(Scalar.I64)
    magnitude = bits & _GREATEST
    return value.differs(value).select(_GREATEST, (bits < 0).select(-magnitude, magnitude))


def _merge_sort(source: Variable, spare: Variable, length: Term) -> None:
    """The two rows may change places."""
    builder = length.builder
    run = Variable(builder.index(1))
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
