"""Infers layouts on a mesh, and writes the program of each device."""

from kina_shard.accounts import Transfer
from kina_shard.errors import ShardingError
from kina_shard.partitioning import Partition, check, is_sharded, partition
from kina_shard.searching import search

__all__ = ["Partition", "ShardingError", "Transfer", "check", "is_sharded", "partition", "search"]
