"""NumPy's functions, as `T.f` and as `np.f` of variables, against NumPy: values, dtypes, gradients and errors."""

import warnings

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.walk import ancestors
from symgraph.ops import arrays
from tests.helpers import rand, run, same

NAN, INF = np.nan, np.inf
VALUES = {
    "s": np.array(0.6),
    "v": np.array([0.2, -1.5, 2.7, 0.9, -0.4]),
    "w": np.array([0.7, 0.1, 2.4, 1.3, 0.3]),
    "u": np.array([0.3, -1.2]),
    "up": np.array([-1.0, 0.1, 0.4, 1.5, 2.2]),
    "m": rand(4, 3),
    "n": rand(4, 3, seed=1),
    "c": rand(2, 4, 3, seed=2),
    "one": rand(1, 3, seed=3),
    "f": rand(4, 3, seed=4, dtype="float32"),
    "h": np.array([0, 1, -2, 65504, INF, 1e-7, NAN], "float16"),
    "i": np.array([[3, -7, 3], [0, 25, -7]], "int32"),
    "j": np.array([2, 0, 1, 2, 4]),
    "small": np.array([100, 100, -7], "int8"),
    "k": np.array(2),
    "b": rand(4, 3, seed=5) > -0.3,
    "odd": np.array([NAN, -INF, 1.0, -0.0, INF, NAN, 1.0]),
    "gaps": np.array([[1, NAN, 3.5, -2], [NAN, NAN, NAN, NAN], [4, 0.5, NAN, NAN]]),
    "z": np.array([1 + 2j, -1j, 3]),
    "none": np.zeros(0),
}
SMOOTH = ["s", "v", "w", "u", "up", "m", "n", "c", "one", "gaps"]
VARIABLES = {name: T.TensorType(value.dtype, [False] * value.ndim)(name) for name, value in VALUES.items()}
PYTHON = sg.Mode("py", None)

# Each is `T.f(...)` and `np.f(...)`. Those that start with a dot are methods and operators.
CALLS = """
    absolute(z) acos(m) acosh(w+1) asin(m) asinh(m) atan(f) atan2(f,0.1) atanh(m) bitwise_invert(i) cbrt(v)
    bitwise_left_shift(i,2) bitwise_right_shift(i,i) left_shift(b,b) right_shift(small,9) conjugate(z) copysign(v,-w)
    copysign(1,odd) degrees(f) radians(f) divide(f,0.1) true_divide(i,3) equal(f,0.1) not_equal(b,True) fabs(i) fix(v)
    fix(i) float_power(f+1,0.3) floor_divide(i,2) fmax(odd,0) fmin(v,w) fmod(v,0.7) fmod(i,-4) fmod(w,v) greater(i,0.5)
    greater_equal(m,n) less(0.1,f) less_equal(i,3) heaviside(odd,0.5) iscomplex(z) isreal(z) isfinite(odd) isfinite(i)
    isneginf(odd) isposinf(odd) isposinf(i) logaddexp2(v,w) logaddexp2(odd,odd) logaddexp(v,w) logical_and(b,m)
    logical_not(i) logical_or(i,0) logical_xor(b,m>0) modf(v) modf(odd) multiply(f,0.1) multiply(small,2) multiply(f,1j)
    nan_to_num(odd) nan_to_num(odd,nan=2,posinf=3,neginf=-4) nan_to_num(h) nan_to_num(z*np.nan) negative(i) positive(v)
    nextafter(f,9) nextafter(h,np.inf) nextafter(h,-np.inf) nextafter(h,0) reciprocal(f) remainder(i,4) rint(w) rint(i)
    sign(v) sign(z) signbit(odd[1:5]) signbit(i) sinc(v) sinc(v/50) sinc(j) subtract(0.1,f) around(v,1) around(i,-1)
    round(v*7.31,1) round(f,decimals=2) clip(v,0,None) clip(f,None,0.1) clip(v,min=-1) clip(v,a_min=0,a_max=w) clip(i)

    expand_dims(m,-1) expand_dims(m,(0,-2)) expand_dims(s,axis=0) moveaxis(c,0,-1) moveaxis(c,(2,0),(0,1)) ravel(c)
    permute_dims(c,(1,-1,0)) matrix_transpose(c) ravel(c,'F') resize(v,(3,4)) flip(c) flip(c,(0,-1)) fliplr(m) flipud(m)
    rot90(m) rot90(c,2,(2,0)) rot90(c,-1,(1,2)) broadcast_to(one,(2,4,3)) broadcast_to(s,k) broadcast_arrays(one,c,s)
    atleast_1d(s) atleast_2d(s,v,c) atleast_3d(s,v,m) squeeze(one,0) squeeze(one[...,None],axis=(0,-1))
    reshape(m,shape=(2,-1)) roll(m,(1,-2),(0,1)) roll(m,1,(0,1)) roll(m,(1,2)) concatenate([m,v],None)
    reshape(m,(6,2),copy=True)

    astype(v,'int32') empty_like(i).shape empty((k,3)).shape full((k,2),s) full(3,1) full((2,3),one[0],'float32')
    full(2,True) full_like(i,2.7) full_like(f,0.1) full_like(m,s,shape=(2,)) identity(3) asarray([[s,1],[2,s]])
    linspace(s,2,7) linspace(0,1) linspace(u,3,4,False,axis=-1) linspace(s,1,1) linspace(s,1,0)
    linspace(0,s,k,retstep=True) linspace(f[0,0],2,5) linspace(s,-7,5,dtype='int32') logspace(s,2,4,base=2)
    logspace(u,1,3,axis=1) geomspace(s,8,4) geomspace(-w,-1,3,False) meshgrid(u,v) meshgrid(u,j,w,indexing='ij')
    meshgrid(u,v,sparse=True) indices((k,3)) indices((2,3),sparse=True) ix_(j,b[0]) diag_indices(k) tril_indices(k,0,3)
    triu_indices(4,1) diagflat(one,1) vander(v) vander(j,3,True)

    concat([m,n],axis=-1) concat((i,v),axis=None) append(m,v) append(m,one,0) hstack([s,v,1]) hstack([m,f])
    hstack([m,n],dtype='float32') vstack([v,w]) dstack([m,n]) column_stack([v,j]) block([[m,n],[one,one]]) block([s,v])
    unstack(m.reshape((-1,3)).T) array_split(v,3) array_split(m,[1,-1,9]) array_split(c,5,axis=-1) hsplit(m,3)
    hsplit(v,[k]) vsplit(m,2) dsplit(c,[1]) delete(v,-2) delete(m,[0,0,3],0) delete(m,slice(1,None,2)) delete(m,b[0],1)
    insert(v,k,9) insert(v,-1,u) insert(m,1,v[:4],1) insert(m,[1],one,0) insert(v,[3,0,3,5],w[:4]) insert(i,j,7.5)
    pad(m,1) pad(m,((0,2),(1,0)),constant_values=((1,2),(3,4))) pad(f,(1,2),constant_values=0.1) pad(m,7,'reflect')
    pad(m,7,'symmetric',reflect_type='odd') pad(v,11,'reflect',reflect_type='odd') pad(one,2,'reflect') pad(m,5,'wrap')
    pad(m,(2,3),'linear_ramp',end_values=(1,-1)) pad(i,3,'linear_ramp') pad(m,2,'maximum',stat_length=2) pad(i,1,'mean')
    pad(m,(1,0),'minimum') pad(m,1,'median',stat_length=((1,3),(2,9))) pad(m,(k,1),'edge') pad(m,1,'empty').shape

    sum(m,0,where=b) sum(i,initial=3) prod(f,-1,where=b,initial=0.1) max(m,0,where=b,initial=-9) min(none,initial=1)
    max(m,1,initial=0.5) all(m>0,0,where=b) any(i,keepdims=True,where=i>0) mean(m,0,where=b) var(m,correction=1)
    std(m,0,where=b,ddof=0.5) var(f,dtype='float64') ptp(c,(0,2),keepdims=True) amax(m,1) amin(m)
    cumsum(small,dtype='int16') sort(v,stable=True) argsort(j,stable=True) count_nonzero(i,-1,keepdims=True)
    trace(c,1,1,2,'float32') average(c,(0,2)) average(v,weights=w) average(c,(2,1),abs(m.T),True,keepdims=True)
    average(i,0,j[:2],True) average(f,1,returned=True) cov(m) cov(v) cov(v,w,bias=True) cov(m,n,False,ddof=2) cov(f)
    cov(f,dtype='float32') cov(m,fweights=j[2:]) cov(v,w,fweights=j,aweights=w) cov(z,z**2) corrcoef(m) corrcoef(v,w)
    corrcoef(m,rowvar=False) digitize(m,up) digitize(up,up[::-1]) digitize(up,up,True) histogram(c)
    histogram(v,up,weights=w) histogram(j*0,2) histogram(odd,3,(0,1),True) histogram(f,4) median(v) median(m,0)
    median(c,(0,-1),keepdims=True) median(i,1) median(f,()) median(gaps,1) median(odd[1:5]) nanmedian(gaps,1)
    nanmedian(gaps) quantile(v,0.3) quantile(f,0.3,0) quantile(f,[1.0]) quantile(v,s) quantile(i,1)
    quantile(c,[[0,0.4],[0.9,1]],(0,2),keepdims=True) quantile(gaps,0.5,0) percentile(i,[10,50],1) percentile(f,33)
    nanquantile(gaps,[0.2,1],1) nanpercentile(gaps,40,0,method='nearest') percentile(i,40,method='lower') nansum(gaps,1)
    nanprod(gaps,0) nansum(small) nanmean(gaps,1) nanmean(i) nanvar(gaps,1,ddof=2) nanstd(gaps[::2],1) nanmax(gaps,1)
    nanmin(gaps,keepdims=True) nanmax(i) nanargmax(gaps,0) nanargmin(gaps) nancumsum(gaps) nancumprod(gaps,1)
    median(none) nanquantile(none,0.5) histogram(none,2) var(none,ddof=1) std(m,0,where=m>9,ddof=1)

    cumulative_sum(small) cumulative_sum(m,axis=-1,include_initial=True) cumulative_prod(i,axis=0,include_initial=True)
    diff(c,2,1) diff(b) diff(m,prepend=0,append=n) diff(i,axis=0,prepend=0.5) ediff1d(m,u,9) gradient(m) gradient(j,0.5)
    gradient(v,up) gradient(m,up[:4],s,edge_order=2) gradient(f,0.1,axis=-1) trapezoid(m,axis=0,dx=0.1) trapezoid(v,up)
    trapezoid(m,n) trapezoid(f) unwrap(v*9) unwrap(m*5,axis=0,period=2) polyval([1,-2,3],m) polyval([s,2],v)
    interp(m*3,up,v) interp(odd,up,v,9,-9) interp(s,up[:1],v[:1]) interp(m*9,v,w,period=2) interp(j,j*0+[0,1,2,3,4],j)
    interp(f,up[:3],z) convolve(v,u) convolve(u,v,'same') convolve(v,w[:4],'same') convolve(u,v,'valid') convolve(j,j)
    convolve(s,v) convolve(b[0],b[1]) correlate(v,u) correlate(u,v,'same') correlate(v,u,'same') correlate(v,z,'full')
 inner(c,m) inner(s,v) vdot(z,z) vdot(m,n) vecdot(c,m) vecdot(m,n,axis=0) matvec(c,m[0]) vecmat(v[:4],c) kron(u,m)
    kron(s,s) cross(m,n) cross(m.T,one[0],axisa=0,axisc=0)
    convolve(v,[1,2]) convolve(u,[1,2,4,7],'same') correlate(u,[1,2,4,7],'same') correlate(u,[1,2,4])

    unique(i) unique(odd) unique(none) unique(i,True,True,True) unique(odd,return_counts=True,equal_nan=False)
    unique(i,return_inverse=True,axis=1) unique_all(odd) unique_counts(i) unique_inverse(i) unique_values(j[::3])
    isin(i,j) isin(odd,odd,invert=True) isin(v,none) union1d(i,j) intersect1d(i,j) setdiff1d(i,j) setxor1d(i,j)
    argwhere(i) argwhere(s) extract(b,m) select([m>0.5,b],[f,0.1],-1) lexsort((j,j%2)) array_equal(m,m) array_equal(v,u)
    array_equal(m,m.T) array_equal(m,v) array_equal(odd,odd,True)

    .c.mT .i<<2 .1<<j .i>>1 .f.clip(0) .v.clip(max=1) .v.round(1) .one.squeeze(0) .m.std(0,ddof=1,where=b)
    .small.cumsum(0,'int64') .m.sum(1,where=b,initial=1) .m.mean(0,None,None,True) .v.astype('float32',copy=False)
""".split()
CALLS += [
    f"quantile(m,np.arange(25)/24,method='{method}')"
    for method in """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull
    linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()
]
# NumPy never asks a variable about these.
NOT_DISPATCHED = ("asarray", "diag_indices", "empty(", "full(", "identity", "indices", "tril_indices", "triu_indices")
# Here `T.f` is Theano's, or is not there.
ONLY_NUMPY = """
    add(f,0.1) maximum(f,0.1) power(f+1,0.1) where(b,f,0.1) where(b) clip(f,0.3,0.1) floor(i) ceil(v) trunc(small)
    cumsum(small) cumprod(i,1) split(m,2) split(m,[1],1) reshape(m,(2,6),'F') stack([v,w],1,dtype='float32') tril(v)
    sum(m,0,None,None,True) var(f,0,'float64',None,1) take(m,j,None,None,'wrap') zeros_like(i,shape=(2,)) size(c,(0,1))
    ones_like(m,'int8') angle(z,True) bincount(j,j) unravel_index(j,(2,3)) ravel_multi_index((j,j),(5,5)) divmod(i,4)
    add(small,small,dtype='int32') logaddexp.reduce(m) maximum.reduce(m,initial=0) copy(m,'F') median(m,0,None,True)
    lib.stride_tricks.sliding_window_view(m,(2,2)) lib.stride_tricks.sliding_window_view(m,k,-1) linalg.norm(m,axis=0)
""".split()


def flat(result):
    return [x for item in result for x in flat(item)] if isinstance(result, list | tuple) else [result]


def evaluate(call, module, names):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return flat(eval(call[1:] if call[0] == "." else f"module.{call}", names | {"module": module, "np": np}))


def compiled(outputs, mode=PYTHON):
    inputs = [x for x in ancestors(outputs) if VARIABLES.get(x.name) is x]
    return sg.function(inputs, outputs, mode)(*[VALUES[x.name] for x in inputs])


def check(call, module, mode=PYTHON):
    if call.startswith(("matvec", "vecmat", "size")) and np.lib.NumpyVersion(np.__version__) < "2.4.0":
        pytest.skip("this NumPy is too old to compare with")
    wanted = evaluate(call, np, VALUES)
    results = evaluate(call, module, VARIABLES)
    if not isinstance(results[0], sg.Variable):  # NumPy was given no variable
        return
    if call.endswith(".shape"):
        wanted = [np.array(wanted)]
    for got, want in zip(compiled(results, mode), map(np.asarray, wanted), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        tolerance = {"float32": 1e-5, "complex64": 1e-5, "float64": 1e-12, "complex128": 1e-12}.get(got.dtype.name, 0)
        tolerance *= not call.startswith("nextafter")
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("call", CALLS)
def test_values_and_dtypes(call):
    check(call, T)
    if not call.startswith((".", *NOT_DISPATCHED)):
        check(call, np)


@pytest.mark.parametrize("call", ONLY_NUMPY)
def test_numpy_keeps_its_meaning(call):
    check(call, np)


ON_DEVICES = """linspace(s,2,7) nextafter(h,0) array_split(v,3) insert(v,-1,u) pad(m,7,'symmetric',reflect_type='odd')
    max(m,0,where=b,initial=-9) histogram(v,up,weights=w) nanquantile(gaps,[0.2,1],1) interp(odd,up,v,9,-9)
    correlate(u,v,'same') unique_all(odd)""".split()


@pytest.mark.parametrize("call", ON_DEVICES)
def test_compiled(call, device):
    check(call, T, None)


@pytest.mark.parametrize("call", [call for call in CALLS if not call.startswith(("nextafter", "empty"))])
def test_gradients(call):
    def cost(results, dtype_of):
        floats = [x for x in results if dtype_of(x) == "float64"]
        return sum(np.sin(np.nan_to_num(x, nan=0, posinf=0, neginf=0) + 1).sum() for x in floats)

    total = cost(evaluate(call, T, VARIABLES), lambda x: x.dtype)
    used = [x for x in ancestors([T.as_tensor_variable(total)]) if x.name in SMOOTH]
    if not used:
        return
    steps = {x.name: 1e-6 * rand(*VALUES[x.name].shape, seed=9) for x in used}
    ahead, behind = (
        cost(evaluate(call, np, VALUES | {k: VALUES[k] + s * steps[k] for k in steps}), lambda x: np.asarray(x).dtype)
        for s in (1, -1)
    )
    gradients = compiled(sg.grad(total, used, disconnected_inputs="ignore"))
    slope = sum((g * steps[x.name]).sum() for g, x in zip(gradients, used, strict=True))
    same(1e6 * slope, 1e6 * (ahead - behind) / 2, 1e-5)


ERRORS = """
    expand_dims(m,3) expand_dims(m,(0,0)) moveaxis(m,2,0) moveaxis(m,(0,1),0) matrix_transpose(v) .v.mT flip(m,2)
    rot90(m,1,(0,0)) broadcast_to(m,(3,)) broadcast_to(m,(4,4)) broadcast_arrays(m,v) squeeze(m,0) squeeze(m,2)
    linspace(s,1,-1) linspace(s,1,-k) linspace(s,1,2.5) meshgrid(v,indexing='yx') concat([m,v]) concat([s,s])
    vstack([m,v]) block([[m],m]) array_split(v,0) hsplit(m,2) vsplit(v,1) delete(v,5) insert(v,6,0) pad(v,-1) pad(v,1.5)
    pad(v,1,'no') pad(m,[1,2,3]) max(m,where=b) var(m,ddof=1,correction=1) average(m,weights=v) average(m,0,v) cov(c)
    digitize(v,w) histogram(odd) histogram(v,w) histogram(v,0) median(m,2) quantile(v,1.5) quantile(v,s+1)
    percentile(v,-1) quantile(v,0.5,method='no') nanargmax(gaps,1) cumulative_sum(m) diff(v,-1) gradient(v[:1])
    gradient(m,1,2,3) gradient(v,u) interp(v,up,u) interp(v,none,none) convolve(v,none) convolve(m,v) convolve(v,u,'no')
    cross(v,v) vecdot(m,v) select([b],[m,n]) left_shift(v,1)
""".split()


@pytest.mark.parametrize("call", ERRORS)
def test_errors_are_of_numpys_kinds(call):
    with pytest.raises((ValueError, TypeError, IndexError)) as numpys:
        evaluate(call, np, VALUES)
    with pytest.raises(numpys.type):
        compiled(evaluate(call, T, VARIABLES), None)


def test_an_error_in_sizes_names_the_function_and_the_sizes():
    with pytest.raises(ValueError, match=r"(?s)split.*size 5 does not divide into 2 equal.*np\.split\(x"):
        run(lambda x: np.split(x, 2), np.ones(5))
    with pytest.raises(ValueError, match="hsplit: an axis of size 5 does not divide"):
        T.hsplit(T.tensor(shape=(5,)), 2)
    with pytest.raises(TypeError, match=r"unstack: the size of axis 0 .* must be known"):
        T.unstack(T.matrix())


def test_every_function_is_in_the_table():
    tried = {call.partition("(")[0].rpartition(".")[2] for call in CALLS + ONLY_NUMPY}
    assert set(arrays.__all__) - tried == set(arrays.dtypes.__all__)


def test_the_array_api_is_there():
    names = """abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2 atanh
        bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays
        broadcast_to can_cast ceil clip complex128 complex64 concat conj copysign cos cosh count_nonzero cumulative_prod
        cumulative_sum diff divide e empty empty_like equal exp expand_dims expm1 eye fft finfo flip float32 float64
        floor floor_divide full full_like greater greater_equal hypot iinfo imag inf int16 int32 int64 int8 isdtype
        isfinite isinf isnan less less_equal linalg linspace log log10 log1p log2 logaddexp logical_and logical_not
        logical_or logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply nan
        negative newaxis nextafter nonzero not_equal ones ones_like permute_dims pi positive pow prod real reciprocal
        remainder repeat reshape result_type roll round searchsorted sign signbit sin sinh sort sqrt square squeeze
        stack std subtract sum take take_along_axis tan tanh tensordot tile tril triu trunc uint16 uint32 uint64 uint8
        unique_all unique_counts unique_inverse unique_values unstack var vecdot where zeros zeros_like from_dlpack"""
    assert [name for name in names.split() if not hasattr(T, name)] == []


def test_questions_about_dtypes():
    f = VARIABLES["f"]
    assert f.dtype == T.float32 == T.result_type(f, 0.1, "int8") != T.result_type(f, np.int32)
    assert (T.can_cast(f, "float64"), T.can_cast("int64", T.float32)) == (True, False)
    assert (T.finfo(f).eps, T.iinfo(T.int8).max) == (2**-23, 127)
    assert T.isdtype(f.dtype, ("bool", "real floating")) and not T.isdtype(T.bool, "numeric")


def test_floatx_stands_for_numpys_float64():
    f = VARIABLES["f"]
    with sg.change_flags(floatX="float32"):
        results = [T.linspace(0, 1), T.full(2, 0.1), T.cov(f), T.interp(f, f[0], f[1]), T.median(VARIABLES["i"])]
        assert {x.dtype for x in results} == {"float32"}
        same(T.linspace(0, 0.1, 2, dtype="float64").eval(), [0, 0.1])


def test_descending_sorts_are_stable():
    x = np.array([[1, 3, 1, 3, 2]])
    same(
        run(lambda x: [T.sort(x, descending=True), x.argsort(descending=True)], x),
        [[[3, 3, 2, 1, 1]], [[1, 3, 4, 0, 2]]],
    )


def test_partitions_are_sorts():
    v = VALUES["v"]
    same(run(lambda v: [np.partition(v, 2), np.argpartition(v, 2)], v), [np.sort(v), np.argsort(v)])


def test_clip_is_still_an_op():
    x = T.dvector()
    with pytest.raises(TypeError, match="up to two limits"):
        T.clip(x, 0, 1, 2)
    assert T.clip(x, 0, 1).owner.op == T.clip and T.clip(x, 0, 1, name="y").name == "y"
    same(run(lambda x: round(x, 1), np.array([0.26])), [0.3])


def test_the_method_mean_takes_theanos_arguments_and_the_functions():
    x = T.fmatrix()
    calls = [x.mean(0, None, True), x.mean(0, None, True, "float32"), x.mean(0, None, False, True, "float32")]
    assert [y.ndim for y in calls] == [2, 2, 2]
    assert [x.mean(0, None, True, False).ndim, x.mean(0, op=True).ndim, T.mean(x, 0, None, True).ndim] == [1, 1, 1]
    for y in calls[1:]:
        assert [z.owner.op.acc_dtype for z in ancestors([y]) if z.owner and type(z.owner.op) is T.Sum] == ["float32"]
