"""A name that Theano lacked must not hide one that an old program imported before it."""

import numpy as np

import symgraph.tensor as T


def starred(*modules):
    names = {}
    exec("\n".join(f"from {module} import *" for module in modules), names)
    return names


def test_the_alias_gives_no_newer_name(theano):
    names = starred("numpy", "theano", "theano.tensor", "theano.tensor.nnet")
    for name in "array", "linspace", "median", "hstack", "linalg", "float32", "pi", "sign", "identity", "gradient":
        assert names[name] is getattr(theano, name, getattr(np, name))
    assert not {"attention", "conv1d", "dropout", "optim", "special", "vmap"} & set(names)
    assert (names["clip"], names["cov"].__module__) == (T.clip, "symgraph.compat.tensors")


def test_the_alias_still_has_the_newer_names(theano):
    assert theano.tensor.expand_dims is T.expand_dims and theano.tensor.nnet.gelu is T.nnet.gelu


def test_symgraph_hides_nothing_that_makes_data():
    names = starred("numpy", "symgraph.tensor")
    assert [names[name] for name in ("array", "asarray", "float32")] == [np.array, np.asarray, np.float32]
    assert "bool" not in starred("symgraph.tensor")
