"""Temporaries that live at once never overlap, and the space of dead ones is used again."""

import random
from itertools import pairwise

from symgraph.link.arena import Arena


def test_freed_neighbours_join_and_a_gap_at_the_end_grows():
    arena = Arena()
    first, second, third, last = (arena.take(64) for _ in range(4))
    for block in (first, third, second):
        arena.free(block)
    assert arena.take(130)[:2] == (0, 192)
    arena.free(last)
    assert (arena.take(100)[:2], arena.finish()) == ((192, 320), 320)


def test_live_blocks_never_overlap():
    rng = random.Random(0)
    arena = Arena()
    live = []
    for _ in range(500):
        if live and rng.random() < 0.5:
            arena.free(live.pop(rng.randrange(len(live))))
        else:
            size = rng.randrange(1000)
            block = arena.take(size)
            assert block.start % 64 == 0 and block.start + size <= block.end <= arena.finish()
            live.append(block)
        assert all(below.end <= above.start for below, above in pairwise(sorted(live)))
