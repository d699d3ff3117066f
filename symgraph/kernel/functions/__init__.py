"""Functions of numbers, written as kernel expressions."""
