"""Theano's module paths, and where in symgraph their names are.

A word is `module` for all its public names, `module:a,b` for some, or `old=module:new` for one that was renamed.
Modules are relative to symgraph, which is itself `.`. Later words win.
"""

from symgraph.compat.gpu_paths import GPU_PATHS
from symgraph.compat.pygpu.paths import PYGPU_PATHS

SCALAR = """scalar compat.scalars:ScalarVariable,ScalarConstant compat.composite:Composite
    constant=compat.tensors:scalar_constant"""
TENSOR = """tensor compat.tensors:cov,divmod,is_flat,NoneConst
    compat.tensors:ScalarFromTensor,TensorFromScalar,scalar_from_tensor,tensor_from_scalar"""
NNET = """tensor.nnet compat.batch_norm:batch_normalization
    compat.nnet:Prepend_scalar_constant_to_each_row,Prepend_scalar_to_each_row
    compat.nnet:prepend_0_to_each_row,prepend_1_to_each_row,prepend_scalar_to_each_row,abstract_conv2d
    compat.nnet:crossentropy_softmax_argmax_1hot_with_bias,crossentropy_softmax_max_and_argmax_1hot
    compat.nnet:crossentropy_softmax_max_and_argmax_1hot_with_bias"""
SPARSE = "sparse compat.sparse"
GRAPH = "graph.basic graph.walk compat.walks graph_inputs=compat.walks:inputs compat.graphs:Node,is_same_graph"
SHARED = "graph.shared graph.shared:generic_constructor"
FUNCTION = "compile errors:UnusedInputError SymbolicOutput=compile:Out compat.modes:Param,SymbolicInput"
MODE = "compile opt.optimizers:optdb compat.modes:FAST_RUN,FAST_COMPILE"
COMPILE_OPS = """tensor:Shape,SpecifyShape,Rebroadcast,shape,specify_shape tensor.opt:Shape_i compat.tensors:shape_i
    compile:view_op,ViewOp,as_op ops.builders:FromFunctionOp"""
GOF = """graph.basic graph.op graph.fgraph opt.optimizers errors:MissingInputError graph.shared:Generic
    compat.graphs:generic,MethodNotDefined Container=compat.pickles:Container graph.op:PureOp"""

# Each module's names that Theano lacked. `import *` leaves them out, so they hide none that a program got elsewhere.
NEWER = {
    ".": ".:checkpoint,optim,vmap",
    "tensor": "ops.arrays tensor:linalg,special",
    "tensor.nnet": "ops.nnet.layers tensor.nnet:attention,conv1d",
}

PATHS = {
    "theano": f""". {GOF} {FUNCTION} pprint=printing:pp tensor:get_scalar_constant_value compat.version:__version__
        _asarray=compat.tensors:asarray compat.loops compat.graphs:clone""",
    "theano.compat": "compat.python",
    "theano.compat.python2x": "compat.python",
    "theano.version": "compat.version",
    "theano.configparser": "config _config_var_list=compat.flags:config_var_list",
    "theano.configdefaults": "config:config",
    "theano.gradient": "gradient",
    "theano.printing": "printing pprint=printing:pp compat.graphs:Node compat.printing:min_informative_str",
    # Graphs
    "theano.gof": GOF,
    "theano.gof.graph": GRAPH,
    "theano.gof.fg": "graph.fgraph errors:MissingInputError",
    "theano.gof.link": "compat.pickles:Container",
    "theano.gof.null_type": "gradient:NullType",
    "theano.gof.op": "graph.op graph.op:PureOp compat.graphs:get_debug_values",
    "theano.gof.opt": "opt.optimizers",
    "theano.gof.type": "graph.basic:Type graph.shared:Generic compat.graphs:generic",
    "theano.gof.utils": "scratchpad=graph.basic:Tag compat.graphs:MethodNotDefined",
    # The same, as the Theano-PyMC fork spells it
    "theano.graph": "",
    "theano.graph.basic": f"{GRAPH} vars_between=compat.walks:variables orphans_between=compat.walks:orphans",
    "theano.graph.fg": "graph.fgraph errors:MissingInputError",
    "theano.graph.op": "graph.op",
    "theano.scan": "compat.loops .:until",
    "theano.graph.utils": "errors:TestValueError compat.graphs:MethodNotDefined",
    # Compiling
    "theano.compile": f"{FUNCTION} {MODE} {COMPILE_OPS} compat.modes:MonitorMode,NanGuardMode,pfunc",
    "theano.compile.builders": "compile:OpFromGraph",
    "theano.compile.debugmode": "compile.debugmode",
    "theano.compile.monitormode": "compat.modes:MonitorMode,detect_nan",
    "theano.compile.nanguardmode": "compat.modes:NanGuardMode",
    "theano.compile.pfunc": "compat.modes:Param,pfunc compile:In",
    "theano.compile.profiling": "ProfileStats=compile:Profile",
    "theano.compile.function": "compile:function",
    "theano.compile.function_module": FUNCTION,
    "theano.compile.io": FUNCTION,
    "theano.compile.mode": MODE,
    "theano.compile.ops": COMPILE_OPS,
    "theano.compile.sharedvalue": SHARED,
    # Loops and branches
    "theano.ifelse": "ifelse",
    "theano.scan_module": "compat.loops .:scan_checkpoints,until compat.graphs:clone",
    "theano.scan_module.scan": "compat.loops:scan",
    "theano.scan_module.scan_op": "ops.scan.op:Scan",
    "theano.scan_module.scan_utils": ".:until compat.graphs:clone graph.walk:equal_computations",
    "theano.scan_module.scan_views": "compat.loops:map,reduce,foldl,foldr",
    "theano.updates": ".:OrderedUpdates",
    # Scalars
    "theano.scalar": SCALAR,
    "theano.scalar.basic": SCALAR,
    "theano.scalar.basic_scipy": "scalar",
    # Tensors
    "theano.tensor": f"{TENSOR} .:config,pp,shared pprint=.:pp _shared=ops.type:tensor_constructor",
    "theano.tensor.basic": TENSOR,
    "theano.tensor.blas": "tensor:batched_dot,Gemm,BatchedDot",
    "theano.tensor.elemwise": "tensor:Elemwise,DimShuffle,CAReduce,Sum,Prod,All,Any,TensorType",
    "theano.tensor.extra_ops": "tensor.extra_ops compat.tensors:CpuContiguous,DiffOp,RepeatOp,cpu_contiguous",
    "theano.tensor.fft": "tensor.fft",
    "theano.tensor.nlinalg": "tensor.nlinalg",
    "theano.tensor.opt": "tensor.opt opt.optimizers compat.graphs:assert_op assert_=compat.graphs:assert_op",
    "theano.tensor.raw_random": "tensor.raw_random ops.rng.host:RandomStateType",
    "theano.tensor.shared_randomstreams": "tensor.shared_randomstreams ops.rng.host:RandomStateSharedVariable",
    "theano.tensor.sharedvar": f"""{SHARED} ops.type:TensorSharedVariable,tensor_constructor
        compat.scalars:ScalarSharedVariable""",
    "theano.tensor.slinalg": "tensor.slinalg",
    "theano.tensor.sort": "tensor:sort,argsort,topk,argtopk,topk_and_argtopk compat.tensors:SortOp,ArgSortOp",
    "theano.tensor.subtensor": "tensor",
    "theano.tensor.type": "tensor:TensorType",
    "theano.tensor.type_other": "compat.tensors:NoneConst",
    "theano.tensor.var": "tensor:TensorVariable,TensorConstant _tensor_py_operators=ops.methods:Tensor",
    "theano.tensor.xlogx": "tensor.xlogx",
    "theano.tensor.nnet": NNET,
    "theano.tensor.nnet.abstract_conv": """tensor.nnet.abstract_conv conv2d=compat.nnet:abstract_conv2d
        compat.nnet:check_conv_gradinputs_shape,get_conv_gradinputs_shape,get_conv_gradweights_shape""",
    "theano.tensor.nnet.blocksparse": "tensor.nnet.blocksparse compat.nnet:sparse_block_gemv,sparse_block_outer",
    "theano.tensor.nnet.bn": "compat.batch_norm",
    "theano.tensor.nnet.conv": "tensor.nnet.conv",
    "theano.tensor.nnet.ctc": "tensor.nnet.ctc",
    "theano.tensor.nnet.neighbours": "tensor.nnet.neighbours",
    "theano.tensor.nnet.conv3d2d": "conv3d=compat.dnn:conv3d_time_first",
    "theano.tensor.nnet.nnet": NNET,
    "theano.tensor.nnet.sigm": "tensor.nnet:sigmoid,softplus,hard_sigmoid,ultra_fast_sigmoid",
    "theano.tensor.signal": "",
    "theano.tensor.signal.conv": "tensor.signal.conv",
    "theano.tensor.signal.downsample": "tensor.signal.downsample",
    "theano.tensor.signal.pool": "tensor.signal.pool",
    "theano.sandbox": "",
    "theano.sandbox.linalg": "tensor.nlinalg tensor.slinalg",
    "theano.sandbox.neighbours": "tensor.nnet.neighbours",
    "theano.sandbox.rng_mrg": "tensor.rng_mrg MRG_RandomStream=tensor.rng_mrg:MRG_RandomStreams",
    "theano.sandbox.softsign": "tensor.nnet:softsign",
    "theano.sparse": SPARSE,
    "theano.sparse.basic": f"{SPARSE} _is_sparse_variable=compat.graphs:is_sparse_variable",
    "theano.sparse.sharedvar": "sparse",
    "theano.sparse.type": "sparse:SparseType",
    # Tools
    "theano.misc": "",
    "theano.misc.frozendict": "",
    "theano.misc.pkl_utils": "compat.pickles:dump,load CompatUnpickler=compat.pickles:Unpickler",
    "theano.misc.safe_asarray": "_asarray=compat.tensors:asarray",
    "theano.tests": "",
    "theano.tests.unittest_tools": "compat.unittest_tools",
    "pkg_resources": "compat.resources",
    **GPU_PATHS,
    **PYGPU_PATHS,
}

# Internal classes that saved models refer to. They are there for `pickle.load` alone: see saved_graphs.py.
ONLY_IN_PICKLES = {
    "theano.misc.frozendict": "frozendict",
    "theano.sandbox.rng_mrg": "mrg_uniform",
    "theano.scalar.basic": "Cast",
    "theano.tensor.basic": "Flatten MaxAndArgmax",
    "theano.tensor.nnet.sigm": "ScalarSigmoid ScalarSoftplus",
}
