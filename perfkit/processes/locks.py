"""Taking turns with other perfkit runs that want the same CPUs or GPU."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout


def _folder() -> Path:
    # Not TMPDIR, which often differs between the jobs that share a machine.
    shared = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    folder = Path(os.environ.get("PERFKIT_LOCK_DIR") or Path(shared, "perfkit-locks"))
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


@contextlib.contextmanager
def reserve(resources: Iterable[str], say: Callable[[str], None]) -> Iterator[None]:
    """Hold resources such as "CPU 3". Every run takes them in one order, so none can deadlock."""
    with contextlib.ExitStack() as held:
        for resource in sorted(set(resources)):
            try:
                name = "".join(character if character.isalnum() else "-" for character in resource)
                lock = FileLock(_folder() / f"{name}.lock", mode=0o666)
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    say(f"waiting for another perfkit run that is using {resource}")
                    held.enter_context(lock.acquire(poll_interval=0.25))
            except OSError as error:
                say(f"cannot reserve {resource} ({error.strerror}), so another run may disturb this one")
        yield
