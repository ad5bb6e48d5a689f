"""What the command line asks for in preparing the sides."""

from collections.abc import Sequence
from dataclasses import dataclass

from perfkit._errors import PerfkitError


@dataclass(frozen=True)
class Recipe:
    build: str | None = None
    import_paths: Sequence[str] = ()
    no_build: bool = False
    isolated: bool = False
    rebuild: bool = False
    shared: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.no_build and (self.build or self.rebuild):
            raise PerfkitError(f"--no-build contradicts {'--build' if self.build else '--rebuild'}", "give only one")

    @property
    def flags(self) -> list[str]:
        """The names of those that were given."""
        names = ("--build", "--import-path", "--no-build", "--isolated", "--rebuild", "--share")
        return [name for name, value in zip(names, vars(self).values(), strict=True) if value]
