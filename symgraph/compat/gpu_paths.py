"""The module paths of Theano's packages for GPUs, in the notation of paths.py."""

FLAGS = "compat.gpu_ops:pygpu_activated cuda_enabled=compat.gpu_ops:on_gpu compat.old_cuda:cuda_available"
OPS = "gpu compat.gpu_ops compat.c_ops"
TYPES = "gpu compat.pickles:GpuArray_unpickler compat.c_ops:gpu_context_type compat.gpu_ops:pygpu"
BLAS = "gpu:GpuGemm GpuDot22=gpu:GpuDot compat.corrmm"
ELEMWISE = "gpu:GpuElemwise,GpuDimShuffle,GpuCAReduce"
CUDNN = "compat.cudnn compat.gpu_ops:gpu_contiguous"

GPU_PATHS = {
    "theano.misc.pycuda_init": "compat.pycuda_context:pycuda_available",
    "theano.misc.pycuda_utils": "compat.pycuda_context",
}

# The later back end, before and after it left the sandbox.
for package in ("theano.gpuarray", "theano.sandbox.gpuarray"):
    GPU_PATHS |= {
        package: f"{OPS} {FLAGS} compat.gpu_ops:pygpu",
        f"{package}.basic_ops": OPS,
        f"{package}.blas": BLAS,
        f"{package}.dnn": f"{CUDNN} gpu:GpuAllocEmpty,as_gpuarray_variable,infer_context_name",
        f"{package}.elemwise": f"{ELEMWISE} GpuCAReduceCuda=gpu:GpuCAReduce",
        f"{package}.linalg": "gpu.linalg cusolver_available=compat.gpu_ops:on_gpu",
        f"{package}.subtensor": "gpu",
        f"{package}.type": TYPES,
    }

# The earlier one. Many names are the same, but with other arguments.
OLD_OPS = f"{OPS} compat.old_cuda"
OLD_CUDNN = """compat.old_cuda:GpuDnnConvDesc,GpuDnnSoftmax,dnn_conv,dnn_conv3d,dnn_gradinput,dnn_gradweight
    dnn_gradinput3d=compat.old_cuda:dnn_gradinput dnn_gradweight3d=compat.old_cuda:dnn_gradweight
    GpuDnnConv3d=compat.cudnn:GpuDnnConv GpuDnnConv3dGradI=compat.cudnn:GpuDnnConvGradI
    GpuDnnConv3dGradW=compat.cudnn:GpuDnnConvGradW compat.old_cuda:gpu_alloc_empty,as_cuda_ndarray_variable"""
OLD_VARIABLES = """CudaNdarrayVariable=gpu:GpuArrayVariable CudaNdarrayConstant=gpu:GpuArrayConstant
    CudaNdarraySharedVariable=gpu:GpuArraySharedVariable compat.old_cuda:CudaNdarrayType,float32_shared_constructor"""

GPU_PATHS |= {
    "theano.sandbox.cuda": f"""{OLD_OPS} {OLD_VARIABLES} {FLAGS} compat.dnn:dnn_available
        shared_constructor=compat.old_cuda:float32_shared_constructor""",
    "theano.sandbox.cuda.basic_ops": OLD_OPS,
    "theano.sandbox.cuda.blas": BLAS,
    "theano.sandbox.cuda.dnn": f"{CUDNN} {OLD_CUDNN}",
    "theano.sandbox.cuda.elemwise": f"{ELEMWISE} compat.old_cuda:GpuCAReduce",
    "theano.sandbox.cuda.subtensor": "gpu",
    "theano.sandbox.cuda.type": """compat.old_cuda:CudaNdarrayType
        CudaNdarray_unpickler=compat.pickles:GpuArray_unpickler""",
    "theano.sandbox.cuda.var": OLD_VARIABLES,
}
