"""Orders of turns in which every arm holds every place, and follows every other arm, equally often."""


def design(arms: int) -> list[tuple[int, ...]]:
    """Return k orders for an even number k of arms, and 2k for an odd one. Each is followed by its mirror image."""
    first = [(place + 1) // 2 if place % 2 else -(place // 2) % arms for place in range(arms)]
    orders = [tuple((arm + shift) % arms for arm in first) for shift in range(arms)]
    # With an even number, the second half of the square already mirrors the first.
    distinct = orders if arms % 2 else orders[: arms // 2]
    return [order for forward in distinct for order in (forward, forward[::-1])]


def schedule(arms: int, rounds: int) -> list[tuple[int, ...]]:
    orders = design(arms)
    return [orders[index % len(orders)] for index in range(rounds)]
