"""Random streams: counter-based ones for every device, and NumPy's on the host."""
