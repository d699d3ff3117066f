"""A NumPy function of a variable builds the graph that has NumPy's value, or raises TypeError."""

import operator
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.special
from numpy.testing import overrides

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import rand, same

VALUES = {
    "s": np.array(0.6),
    "t": np.array(-0.3),
    "v": np.array([0.2, -1.5, 2.5]),
    "w": np.array([0.7, 0.0, 2.5]),
    "m": rand(3, 3) + 3 * np.eye(3),
    "n": rand(3, 3, seed=1),
    "r": rand(2, 3, seed=2),
    "c": rand(2, 3, 3, seed=3),
    "i": np.array([2, 0, 1]),
    "h": np.array([100, 100, -7], "int8"),
    "k": np.array(2),
    "b": np.array([True, False, True]),
    "odd": np.array([np.nan, -np.inf, 1.0]),
    "z": np.array([1 + 2j, -1j, 3]),
}
VARIABLES = {name: T.TensorType(value.dtype, [False] * value.ndim)(name) for name, value in VALUES.items()}
ARRAYS = {"np": np, "A": rand(3, seed=4), "M": rand(3, 3, seed=5)}

# Each function is tried with all of these that NumPy takes.
CALLS = """s v m r c i h k b odd z  s,t v,w m,n m,v v,m r,m c,m c,c s,v i,i k,k b,b v,i odd,w z,z b,v
    v,2 m,1 m,0 m,-1 c,1 i,2 m,(9,) m,(1,0) m,[1] m,None m,0,1 m,(1,2),(0,1) c,0,2 v,.2,.5 v,.5,.2 b,v,w v,w,w
    v,1,0 A,s A,v v,A M,m
    m,axis=0 c,axis=(0,2) m,axis=1,keepdims=True h,dtype='int16' m,ddof=1 v,out=A+0 v,w,out=A+0 m,where=M>0
    v,w,where=A>0 m,initial=9 m,order='F' m,'fro' m,np.inf v,[0,1]""".split()
SEQUENCES = "[s,t] [v,w] [m,n] [v,A] [m,r] [v,w],1 [m,n],None [m,n],axis=-1".split()
JOINS = {np.block, np.column_stack, np.concatenate, np.dstack, np.hstack, np.stack, np.vstack, np.linalg.multi_dot}

# These take any Python object for an item, and never ask it. `like` is the only argument that would be asked.
CONVERSIONS = "array asanyarray asarray ascontiguousarray asfortranarray full require".split()
NOT_OF_NUMBERS = ("save", "load", "from", "genfromtxt", "may_share_memory", "shares_memory", "empty")
# In a stack, vectors have our signs. This is the rank of the second result for one matrix.
UP_TO_SIGN = {np.linalg.eigh: 2, np.linalg.svd: 1}
EXCUSED = {
    "eig": "m c",  # a real matrix with complex eigenvalues, since the data cannot choose the dtype
    "eigvals": "m c",
    "cross": "m,(1,0) v,[0,1]",  # NumPy has deprecated vectors of two elements
    "trapezoid": "h b,b m,(1,0) m,(1,2),(0,1) v,[0,1]",  # NumPy adds in int8 and bool, and repeats any axis of size 1
    "unique_values": "z",  # their order is left open
}
if np.lib.NumpyVersion(np.__version__) >= "2.6.0":  # where it differs from the releases before, which we follow
    EXCUSED |= {
        "i0": "odd",  # of an infinity it gives inf, and SciPy NaN
        "rfftn": "s k",  # it returns a scalar as it is
        "unwrap": "v,w m,n m,v i,i b,b v,i odd,w b,v v,A v,[0,1]",  # it makes a result for each element of `discont`
    }


def public_functions():
    modules = np, np.linalg, np.fft, np.lib.scimath, np.lib.stride_tricks
    overridable = overrides.get_overridable_numpy_array_functions()
    found = {getattr(module, name) for module in modules for name in dir(module) if callable(getattr(module, name))}
    wanted = [f for f in found if f in overridable or isinstance(f, np.ufunc)]
    return [f for f in wanted if f.__name__ not in CONVERSIONS and not f.__name__.startswith(NOT_OF_NUMBERS)]


def evaluated(result):
    if isinstance(result, sg.Variable):
        inputs = [x for x in sg.graph.walk.ancestors([result]) if x.name in VALUES]
        return sg.function(inputs, result, sg.Mode("py", None))(*[VALUES[x.name] for x in inputs])
    if isinstance(result, np.ndarray) and result.dtype == object:
        return np.array(evaluated(result.tolist()))
    return [evaluated(item) for item in result] if isinstance(result, list | tuple) else result


def agree(got, want):
    if isinstance(want, list | tuple):
        return len(got) == len(want) and all(map(agree, got, want))
    if isinstance(want, np.dtype | type):
        return got == want
    if np.shape(got) != np.shape(want):
        return False
    rough = np.asarray(want).dtype.itemsize < 8  # NumPy takes int8 to float16, and symgraph to float32
    beyond = np.asarray(want).dtype == "float16" and not np.isfinite(want).all()
    return beyond or np.allclose(got, want, rtol=1e-2 if rough else 1e-6, atol=1e-3 if rough else 1e-9, equal_nan=True)


def copied(values):
    """Some calls write to an argument."""
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in values.items()}


def outcome(function, call):
    """ "right", "refused", "wrong" or another exception; None if NumPy itself does not take the call."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            want = eval(f"f({call})", copied(VALUES | ARRAYS) | {"f": function})
        except Exception:
            return None
        try:
            got = eval(f"f({call})", VARIABLES | copied(ARRAYS) | {"f": function})
        except TypeError:
            return "refused"
        except Exception as error:
            return repr(error)[:80]
        try:
            got = evaluated(got)
            if function in UP_TO_SIGN and isinstance(want, tuple) and want[1].ndim > UP_TO_SIGN[function]:
                got, want = ([abs(x) for x in result] for result in (got, want))
            return "right" if agree(got, want) else "wrong"
        except Exception as error:
            return "on evaluation, " + repr(error)[:80]


def faults(function, calls):
    outcomes = {call: outcome(function, call) for call in calls}
    return {call: found for call, found in outcomes.items() if found not in (None, "right", "refused")}


def test_every_numpy_function_is_right_or_refuses():
    functions = public_functions()
    assert len(functions) > 350
    found = {f.__name__: faults(f, SEQUENCES if f in JOINS else CALLS) for f in functions}
    for name in "choose", "fill_diagonal", "poly", "roots", "select":  # NumPy trips over the variable before it asks
        assert all(fault.startswith("ValueError") for fault in found.pop(name).values())
    for name, calls in EXCUSED.items():
        found[name] = {call: fault for call, fault in found[name].items() if call not in calls.split()}
    assert {name: calls for name, calls in found.items() if calls} == {}


def test_every_method_of_a_ufunc_is_right_or_refuses():
    ufuncs = [f for f in public_functions() if isinstance(f, np.ufunc) and f.nin == 2]
    methods = {(f.__name__, name): getattr(f, name) for f in ufuncs for name in ("reduce", "accumulate", "outer", "at")}
    calls = "s v m h b m,1 m,None m,axis=1,keepdims=True h,dtype='int16' m,initial=9 v,m v,A A,v A+0,[0],s".split()
    found = {name: faults(method, calls) for name, method in methods.items()}
    assert {name: calls for name, calls in found.items() if calls} == {}


def test_every_special_function_is_right_or_refuses():
    ufuncs = {f for f in vars(scipy.special).values() if isinstance(f, np.ufunc) and f.nin <= 3}
    found = {f.__name__: faults(f, ["s", "v", "i", "odd", "s,w", "2,v", "2,s,s"]) for f in ufuncs}
    assert {name: calls for name, calls in found.items() if calls} == {}
    assert [outcome(f, "v") for f in (scipy.special.erf, scipy.special.expit, scipy.special.digamma)] == ["right"] * 3


BUILT = """
    dot(m,n) dot(M,v) dot(c,m) linalg.norm(m) linalg.norm(m,axis=1) linalg.norm(m,1) linalg.solve(m,v) linalg.inv(m)
    linalg.slogdet(m).logabsdet mean(m,axis=0) where(b,v,w) where(A>0,v,0) concatenate([v,A]) stack([v,w],1)
    einsum('ij,j',m,v) exp(v) maximum(v,0) add(A,m) equal(A,v) add.reduce(m) multiply.outer(v,w) isnan(odd) round(v,1)
    sort(v) outer(v,w) kron(r,m) clip(v,None,1) clip(A,v,3) split(m,[1],1) moveaxis(c,0,2) flip(m,1) polyval(A,m)
    squeeze(m[:1],0) expand_dims(v,(0,2)) pad(v,1,'edge') take_along_axis(v,i,0) choose(i,[v,w,A]) cumsum(h)
    shape(m) ndim(m) size(m) size(r,0) iscomplexobj(z) result_type(h,'float32') exp(v,where=True,dtype=None)
    prod(m.shape) prod(c.shape[1:]) prod([m.shape[0],m.shape[1]]) prod([np.int64(2),k,3]) sum([s,t])
    sum([v,w],0) cumprod([k,k]) exp([s,t]) dot([s,t],[1,2]) array([s,t]) asarray([s,t])[::-1] append(k,3)
    multiply(np.array([s,t]),s) convolve(A,s) frompyfunc(abs,1,1)(t)
""".split()


@pytest.mark.parametrize("call", BUILT)
def test_these_are_not_refused(call):
    assert outcome(lambda result: result, f"np.{call}") == "right"


def test_a_list_of_variables_stays_one():
    v, w = VARIABLES["v"], VARIABLES["w"]
    assert np.asarray([v, w]).tolist() == np.array((v, w), object).tolist() == [v, w]
    same(evaluated(np.sum([v, w])), VALUES["v"] + VALUES["w"])


BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor".split()


@pytest.mark.parametrize("name", [*BINARY, *(f"i{name.rstrip('_')}" for name in BINARY), "lt", "le", "gt", "ge"])
def test_an_array_on_the_left_of_an_operator(name):
    apply, array = getattr(operator, name), np.array([[1, 2], [3, 4]])
    x, value = T.lmatrix(), np.array([[4, 2], [1, 3]])
    got = apply(array, x).eval({x: value})
    assert array.tolist() == [[1, 2], [3, 4]]
    same(got, getattr(operator, name.replace("itrue", "true"))(array, value))


@pytest.mark.parametrize("apply", [operator.add, operator.mul, operator.truediv, operator.pow])
def test_a_masked_array_on_the_left_of_an_operator(apply):
    x = T.dvector()
    same(apply(np.ma.array([2.0, 3]), x).eval({x: [4, 5]}), apply(np.array([2.0, 3]), [4, 5]))


def test_an_array_is_never_written_to():
    x = T.dvector()
    total = array = np.ones(2)
    total += x
    same([total.eval({x: [1, 2]}), array], [[2, 3], [1, 1]])
    for operands in (array, x), (x, array), (x, x):
        with pytest.raises(TypeError, match="not with out"):
            np.add(*operands, out=array)


def test_a_numpy_scalar_keeps_its_dtype():
    x = T.fvector()
    assert [(np.float32(2) * x).dtype, (np.float64(2) * x).dtype, np.multiply(x, 2).dtype] == [
        "float32",
        "float64",
        "float32",
    ]


@pytest.mark.parametrize("other", [np.ones(2), np.ones(5), np.int64(1), np.array(["a"])])
def test_equality_with_an_array_still_asks_for_the_same_variable(other):
    x = T.tensor("float64", shape=(2,))
    assert [other == x, x == other, other != x, x != other] == [False, False, True, True]
    assert x in [other, x] and x not in [other] and [other, x].index(x) == 1


@pytest.mark.parametrize(
    "test", [np.isnan, lambda x: np.isinf(x).any(), lambda x: np.all(~np.isfinite(x)), lambda x: np.allclose(x, 0)]
)
def test_a_test_has_no_truth_value(test):
    with pytest.raises(TypeError, match="no truth value"):
        bool(test(T.dvector()))


def test_shared_variables_and_constants_on_any_device(device):
    value = rand(3, 3)
    w = sg.shared(value)
    cost = np.linalg.norm(np.dot(value, w) + np.tanh(T.constant(value)))
    inner = value @ value + np.tanh(value)
    same([cost.eval(), sg.grad(cost, w).eval()], [np.linalg.norm(inner), value.T @ inner / np.linalg.norm(inner)])


def test_a_sparse_variable_is_only_asked_about():
    x, dense = sg.sparse.csr_matrix(), T.dmatrix()
    assert (np.ndim(x), np.shape(x).ndim, np.iscomplexobj(x)) == (2, 1, False)
    for call in np.exp, np.transpose, np.linalg.norm, lambda x: np.dot(dense, x), lambda x: np.add(dense, x):
        with pytest.raises(TypeError):
            call(x)


def test_a_refusal_names_the_function_and_the_line():
    with pytest.raises(TypeError, match=r"(?s)numpy\.polyder cannot take a symbolic variable.*np\.polyder\(T"):
        np.polyder(T.dvector())


def test_the_tables_load_on_first_use():
    source = "import sys, symgraph; assert not [name for name in sys.modules if 'symgraph.ops.numpy_' in name]"
    subprocess.run([sys.executable, "-c", source], check=True)
