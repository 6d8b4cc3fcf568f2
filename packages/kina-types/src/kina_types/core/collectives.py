"""How a per-device program words a collective for the runtime, whether it is interpreted or compiled."""

from __future__ import annotations

import json

from kina_types.core import ops


def request(op: ops.Collective) -> str:
    """The `request` of `kina_call.collective`."""
    axes = [axis.variable for axis in op.mesh]
    return json.dumps(
        {"kind": op.kind, "axes": axes, "combine": op.combine, "cut": op.cut, "joined": op.joined}
    )
