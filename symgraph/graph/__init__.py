"""Types, variables, nodes and ops, and the walks over them. Nothing here knows about tensors."""
