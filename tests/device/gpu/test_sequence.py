"""Small products as stages of one launch, in plans that are put together by hand."""

import pytest

from symgraph.device.gpu import sequence
from symgraph.dtype import FLOAT64
from symgraph.gpu import gpuarray
from symgraph.kernel.plan import Invocation, Operand, Plan, Port, Region
from symgraph.kernel.routines import Gemm
from tests.helpers import rand, same

VIEWS = {"plain": lambda a: a, "turned": lambda a: a.transpose(0, 2, 1), "reversed": lambda a: a[:, ::-1, ::-1]}


@pytest.mark.parametrize(
    "left, right, scaled, add",
    [
        ("plain", "plain", False, False),
        ("turned", "plain", True, False),  # both factors take the same step
        ("reversed", "turned", False, True),
        ("plain", "reversed", True, True),
    ],
)
def test_repeated_small_products_are_joined(gpu, monkeypatch, left, right, scaled, add):
    monkeypatch.setattr(sequence, "WORTHWHILE", 1)
    x, y, start = rand(2, 5, 5), rand(2, 5, 5, seed=1), rand(2, 5, 5, seed=2)
    arrays = [VIEWS[left](gpuarray.array(x)), VIEWS[right](gpuarray.array(y)), gpuarray.array(0.5)]
    arrays.append(gpuarray.array(start))
    regions = [
        Region(Operand(base, 0, 0, tuple(stride // 8 for stride in array.strides)), array.shape, FLOAT64)
        for base, array in enumerate(arrays, 1)
    ]
    gemm = Gemm(regions[0], regions[1], regions[2] if scaled else None, regions[3], add=add)
    twice = [Invocation(gemm, fallback=list, nodes=())] * 2
    ports = [Port(region.shape, FLOAT64, on_host=False) for region in regions]
    plan = Plan(twice, arena=0, inputs=ports, constants=[], outputs=[], slots=0, given_slots=0, failures=[])

    queue = arrays[0].context.prepare(plan)
    queue(arrays, ())

    product = (0.5 if scaled else 1) * VIEWS[left](x) @ VIEWS[right](y)
    same(arrays[3], start + 2 * product if add else product)
    assert len(queue.grids) == 1
