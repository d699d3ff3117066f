"""pygpu's module paths, in the notation of compat/paths.py."""

ARRAYS = "gpu.gpuarray compat.pygpu.arrays:array,asarray"

PYGPU_PATHS = {
    "pygpu": f"{ARRAYS} __version__=compat.pygpu.arrays:VERSION",
    "pygpu._array": "gpu.gpuarray:ndgpuarray",
    "pygpu._elemwise": "compat.pygpu.elemwise:GpuElemwise,arg",
    "pygpu.basic": "compat.pygpu.linalg:tril,triu",
    "pygpu.blas": "gpu.blas compat.pygpu.linalg:gemmBatch_3d",
    "pygpu.dtypes": "compat.pygpu.dtypes",
    "pygpu.elemwise": "compat.pygpu.elemwise",
    "pygpu.gpuarray": f"{ARRAYS} compat.pygpu.dtypes:dtype_to_typecode flags=device.gpu.layout:Flags",
    "pygpu.operations": """compat.pygpu.arrays:atleast_1d,atleast_2d,atleast_3d
        gpu.gpuarray:array_split,split,hsplit,vsplit,dsplit,concatenate,hstack,vstack,dstack""",
    "pygpu.reduction": "compat.pygpu.tools compat.pygpu.reduction",
    "pygpu.tools": "compat.pygpu.tools",
}
