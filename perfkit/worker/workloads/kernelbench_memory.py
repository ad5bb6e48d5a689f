"""Estimating the memory that the audit of a KernelBench task needs, before anything is allocated."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..observing.looking import look

# A call without memory makes torch import its compiler, which is not worth it for so few bytes of inputs and weights.
_SURELY_FITS = 256 << 10


@dataclass
class Sizes:
    """The bytes of one model and of one call."""

    weights: int = 0
    inputs: int = 0
    drawing: int = 0  # the most that drawing the inputs holds at once, with the inputs
    result: int = 0
    calling: int = 0  # the most that a call holds at once, with its result

    def needs(self, models: int, *, on_gpu: bool) -> tuple[int, int]:
        """Return the bytes that a run needs on the host and on the GPU."""
        inputs, result = self.inputs, self.result
        # A process keeps its inputs and latest result while it draws, calls, or copies both for a check.
        kept, added = self.weights + inputs + result, max(self.drawing, self.calling, inputs + result)
        # A trial runs alone. It also keeps three earlier results, or one while it scales the inputs that it has drawn.
        trial = kept + added + max(3 * result, inputs + result)
        if on_gpu:
            # A process never returns memory to a GPU. On the host, each model's checked result waits to be compared,
            # and one array at a time is downloaded and copied.
            return self.weights + models * result + 2 * max(inputs, result), max(trial, models * (kept + added))
        # The models take turns, so only one at a time holds more than what it keeps and its checked result.
        return max(trial, models * (kept + result) + max(added, 2 * inputs + result)), 0


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _bytes(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in _tensors(value))


class _PeakCounter(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Counts the memory that torch's functions have returned and that is still in use."""

    def __init__(self) -> None:
        super().__init__()
        self._alive = weakref.WeakSet[Any]()
        self._start = self._peak = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self._alive.update(tensor.untyped_storage() for tensor in _tensors(result))
        self._peak = max(self._peak, self._held())
        return result

    def _held(self) -> int:
        return sum(storage.nbytes() for storage in self._alive)

    def take_peak(self) -> int:
        """Return the most that was added since this was last asked."""
        added = self._peak - self._start
        self._start = self._peak = self._held()
        return added


def rehearse(make_model: Callable[[], Any], draw_inputs: Callable[[], tuple[Any, ...]]) -> Sizes:
    """Return the sizes of a task, from a call on tensors that have shapes and no memory."""
    sizes, counter = Sizes(), _PeakCounter()
    with torch.device("meta"), counter, torch.no_grad():
        inputs = look(draw_inputs, tuple[Any, ...]())
        sizes.inputs, sizes.drawing = _bytes(inputs), counter.take_peak()
        model: Any = look(make_model, None)
        sizes.weights = counter.take_peak()
        result = look(lambda: model(*inputs), None) if sizes.inputs + sizes.weights > _SURELY_FITS else None
        sizes.calling = counter.take_peak()
    # Code that reads values cannot be rehearsed to its end, and is judged by what it made until then.
    sizes.result = sizes.calling if result is None else _bytes(result)
    return sizes
