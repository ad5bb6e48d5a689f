"""The one error that perfkit reports to people, and the exit codes."""

from collections.abc import Iterable

EXIT_FAILED, EXIT_UNABLE, EXIT_INTERRUPTED = 1, 2, 130


class PerfkitError(Exception):
    """The job could not be done. The message says what was seen, and the hint what to do next."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(f"{message}; {hint}" if hint else message)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a hint that names the nearest valid name, or all of them when none is near."""
    import difflib

    names = list(dict.fromkeys(known))
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"did you mean `{nearest[0]}`?"
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
