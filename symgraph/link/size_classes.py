"""Plans that each serve a class of sizes, for a segment whose sizes keep changing.

Every size of a segment is arithmetic on a few *atoms*: an input's extent or stride, or an integer that it holds. Those
that have been seen to change become the unknowns of a `Sheet`, and the plan is bound with formulas of them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import itemgetter

from symgraph import dim
from symgraph.device.base import Arrays, Executable, Results
from symgraph.dim import Dim, Sym
from symgraph.kernel import formulas
from symgraph.kernel.formulas import Operation, Sheet, typical, varies
from symgraph.kernel.plan import Plan, Stepping
from symgraph.link.bind import Planner

SPREAD = 4  # how many times longer or shorter an axis may be than it was when the plan's choices were made
SHORT = 16  # lengths up to this are always alike

_OPERATIONS = {
    "+": Operation.ADD,
    "*": Operation.MULTIPLY,
    "//": Operation.DIVIDE,
    "%": Operation.REMAINDER,
    "min": Operation.SMALLER,
    "max": Operation.LARGER,
    "<": Operation.LESS,
    "==": Operation.EQUAL,
}


def _value(size: Sym, args: Sequence[int]) -> int:
    if size.op == "?":
        condition, a, b = args
        if not varies(condition):
            return a if condition else b
        return a + formulas.apply(Operation.EQUAL, condition, 0) * (b - a)
    if size.op == "wrap":
        number, half = args
        return number if -half <= number < half else (int(number) + half) % (2 * half) - half
    assert isinstance(size.op, str)
    return formulas.apply(_OPERATIONS[size.op], *args)


def _worked_out(dims: Iterable[Dim], known: dict[Dim, int]) -> list[int]:
    """Each of `dims` as an int or a formula. `known` starts with the atoms."""
    found = []
    for root in dims:
        for size in dim.postorder(root, known):
            known[size] = size if isinstance(size, int) else _value(size, [known[arg] for arg in size.args])
        found.append(known[root])
    return found


def _picker(positions: Sequence[int]) -> Callable[[Sequence[int]], Sequence[int]]:
    return itemgetter(*positions) if len(positions) > 1 else lambda atoms: [atoms[k] for k in positions]


class SizeClass:
    """An executable for the calls whose atoms differ from these only at the positions `free`, and not by too much.

    `cursor` is for one step of a loop. It gives the position in the loop's cursor of each atom that comes from there.
    """

    def __init__(
        self,
        planner: Planner,
        atoms: Sequence[int],
        free: Collection[int],
        prepare: Callable[[Plan], Executable],
        cursor: Mapping[Dim, int] | None = None,
    ) -> None:
        order = sorted(free)
        self._unknowns = _picker(order)
        self._others = _picker([k for k in range(len(atoms)) if k not in free])
        self._fixed = self._others(atoms)

        in_cursor = cursor or {}
        sources = {
            number: in_cursor[planner.atoms[k]] for number, k in enumerate(order) if planner.atoms[k] in in_cursor
        }
        sheet = Sheet(self._unknowns(atoms), moving=sources if planner.code.target.queued else ())
        known: dict[Dim, int] = dict(zip(planner.atoms, atoms, strict=True))
        known.update({planner.atoms[k]: unknown for k, unknown in zip(order, sheet.unknowns, strict=True)})
        sizes = _worked_out(planner.forms.dims, known)
        for length in [sizes[k] for k in sorted(planner.forms.lengths())]:
            sheet.require(typical(length) // SPREAD <= length <= max(typical(length) * SPREAD, SHORT))

        stepping = None
        if cursor is not None:  # native code goes on from step to step, so must make the checks that Python would
            for holds in _worked_out([check.holds for check in planner.code.facts.checks.values()], known):
                sheet.require(holds != 0)
            stepping = Stepping(sources, _worked_out(planner.forms.slot_starts, known))
        self.executable = prepare(planner.bind(sizes, sheet)._replace(stepping=stepping))
        self._idle = [self.executable]  # a call writes its sizes into the executable, so needs it to itself

    def __call__(self, atoms: Sequence[int], arrays: Arrays, slots: Sequence[int]) -> Results | None:
        """None if the sizes are not in the class, or if another call is using it."""
        if self._others(atoms) != self._fixed:
            return None
        try:
            executable = self._idle.pop()
        except IndexError:
            return None
        try:
            return executable.resized(self._unknowns(atoms), arrays, slots)
        finally:
            self._idle.append(executable)
