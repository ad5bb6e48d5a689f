"""Keeping the layout of the heap from passing for a change in speed."""

import random

# CPython's pools of small objects have this size. One is roomy if this many objects fit into it in a row.
_POOL_BYTES, _ROOM = 16 << 10, 64
# So that the search for such a pool ends in an interpreter that allocates in another way.
_MOST_BATCHES = 200


def shift(seed: int) -> list[bytearray]:
    """Return memory to keep alive, so that what is allocated next lands somewhere else in every block.

    Otherwise an unrelated edit could move an array across a cache line in every process of one arm, and
    pass for a change in speed.
    """
    rng = random.Random(seed)
    sizes = [rng.randrange(16, 512) for _ in range(rng.randrange(64))]
    sizes += [rng.randrange(512, 4096) for _ in range(16)] + [rng.randrange(4096, 65536) for _ in range(8)]
    return [bytearray(size) for size in sizes]


def make_room_for_small_objects() -> list[object]:
    """Return objects to keep alive, which fill Python's pools of small objects until a roomy pool is in front.

    Imports and forking leave pools with one or two free places there. Every integer that a loop then makes and frees
    moves a pool from one list to another, which costs such a loop a tenth of its time.
    """
    kept: list[object] = []
    for size in (0, 8, 24, 40):  # an integer takes 32 bytes, and these strings of bytes take 48, 64 and 80
        for _ in range(_MOST_BATCHES):
            batch = [bytes(size) if size else number + _POOL_BYTES for number in range(_ROOM)]
            if id(batch[0]) // _POOL_BYTES == id(batch[-1]) // _POOL_BYTES:
                kept.append(batch[0])
                break
            kept += batch
        del batch
    return kept
