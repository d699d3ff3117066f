"""Which nodes have a stable form, and what it is."""

from __future__ import annotations

from collections.abc import Callable, Container
from math import log
from typing import NamedTuple

from symgraph.graph.basic import Apply, Variable, toposort
from symgraph.graph.op import Op
from symgraph.ops import math
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import Tensor
from symgraph.ops.rows import strong_mul
from symgraph.ops.scan.op import Scan
from symgraph.ops.special import xlogy0
from symgraph.ops.stable import split
from symgraph.ops.stable.analysis import Scope, is_real
from symgraph.ops.stable.cancellation import Affines, scaled
from symgraph.ops.stable.exponentials import Exponentials
from symgraph.ops.stable.flattened import unflattened_softmax
from symgraph.ops.stable.split import Split
from symgraph.ops.tensor_op import Node, is_node_of


class StableForms:
    """The stable forms of one graph's nodes. Each is built on the node's ancestors, and changes none of them.

    No form looks behind a variable in `kept`.
    """

    def __init__(self, kept: Container[Variable] = ()) -> None:
        self.scope = Scope(kept)
        self.affines = Affines(self.scope)
        self.exponentials = Exponentials(self.affines)

    def to_differentiate(self, node: Apply) -> Tensor | None:
        """What to differentiate in place of the node's output, by the first rule that applies."""
        for rule in _RULES_BY_OP.get(node.op, ()) if type(node.op) is Elemwise else ():
            if (result := self.by(rule, node)) is not None:
                return result
        return unflattened_softmax(node, self.scope)

    def by(self, rule: Rule, node: Apply) -> Tensor | None:
        if not (is_node_of(node, Elemwise) and is_real(node.outputs[0])):
            return None
        [old] = node.outputs
        new = rule.function(self, node)
        # A form that lacks an axis has dropped a constant array, whose shape must still count.
        return None if new is None or new.broadcastable != old.broadcastable else math.cast(new, old.dtype)

    def of_loop(self, loop: Apply[Scan]) -> list[Variable] | None:
        """New outputs for a loop that takes logarithms of the exponentials that it is given."""
        if not self._stable_logarithms(loop):  # looking at them notes which of the body's inputs they depend on
            return None
        opened = self.exponentials.run(self.exponentials.opened(loop))
        return opened.outputs if opened and any(self._stable_logarithms(opened)) else None

    def _stable_logarithms(self, loop: Apply[Scan]) -> list[bool]:
        """For each logarithm in the body, whether it has a stable form."""
        nodes = toposort(loop.op.body.outputs)
        return [self.by(LOGARITHM, node) is not None for node in nodes if node.op in LOGARITHM.tracks]

    def split_of(self, node: Node) -> Split | None:
        """That of the node's own output, which is wanted even if the output is kept."""
        [out] = node.outputs
        return self.exponentials(node.op(*node.inputs) if out in self.scope.kept else out)


def _distance_from_one(forms: StableForms, x: Tensor) -> Tensor | None:
    """y, if x is 1 + y, and -y if it is 1 - y."""
    node = forms.scope.maker(x)
    if node is None or node.op not in (math.plus, math.sub):
        return None
    a, b = node.inputs
    if forms.scope.number(a) == 1:
        return scaled(math.cast(b, x.dtype), 1 if node.op == math.plus else -1)
    return math.cast(a, x.dtype) if node.op == math.plus and forms.scope.number(b) == 1 else None


_BASES: dict[Op, int] = {math.log2: 2, math.log10: 10}


def _logarithm(forms: StableForms, node: Node) -> Tensor | None:
    """The logarithm of a value that holds exponentials."""
    x = node.inputs[-1]
    if node.op == math.log1p:
        negation = forms.scope.maker(x)
        x = 1 - negation.inputs[0] if negation and negation.op == math.neg else 1 + x
    found = forms.exponentials(x)
    if found is None:
        return None
    if found.factor is not None and found.log is None and _distance_from_one(forms, x) is not None:
        return None  # log1p keeps more digits
    result = split.logarithm(found, x)
    if node.op == xlogy0:
        return strong_mul(node.inputs[0], result)
    return scaled(result, 1 / log(_BASES[node.op])) if node.op in _BASES else result


def _log1p(forms: StableForms, node: Node) -> Tensor | None:
    """log(1 + x) and log(1 - x)."""
    x = _distance_from_one(forms, node.inputs[0])
    if x is None:
        return None
    return scaled(math.log1p(x), 1 / log(_BASES[node.op])) if node.op in _BASES else math.log1p(x)


def _root(forms: StableForms, node: Node) -> Tensor | None:
    """A power of a value that may round to zero, where the slope would be infinite. Whole powers have none such."""
    power = forms.scope.number(node.inputs[1]) if node.op == math.pow else 0.5
    if power is not None and power.is_integer():
        return None
    base = forms.exponentials(node.inputs[0])
    found = forms.split_of(node) if base and base.small and not base.is_residual else None
    return found and split.value(found, forms.scope)


def _smooth_square(forms: StableForms, node: Node) -> Tensor | None:
    """sqrt(x) ** 2, abs(x) ** 2 and higher powers, as in a norm, are smooth at 0 although their bases are not."""
    base = node.inputs[0]
    inner = forms.scope.maker(base) if base.owner is not None and base.owner.op in (math.sqrt, math.abs_) else None
    if inner is None or not is_real(inner.inputs[0]) or (node.op == math.times and node.inputs[1] is not base):
        return None
    power = forms.scope.number(node.inputs[1]) if node.op == math.pow else 2
    if power is None or power < 2:
        return None
    x = math.cast(inner.inputs[0], node.outputs[0].dtype)
    if inner.op == math.abs_:
        return None if power % 2 else x ** math.like(power, x)
    x = x + split.nan_where(x < 0, x)
    return x if power == 2 else x ** math.like(power / 2, x)


def _quotient(forms: StableForms, node: Node) -> Tensor | None:
    """Exponentials over exponentials, and anything over a sum of them that may overflow."""
    is_power = node.op == math.pow
    if is_power and forms.scope.number(node.inputs[1]) != -1:
        return None
    below = forms.exponentials(node.inputs[0 if is_power else -1])
    if below is None or not (below.large or below.small):
        return None
    above = forms.exponentials(node.inputs[0]) if node.op == math.true_div else None
    if below.is_sum:
        applies = above is not None or (below.large and not below.signed)
    else:
        applies = above is not None and _may_meet(node, above, below)
    found = forms.split_of(node) if applies else None
    return found and split.value(found, forms.scope)


_RANGING = (math.exp, math.exp2, math.inv, math.true_div, math.pow)


def _product(forms: StableForms, node: Node) -> Tensor | None:
    """One that may overflow times one that may round to zero."""
    if not any(x.owner is not None and x.owner.op in _RANGING for x in node.inputs):  # most products, and quickly told
        return None
    a = forms.exponentials(node.inputs[0])
    b = a and forms.exponentials(node.inputs[1])
    if not (a and b and ((a.large and b.small) or (a.small and b.large)) and _may_meet(node, a, b)):
        return None
    found = forms.split_of(node)
    return found and split.value(found, forms.scope)


def _may_meet(node: Node, *operands: Split) -> bool:
    """Whether joining the exponents costs about what was written: not for a residual, or a row times a column."""
    if any(x.is_residual for x in operands):
        return False
    return any(x.broadcastable == node.outputs[0].broadcastable for x in node.inputs)


def _uncancelled(forms: StableForms, node: Node) -> Tensor | None:
    """exp(x) - 1, 1 - sigmoid(x), 1 + erf(x) and the like."""
    [out] = node.outputs
    if not any(map(forms.scope.uniform, node.inputs)):
        return None
    found = forms.affines(out)
    return found and found.without_offset(out.dtype)


class Rule(NamedTuple):
    """`name` and `tags` choose the rule as a rewrite. The tags are the names of Theano's rewrites for the same jobs."""

    name: str
    tracks: tuple[Elemwise, ...]
    function: Callable[[StableForms, Node], Tensor | None]
    tags: tuple[str, ...] = ()
    for_gradients: bool = True  # False if only the value is unstable as written


LOGARITHM = Rule(
    "local_log_of_exponentials",
    (math.log, math.log1p, math.log2, math.log10, xlogy0),
    _logarithm,
    tags=(
        "local_cancel_probability", "local_log1pexp_to_softplus", "local_log_add", "local_log_det",
        "local_log_det_grad", "local_log_erfc", "local_log_sum_exp", "local_log_sum_exp_grad",
        "local_logsigm_to_softplus", "local_logsoftmax", "local_logsoftmax_grad", "local_softplus_grad",
    ),
)  # fmt: skip
# An earlier rule sees through what the later ones would replace.
RULES = (
    LOGARITHM,
    Rule("local_log1p", (math.log, math.log2, math.log10), _log1p, for_gradients=False),
    Rule("local_root_of_exponentials", (math.sqrt, math.pow), _root),
    Rule("local_smooth_square", (math.pow, math.sqr, math.times), _smooth_square),
    Rule("local_product_of_exponentials", (math.times,), _product, tags=("local_sigm_times_exp",)),
    Rule(
        "local_quotient_of_exponentials",
        (math.true_div, math.inv, math.pow),
        _quotient,
        tags=("local_exp_over_1_plus_exp", "local_inv_1_plus_exp"),
    ),
    Rule(
        "local_cancellation",
        (math.plus, math.sub),
        _uncancelled,
        tags=("local_1msigmoid", "local_expm1", "local_one_minus_erf", "local_one_minus_erfc", "local_one_plus_erf"),
        for_gradients=False,
    ),
)  # fmt: skip
_FOR_GRADIENTS = [rule for rule in RULES if rule.for_gradients]
_RULES_BY_OP = {op: [rule for rule in _FOR_GRADIENTS if op in rule.tracks] for rule in RULES for op in rule.tracks}
