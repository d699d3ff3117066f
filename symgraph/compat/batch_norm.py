"""Batch normalisation whose graph meets the arguments in Theano's order, in which programs list and save weights.

Theano's is one node. Ours is arithmetic that reads them in another order, and they all have one shape.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from symgraph.graph.basic import Variable
from symgraph.ops.autodiff.gradient_ops import view_op
from symgraph.ops.mention import mentioning
from symgraph.ops.nnet import batch_norm
from symgraph.ops.type import as_tensor_variable

__all__ = ["batch_normalization", "batch_normalization_test", "batch_normalization_train"]

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")


def _meeting(build: Callable[Arguments, ResultT], order: str) -> Callable[Arguments, ResultT]:
    """`build`, with the arguments named in `order` mentioned right after `inputs`."""
    signature = inspect.signature(build)

    @functools.wraps(build, assigned=("__name__", "__qualname__", "__doc__"))
    def ordered(*args: Arguments.args, **options: Arguments.kwargs) -> ResultT:
        call = signature.bind(*args, **options)
        given = call.arguments
        if given.get("mode") != "high_mem":  # that is plain arithmetic in Theano too
            others = [x for x in map(given.get, order.split()) if isinstance(x, Variable)]
            given["inputs"] = mentioning(view_op(as_tensor_variable(given["inputs"])), others)
        return build(*call.args, **call.kwargs)

    return ordered


batch_normalization = _meeting(batch_norm.batch_normalization, "mean std gamma beta")
batch_normalization_test = _meeting(batch_norm.batch_normalization_test, "gamma beta mean var")
batch_normalization_train = _meeting(batch_norm.batch_normalization_train, "gamma beta running_mean running_var")
