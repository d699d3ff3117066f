"""From an optimised graph to a callable. To follow a function, read the modules in this order.

When the function is compiled:

- program.py holds the whole. It has partition.py cut the graph into segments, and gives each a thunk from thunks.py.
- code.py turns a segment into steps that serve any sizes. lower.py has the ops describe themselves; inline.py and
  group.py fuse and order the kernels; buffers.py and carry.py reuse memory, and in_place.py shows on the graph
  which factorisations do.
- forms.py numbers the sizes that those steps depend on.

When a call brings new sizes:

- bind.py fills them in, which gives a `Plan`. arena.py lays out its temporaries, and unroll.py and serial.py make one
  kernel of a small loop.
- The device prepares the plan, and the thunk keeps the result for later calls.
"""
