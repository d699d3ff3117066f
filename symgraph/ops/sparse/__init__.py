"""Sparse matrices. SciPy handles their structure, on the host; their data is an ordinary tensor."""
