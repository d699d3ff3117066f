"""Loops. `interface` turns Theano's arguments into the one normal form of `body`, which `op` runs."""
