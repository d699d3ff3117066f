"""The CPU's own matrix product, for operands with any number of axes at any strides.

The rows of x are read where they lie. A block of y is first packed into panels, each a few vectors wide, that stay in
the second cache. A tile of sums, a few rows by one panel, stays in registers. Every position is found through a table
of offsets, so a convolution is a product like any other, and no unfolded image is ever stored.

binder.py chooses tiles and blocks, driver.py walks the blocks, and packing.py and tiles.py are the inner loops.
"""
