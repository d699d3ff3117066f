"""Calls to a device's libraries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symgraph.kernel.steps import Step
from symgraph.kernel.view import View


class Call(Step):
    """A routine of the device's library, on `inputs` (None for an absent one) and `outputs`, which it may also read.

    The device may decline a layout, if there is a `fallback` that does the same work.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[View | None],
        outputs: Sequence[View],
        options: dict[str, Any],
        node: Any,
        fallback: Sequence[Step] = (),
    ) -> None:
        self.name, self.views, self.options, self.nodes = name, [*inputs, *outputs], options, [node]
        self.fallback = list(fallback)
        self.reads = [view.buffer for view in self.views if view is not None]
        self.writes = [view.buffer for view in outputs]
