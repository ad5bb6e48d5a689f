"""What the parent and a worker share: the messages, the channel that carries them, and the declarations.

A worker loads this package under another name, in any Python from 3.10 on. So the package uses relative imports, and
imports nothing else of perfkit.
"""

import os

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
BOOT_SCRIPT = os.path.join(_PACKAGE, "worker", "boot.py")
# The folders of perfkit's own code in a worker, which tracebacks, profiles and footprints leave out.
PERFKIT_FOLDERS = tuple(os.path.join(_PACKAGE, name, "") for name in ("worker", "protocol"))
