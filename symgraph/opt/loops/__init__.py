"""Rewrites of loops. Importing `rules` registers them."""
