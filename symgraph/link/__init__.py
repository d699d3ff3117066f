"""From an optimised graph to a callable: partition, lower, fuse, order, assign buffers, bind and run."""
