"""pygpu's module paths, in the notation of compat/paths.py."""

PYGPU_PATHS = {
    "pygpu": "gpu.gpuarray",
    "pygpu.blas": "gpu.blas",
    "pygpu.gpuarray": "gpu.gpuarray",
}
