"""Convolution and its two gradients, in any number of dimensions.

lowering.py emits one `Planned` call for each, so the algorithm is chosen once the sizes are known:

| Where | Algorithm |
|---|---|
| A group has few filters, as in a depthwise convolution | stencils.py |
| A 3 by 3 window moves by 1 over many channels | winograd.py |
| Otherwise | products.py |

gradients.py turns the gradient of the images into those, or else spreads it by scattering.
"""
