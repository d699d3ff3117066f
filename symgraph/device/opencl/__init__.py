"""The OpenCL device. pyopencl loads on first use."""
