"""Derivatives of graphs, and the ops that steer them."""
