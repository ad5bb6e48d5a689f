"""When a run may look at its evidence and stop, and how much error each look may spend.

The shares add up to one, so that the false alarms of all looks at all comparisons stay below ALPHA.
"""

# Below the promised 5%, to leave room for timings that are not normal.
ALPHA = 0.04

BLOCKS_WITH_NOTHING_TO_JUDGE = 10
MAX_BLOCKS = 40
MAX_BLOCKS_WITH_BUDGET = 320

_SHARES = {
    5: 0.20,
    7: 0.16,
    10: 0.14,
    14: 0.12,
    20: 0.10,
    28: 0.08,
    40: 0.08,
    **dict.fromkeys([56, 80, 112, 160, 224, 320], 0.01),
}
# A run that the budget or an interrupt ends between looks has one look more.
_UNPLANNED_SHARE = 1 - sum(_SHARES.values())


def is_look(blocks: int) -> bool:
    return blocks in _SHARES


def next_look(blocks: int) -> int:
    return next((look for look in _SHARES if look > blocks), blocks)


def alpha_at(blocks: int, comparisons: int, *, adaptive: bool) -> float:
    share = _SHARES.get(blocks, _UNPLANNED_SHARE) if adaptive else 1.0
    return ALPHA * share / max(1, comparisons)
