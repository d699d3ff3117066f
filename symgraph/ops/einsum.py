"""Einstein summation, as a chain of matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from symgraph.ops.diagonal import diagonal
from symgraph.ops.dot import SameSize, contract
from symgraph.ops.math import cast
from symgraph.ops.type import as_tensor_variable, upcast

_ASSUMED_SIZE = 64  # sizes are not known while a graph is built
_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


class Term(NamedTuple):
    """A tensor, and a letter for each of its axes."""

    x: Any
    labels: str

    def ordered(self, labels: Sequence[str]) -> Any:
        return self.x.dimshuffle([self.labels.index(label) if label in self.labels else "x" for label in labels])

    def keeping(self, wanted: str) -> Term:
        axes = [k for k, label in enumerate(self.labels) if label not in wanted]
        kept = "".join(label for label in self.labels if label in wanted)
        return Term(self.x.sum(axes, dtype=self.x.dtype), kept) if axes else self


def _spelt_out(text: str, count: int) -> str:
    """Name the `count` axes of an ellipsis with letters that users cannot write, matched from the right."""
    return text.replace("...", "".join(chr(0x100 + k) for k in reversed(range(count))))


def _parse(subscripts: str, operands: Sequence[Any]) -> tuple[list[Term], str]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands) or not all(re.fullmatch(_TERM, text) for text in (*texts, right)):
        raise ValueError(f"einsum: {subscripts!r} does not describe {len(operands)} operands.")
    terms, widest = [], 0
    for text, x in zip(texts, operands, strict=True):
        spare = x.ndim - len(text.replace("...", ""))
        if spare < 0 or (spare and "..." not in text):
            raise ValueError(f"einsum: {text!r} does not fit {x}, which has {x.ndim} dimensions.")
        terms.append(Term(x, _spelt_out(text, spare)))
        widest = max(widest, spare)
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    result = _spelt_out(right, widest)
    known = "".join(term.labels for term in terms)
    if len(set(result)) < len(result) or not set(result) <= set(known) or (widest and "..." not in right):
        raise ValueError(f"einsum: the output of {subscripts!r} needs distinct labels of the inputs, and any ellipsis.")
    return terms, result


def _plain(term: Term) -> Term:
    """The term without repeated labels, and without broadcastable axes, which need no loop."""
    x, labels = term
    for label in sorted(set(labels)):
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            x = diagonal(SameSize(first, last)(x, x), 0, first, last)
            labels = "".join(other for k, other in enumerate(labels) if k not in (first, last)) + label
    return Term(x.squeeze(), "".join(label for label, one in zip(labels, x.broadcastable, strict=True) if not one))


def _product(a: Term, b: Term, wanted: str) -> Term:
    a, b = a.keeping(wanted + b.labels), b.keeping(wanted + a.labels)
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    summed = [label for label in a.labels if label not in wanted]
    rows, columns = ([label for label in one.labels if label not in other.labels] for one, other in ((a, b), (b, a)))
    labels = "".join(batch + rows + columns)
    if not summed:
        return Term(a.ordered(labels) * b.ordered(labels), labels)
    left, right = a.ordered(batch + rows + summed), b.ordered(batch + summed + columns)
    return Term(contract(left, right, len(summed), len(batch)), labels)


def _path(terms: Sequence[Term], result: str) -> list[tuple[int, ...]]:
    """Which terms to take out and multiply at each step. The product goes to the end of the list."""
    if len(terms) < 3:
        return [(0, 1)] * (len(terms) - 1)
    from opt_einsum.paths import auto

    sizes = {label: _ASSUMED_SIZE for term in terms for label in term.labels}
    return auto([frozenset(term.labels) for term in terms], frozenset(result) & frozenset(sizes), sizes, None)


def einsum(subscripts: str, *operands: Any) -> Any:
    """`numpy.einsum`. The order of products is chosen by opt_einsum, as if all axes had one size."""
    tensors = [as_tensor_variable(x) for x in operands]
    terms, result = _parse(subscripts, tensors)
    dtype = upcast(*(x.dtype for x in tensors))
    terms = [_plain(Term(cast(x, dtype), labels)) for x, labels in terms]
    for step in _path(terms, result):
        chosen = [terms.pop(k) for k in sorted(step, reverse=True)][::-1]
        while len(chosen) > 1:
            a, b, *rest = chosen
            chosen = [_product(a, b, result + "".join(term.labels for term in (*terms, *rest))), *rest]
        terms += chosen
    return terms[0].keeping(result).ordered(result)
