"""What the parent asks of a profile, and the entries that a worker gives back."""

from collections.abc import Sequence

from .channel import Message


class Profile(Message):
    """Asks for a profile with each sample. By default it is cProfile's, of Python's functions alone."""

    seconds: float  # of each sample
    lists_built_ins: bool = False  # otherwise they count as their caller's own time, as operators do
    functions: Sequence[str] | None = None  # with their short names, the operations of these are timed instead
    py_spy: str | None = None  # with this program's path, stacks are sampled instead, and show native functions too


class FunctionTime(Message):
    """One entry of a profile: a function, or an operation in it. The figures are for each call of the row."""

    file: str  # "~" for a built-in function, as in cProfile
    function: str  # its qualified name
    line: int
    calls: float  # 0 where stacks were sampled
    seconds: float  # without the functions of the profile that it called
    total_seconds: float = 0.0
    # For each function that it called: the index in the same profile, the total seconds, the calls and the own seconds.
    callees: Sequence[tuple[int, float, float, float]] = ()
    recursive_calls: float = 0.0
    operation: str | None = None

    @property
    def short_name(self) -> str:
        """The name without the classes and functions around it. Built-in and sampled functions have no such parts."""
        return self.function if self.file == "~" or not self.calls else self.function.rpartition(".")[2]
