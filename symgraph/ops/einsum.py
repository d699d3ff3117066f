"""Einstein summation, as a chain of matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from symgraph.ops.diagonal import diagonal
from symgraph.ops.dot import SameSize, contract
from symgraph.ops.math import cast
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.type import as_tensor_variable, upcast

_ASSUMED_SIZE = 64  # even of an axis whose size is known, since the order of products decides how they round
_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


class Term(NamedTuple):
    """A tensor, and a letter for each of its axes."""

    x: Tensor
    labels: str

    def ordered(self, labels: Sequence[str]) -> Tensor:
        """The tensor with these axes. Those that it lacks are broadcastable."""
        return self.x.dimshuffle([self.labels.index(label) if label in self.labels else "x" for label in labels])

    def keeping(self, wanted: str) -> Term:
        """The term summed over every axis that is not wanted."""
        axes = [k for k, label in enumerate(self.labels) if label not in wanted]
        if not axes:
            return self
        kept = "".join(label for label in self.labels if label in wanted)
        return Term(self.x.sum(axes, dtype=self.x.dtype), kept)


def _spelt_out(text: str, count: int) -> str:
    """Name the `count` axes of an ellipsis with letters that users cannot write, matched from the right."""
    return text.replace("...", "".join(chr(0x100 + k) for k in reversed(range(count))))


def _parse(subscripts: str, operands: Tensors) -> tuple[list[Term], str]:
    """The terms, and the labels of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands) or not all(re.fullmatch(_TERM, text) for text in (*texts, right)):
        raise ValueError(f"einsum: {subscripts!r} does not describe {len(operands)} operands.")
    terms = []
    widest = 0  # of the ellipses
    for text, x in zip(texts, operands, strict=True):
        spare = x.ndim - len(text.replace("...", ""))
        if spare < 0 or (spare and "..." not in text):
            raise ValueError(f"einsum: {text!r} does not fit {x}, which has {x.ndim} dimensions.")
        terms.append(Term(x, _spelt_out(text, spare)))
        widest = max(widest, spare)
    if not arrow:
        used_once = [letter for letter in left if letter.isalpha() and left.count(letter) == 1]
        right = "..." + "".join(sorted(used_once))
    result = _spelt_out(right, widest)
    known = {label for term in terms for label in term.labels}
    repeats_label = len(set(result)) < len(result)
    lacks_ellipsis = widest > 0 and "..." not in right
    if repeats_label or lacks_ellipsis or not known.issuperset(result):
        raise ValueError(f"einsum: the output of {subscripts!r} needs distinct labels of the inputs, and any ellipsis.")
    return terms, result


def _plain(term: Term) -> Term:
    """The term without repeated labels, and without broadcastable axes, which need no loop."""
    x, labels = term
    for label in sorted(set(labels)):
        while labels.count(label) > 1:
            first = labels.index(label)
            last = labels.rindex(label)
            x = diagonal(SameSize(first, last)(x, x), 0, first, last)
            labels = "".join(other for k, other in enumerate(labels) if k not in (first, last)) + label
    kept = "".join(label for label, one in zip(labels, x.broadcastable, strict=True) if not one)
    return Term(x.squeeze(), kept)


def _product(a: Term, b: Term, wanted: str) -> Term:
    """Two terms as one, which keeps only the `wanted` labels."""
    a, b = a.keeping(wanted + b.labels), b.keeping(wanted + a.labels)
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    summed = [label for label in a.labels if label not in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = "".join(batch + rows + columns)
    if not summed:
        return Term(a.ordered(labels) * b.ordered(labels), labels)
    left = a.ordered(batch + rows + summed)
    right = b.ordered(batch + summed + columns)
    return Term(contract(left, right, len(summed), len(batch)), labels)


def _path(terms: Sequence[Term], result: str) -> list[tuple[int, ...]]:
    """Which terms to take out and multiply at each step. The product goes to the end of the list."""
    if len(terms) == 1:
        return []
    if len(terms) == 2:
        return [(0, 1)]
    from opt_einsum.paths import auto

    sizes = {label: _ASSUMED_SIZE for term in terms for label in term.labels}
    labels = [frozenset(term.labels) for term in terms]
    return list(auto(labels, frozenset(result) & frozenset(sizes), sizes, None))


def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    """`numpy.einsum`. The order of products is chosen by opt_einsum, as if all axes had one size."""
    tensors = [as_tensor_variable(x) for x in operands]
    terms, result = _parse(subscripts, tensors)
    dtype = upcast(*[x.dtype for x in tensors])
    terms = [_plain(Term(cast(x, dtype), labels)) for x, labels in terms]
    for step in _path(terms, result):
        product, *factors = [terms[k] for k in sorted(step)]
        terms = [term for k, term in enumerate(terms) if k not in step]
        while factors:
            factor = factors.pop(0)
            wanted = result + "".join(term.labels for term in (*terms, *factors))
            product = _product(product, factor, wanted)
        terms.append(product)
    return terms[0].keeping(result).ordered(result)
