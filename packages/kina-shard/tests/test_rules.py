"""The table of rules is complete, and a layout that cannot be had is refused."""

from dataclasses import replace
from typing import get_args

import kina_ad
import kina_shard
import kina_types
from kina_shard import rules
from kina_types.core import ops
from kina_types.core.ir import Module


def test_every_flat_operation_has_one_rule():
    covered = [*rules.RULES, *rules.JOINING]
    assert len(covered) == len(set(covered))
    assert set(covered) == set(get_args(ops.FlatOp)) - {ops.Collective}


def staged(text):
    return kina_ad.stage(kina_types.check(text).module, "main").module


def test_a_split_that_is_not_proved_even_is_refused():
    (entry,) = staged("fn main[M: Mesh(a), N](x: f32[N @ M.a]) where N % M.a == 0 { x }").functions
    (diagnostic,) = kina_shard.check(Module((replace(entry, facts=()),)))
    assert (diagnostic.code, diagnostic.help) == ("K4220", "add `where N % M.a == 0`")


def test_a_mesh_without_layouts_replicates_everything():
    partition = kina_shard.partition(
        staged("fn main[M: Mesh(a), N](x: f32[N]) where N % M.a == 0 { sum(x) }")
    )
    assert [layout.splits for layout in (*partition.parameters, *partition.results)] == [((),), ()]
    assert not partition.transfers
