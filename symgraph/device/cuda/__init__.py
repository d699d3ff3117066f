"""The CUDA device: its driver, graph replay and libraries. NVIDIA's bindings load on first use."""
