"""L-Grouped: the layouts of a routed computation, and each device's part of it when the groups are split."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from kina_shard.dispatch import Dispatch, Owners
from kina_shard.layouts import Axes, Grid, Spread, summable
from kina_shard.routes import price
from kina_shard.sites import UNUSED, Choice, Site
from kina_smt import Compare, Dim
from kina_types.core import ops
from kina_types.core.ir import Statement, Value
from kina_types.core.rows import Rows, tensor
from kina_types.core.types import DType, TensorType
from kina_types.core.walk import nested


@dataclass(eq=False)
class GroupedSite(Site):
    """Besides cutting one label, a mesh axis may cut both the first axis of the rows and the groups."""

    op: ops.Grouped = field(kw_only=True)

    def __post_init__(self) -> None:
        self._groups = len(self.types[0].shape)
        self._both = self._groups + 1
        # Only the first device prints, so it must run every group.
        self._prints = any(isinstance(each.op, ops.Print | ops.Call) for each in nested(self.op.body))
        super().__post_init__()
        for axis, options in enumerate(self.options):
            choice = tuple(self._both if each == axis else UNUSED for each in self.context.grid.axes)
            if self._groups in self.extents and self._groups and self.spreads(choice) is not None:
                options.append(self._both)

    def cuts(self, choice: Choice) -> dict[int, Axes]:
        cuts = super().cuts(tuple(0 if option == self._both else option for option in choice))
        groups = tuple(axis for axis, option in enumerate(choice) if option >= self._groups)
        return cuts | {self._groups: self.orders.of(self.op.groups, groups)} if groups else cuts

    def owners(self, choice: Choice) -> Owners | None:
        """How the groups are split, if they are."""
        cuts = self.cuts(choice)
        if self._groups not in cuts:
            return None
        senders = tuple(axis for axis in cuts.get(0, ()) if choice[axis] == self._both)
        return Owners(cuts[self._groups], senders, self.context.block(self.op.groups, cuts[self._groups]))

    def settling(self, choice: Choice) -> tuple[ops.Exchange, Axes] | None:
        owners = self.owners(choice)
        return None if owners is None else ("all_to_all", owners.axes)

    def _derive(self, choice: Choice) -> tuple[Spread, ...] | None:
        local = tuple(axis for axis, option in enumerate(choice) if 0 <= option < self._groups)
        used = tuple(axis for axis, option in enumerate(choice) if option != UNUSED)
        if (local and not self.op.separable) or (used and self._prints):
            return None
        cuts, spreads = self.cuts(choice), []
        pending = [()] * self.first_result + [
            {"row": (), "group": local, "total": used}[x] for x in self.op.gives
        ]
        for own, type_, partial in zip(self.slots, self.types, pending, strict=True):
            spread = Spread(tuple(() if label is None else cuts.get(label, ()) for label in own), partial)
            if (partial and not summable(type_)) or not self.context.fits(type_, spread):
                return None
            spreads.append(spread)
        return tuple(spreads)

    def cost(self, choice: Choice, asked: Sequence[frozenset[int]], rent: float) -> float:
        """Rows go to the experts exactly where an annotation splits those, unless memory is being saved."""
        context, spreads, owners = self.context, self.spreads(choice), self.owners(choice)
        assert spreads is not None
        cost = self.work / context.devices(a for a, option in enumerate(choice) if option >= 0 and asked[a])
        split = owners.axes if owners else ()
        unmet = sum((axis in split) != (self._groups in labels) for axis, labels in enumerate(asked))
        cost += 0.0 if rent else unmet * self.work
        if owners:
            # The narrowest tensor stands for those that travel, as the rest are mostly residuals, which stay.
            shares = zip(("total", *self.op.takes, *self.op.gives), self.types, spreads, strict=True)
            rows = [
                context.bytes(type_) / context.blocks(each) for share, type_, each in shares if share == "row"
            ]
            cost += price(2 * min(rows, default=0.0), split, self.allowed)
        return cost


class Routing:
    """Writes the `Grouped`s whose groups are split. `balanced` has their sizes if routing is even."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self.balanced: dict[str, Dim] = {}
        self._dispatches: dict[Hashable, Dispatch] = {}
        # The tensors whose rows are already on their groups' devices.
        self._arrived: dict[tuple[Value, Dispatch], Value] = {}

    def write(self, statement: Statement, owners: Owners, written: list[Statement], block: Hashable) -> None:
        """Appends to the statements of a block. The statement has a device's operands, results and body."""
        op, (assignment, *operands) = statement.op, statement.operands
        assert isinstance(op, ops.Grouped)
        out, key = Rows(statement.span, written), (block, assignment, owners)
        if key not in self._dispatches:
            self._dispatches[key] = Dispatch(out, self._grid, owners, assignment, f"{op.count}.sent")
            self.balanced |= self._dispatches[key].balanced
        dispatch, rank = self._dispatches[key], len(tensor(assignment).shape)
        for place, share in enumerate(op.takes):
            if share == "row":
                if (operands[place], dispatch) not in self._arrived:
                    self._arrived[operands[place], dispatch] = dispatch.send(out, operands[place])
                operands[place] = self._arrived[operands[place], dispatch]
        results = [
            Value(each.name, TensorType(tensor(each).element, (dispatch.count, *tensor(each).dims[rank:])))
            if share == "row"
            else each
            for each, share in zip(statement.results, op.gives, strict=True)
        ]
        own = self._own_groups(op, owners, out)
        written.append(Statement(own, (dispatch.assignment, *operands), tuple(results), statement.span))
        for result, there in zip(statement.results, results, strict=True):
            if there is not result:
                # The way back is dropped later if only another `Grouped` reads it.
                self._arrived[result, dispatch] = there
                out.rename(dispatch.bring_back(out, there), result)

    def _own_groups(self, op: ops.Grouped, owners: Owners, out: Rows) -> ops.Grouped:
        """The operation on this device's groups, whose body still knows each by its place among them all."""
        index, opening = f"{op.index}.own", Rows(out.span)
        place = self._grid.rank(owners.axes) * owners.block + Dim.var(index)
        known = Compare(
            "<", opening.measure(op.index, opening.emit(ops.Size(place), DType.I64, ())), op.groups
        )
        opening.statements.append(Statement(ops.Require(known, str(known)), (), (), out.span))
        body = replace(op.body, statements=(*opening.statements, *op.body.statements))
        return replace(op, index=index, groups=owners.block, body=body)
