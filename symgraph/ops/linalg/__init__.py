"""Solves, factorisations and Fourier transforms."""
