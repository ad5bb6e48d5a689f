"""The script that stands in front of the C and C++ compilers during a build: `compiler.py FOLDER COMPILER ARGUMENTS`.

It keeps symbols, lists what failed to compile, and reuses the object file of an equal compilation. A compilation is
equal if its arguments and its preprocessed text are, so no date and no list of headers has to be trusted.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys

_STRIPPING = ("-s", "-Wl,-s", "-Wl,--strip-all")
_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx)$")
# With these the compiler reads or writes further files, which the preprocessed text does not show.
_OTHER_FILES = re.compile(
    r"@|-[ESMx]$|-f(profile|auto-profile|module|plugin|sanitize-.*list)|-include|.*(coverage|dwarf)$"
)


def main(folder: str, arguments: list[str]) -> int:
    # Symbols cost no time, and `profile --native` needs them.
    pairs = zip(["", *arguments], arguments, strict=False)
    command = [word for before, word in pairs if word not in _STRIPPING or before == "-Xlinker"]
    sources = list(filter(_SOURCE.match, command[1:]))
    output = command[command.index("-o") + 1] if "-o" in command[:-1] else None
    kept = _kept_object(folder, command) if output and len(sources) == 1 and "-c" in command else None
    if output and kept and os.path.exists(kept):
        shutil.copyfile(kept, output)
        return 0
    if status := subprocess.call(command, close_fds=False):
        with open(os.path.join(folder, "failures"), "ab") as failures:
            objects = [word for word in command if word.endswith(".o")]
            failures.writelines(os.fsencode(os.path.abspath(name)) + b"\n" for name in sources or objects)
    elif output and kept and os.path.isfile(output):
        shutil.copyfile(output, f"{kept}.{os.getpid()}")
        os.replace(f"{kept}.{os.getpid()}", kept)
    return status


def _kept_object(folder: str, command: list[str]) -> str | None:
    """Return where the object file of this compilation is kept, or None if it cannot be reused safely."""
    names_dependencies = "-MF" in command and ("-MT" in command or "-MQ" in command)
    if any(map(_OTHER_FILES.match, command)) or (("-MD" in command or "-MMD" in command) and not names_dependencies):
        return None
    # This also writes the list of headers that Ninja or Make asked for.
    at = command.index("-o")
    preprocessing = ["-E" if word == "-c" else word for word in (*command[:at], *command[at + 2 :])]
    done = subprocess.run(preprocessing, capture_output=True)
    if done.returncode or not done.stdout or b".incbin" in done.stdout:
        return None
    # Some backends build in a new temporary folder each time, whose name changes no code.
    # Nor does a map of path prefixes, beyond what the preprocessed text shows.
    options = (word for word in preprocessing if not re.match(r"-f(file|debug|macro)-prefix-map=", word))
    compilation = (os.fsencode("\0".join(options)) + done.stdout).replace(os.getcwdb(), b".")
    return os.path.join(folder, "objects", hashlib.sha256(compilation).hexdigest())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
