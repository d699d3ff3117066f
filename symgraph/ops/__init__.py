"""What each op means, a file for each family: make_node, perform, infer_shape, L_op and lower."""
