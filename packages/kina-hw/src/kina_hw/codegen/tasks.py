"""Shares a kernel's iterations among threads. How they are shared never changes a result."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from kina_hw.tile.ir import CallField, Scalar
from kina_hw.tile.term import Term

# The least work, in scalar instructions, that repays handing it to another thread.
GRAIN = 1 << 17


def thread_count(call: Term) -> Term:
    return call.load(Scalar.I64, CallField.THREADS.value)


def threads_for(call: Term, work: Term) -> Term:
    return (work < 2 * GRAIN).select(1, thread_count(call))


@contextmanager
def shared(
    call: Term, items: Term, work: Term, multiple: int = 1, most: int = 8
) -> Iterator[tuple[Term, Term, Term]]:
    """Gives each task's first item, the item after its last, and its worker.

    A task has a `multiple` of items. There are up to `most` tasks for each thread, so that one slow core does
    not hold up the rest.
    """
    builder = call.builder
    if work.constant is not None and work.constant < 2 * GRAIN:
        yield builder.index(0), items, builder.index(0)
        return
    wanted = (work // GRAIN).at_most(thread_count(call) * most).at_least(1)
    share = items.ceil_div(wanted).round_up(multiple).at_least(1)
    with builder.parallel(call, items.ceil_div(share)) as (task, worker):
        start = task * share
        yield start, (start + share).at_most(items), worker
