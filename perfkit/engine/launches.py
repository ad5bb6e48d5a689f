"""Which arms of a case can share an interpreter or a GPU, as their trial has shown."""

from collections.abc import Iterable
from dataclasses import replace

from perfkit.engine.arms import Arm, CaseRun
from perfkit.processes.pool import Launch
from perfkit.protocol.registry import PRELOADABLE


def mark_exclusive_gpus(arms: list[Arm]) -> None:
    exclusive = [gpu.uuid for arm in arms if (gpu := arm.state.gpu) and gpu.is_exclusive]
    for arm in arms:
        if arm.state.gpu and exclusive.count(arm.state.gpu.uuid) > 1:
            arm.observe(excludes_others=True)


def launch_for_probe(run: CaseRun, arm: Arm) -> Launch:
    """Return the launch of the first arm with the same libraries, so that an absent GPU costs no further import."""
    alike = (one for one in run.state.live if one.side is arm.side and one.launch.preload == arm.state.launch.preload)
    return next(one.launch for one in alike if one.entry.candidate.env == arm.entry.candidate.env)


def in_order(modules: Iterable[str]) -> tuple[str, ...]:
    """Return the modules in one fixed order, since another order would start another interpreter."""
    places = {name: place for place, name in enumerate(PRELOADABLE)}
    return tuple(sorted(dict.fromkeys(modules), key=lambda name: places.get(name, -1)))


def share_interpreters(arms: list[Arm]) -> None:
    """Have the arms fork from one interpreter if they can, so that its layout and hash seed cancel.

    A library that only one side imports is left to that side, whose `setup` then shows the cost.
    """
    own = {arm: set(arm.state.launch.preload) for arm in arms}
    for arm in arms:
        if (base := arm.baseline) in own and base and base.side is not arm.side:
            own[arm] = own[base] = own[arm] & own[base]
    if len({replace(arm.state.launch, preload=()) for arm in arms}) == 1:
        preload = in_order(name for arm in arms for name in arm.state.launch.preload if name in own[arm])
        for arm in arms:
            others = tuple(name for name in preload if name not in own[arm])
            arm.update(others_imports=others, launch=replace(arm.state.launch, preload=preload))
