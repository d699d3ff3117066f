"""Turning the graph of one example into that of many. Each op's own part is its `batch_node`."""
