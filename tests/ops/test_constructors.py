import pytest

import symgraph.tensor as T

PREFIXES = {"b": "int8", "w": "int16", "i": "int32", "l": "int64"}
PREFIXES |= {"f": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
SHAPES = {"scalar": (), "vector": (None,), "matrix": (None, None), "row": (1, None), "col": (None, 1)}
SHAPES |= {f"tensor{rank}": (None,) * rank for rank in range(3, 8)}


@pytest.mark.parametrize("kind", SHAPES)
def test_each_name_gives_its_dtype_and_axes(kind):
    plural = "matrices" if kind == "matrix" else f"{kind}s"
    for prefix, dtype in {"": "floatX", **PREFIXES}.items():
        made = [getattr(T, prefix + kind)("a"), *getattr(T, prefix + plural)("bc")]
        assert [x.name for x in made] == ["a", "b", "c"]
        assert {x.type for x in made} == {T.TensorType(dtype, shape=SHAPES[kind])}


def test_several_at_once():
    assert [x.name for x in T.dvectors(2)] == [None, None]
    assert [x.name for x in T.dvectors("in", "out")] == ["in", "out"]
    assert [x.name for x in T.dvectors(["in", "out"])] == ["in", "out"]
    assert T.dvectors("x").name == "x"


def test_a_shape_gives_sizes():
    x = T.matrix("x", "int32", shape=(None, 3))
    assert (x.name, x.dtype, x.type.shape, x.broadcastable) == ("x", "int32", (None, 3), (False, False))
    assert T.tensor3(shape=(2, 1, None)).broadcastable == (False, True, False)
    assert T.row(shape=(None, 4)).type.shape == (1, 4)
    assert T.col(shape=(4, None)).broadcastable == (False, True)
    assert T.scalar(shape=()).ndim == 0


@pytest.mark.parametrize(("make", "shape"), [(T.vector, (2, 3)), (T.matrix, (3,)), (T.row, (2, 3)), (T.col, (2, 3))])
def test_a_shape_must_fit_the_kind(make, shape):
    with pytest.raises(ValueError, match=f"A {make.__name__} has a shape like"):
        make(shape=shape)
