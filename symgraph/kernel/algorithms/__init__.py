"""Algorithms on arrays, written as steps for every device."""
