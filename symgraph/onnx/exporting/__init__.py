"""From a function to ONNX. `nodes.py` says what a rule is, and `rules/` holds them."""
