"""What all GPUs share: arrays, memory, scheduling, and kernels printed as C."""
