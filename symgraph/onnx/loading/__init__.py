"""From ONNX to a graph. `call.py` says what a rule is, and `rules/` holds them."""
