"""The CPU: an LLVM JIT, a native runtime with its own threads, and BLAS by function pointer."""
