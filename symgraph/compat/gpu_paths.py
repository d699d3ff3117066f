"""The module paths of Theano's packages for GPUs, in the notation of paths.py."""

ACTIVE = "pygpu_activated=compat.dnn:on_gpu cuda_enabled=compat.dnn:on_gpu cuda_available=compat.dnn:on_gpu"

GPU_PATHS: dict[str, str] = {}

# Theano had three packages for GPUs, one after another.
for package in ("theano.gpuarray", "theano.sandbox.gpuarray", "theano.sandbox.cuda"):
    GPU_PATHS |= {
        package: f"gpu {ACTIVE}",
        f"{package}.basic_ops": "gpu compat.dnn:gpu_contiguous",
        f"{package}.blas": "gpu:GpuGemm compat.dnn:GpuCorrMM",
        f"{package}.dnn": "compat.dnn",
        f"{package}.elemwise": "gpu:GpuElemwise,GpuDimShuffle,GpuCAReduce",
        f"{package}.subtensor": "gpu",
        f"{package}.type": "gpu compat.pickles:GpuArray_unpickler",
    }
GPU_PATHS["theano.sandbox.cuda.type"] = (
    "CudaNdarrayType=gpu:GpuArrayType CudaNdarray_unpickler=compat.pickles:GpuArray_unpickler"
)
GPU_PATHS["theano.sandbox.cuda.var"] = "CudaNdarraySharedVariable=gpu:GpuArraySharedVariable"
