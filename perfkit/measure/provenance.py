"""Stopping when a side ran code that is not its own."""

from perfkit._errors import PerfkitError
from perfkit.measure.arms import Arm
from perfkit.worker.protocol import Message

_MAX_LISTED = 5


def check_provenance(arm: Arm, reply: Message) -> None:
    side = arm.side
    side.own_modules.update(reply.get("own_modules", ()))
    side.own_files.update(reply.get("own_files", ()))
    if strays := reply.get("strays"):
        listed = "".join(f"\n  {name} came from {file}" for name, file in sorted(strays.items())[:_MAX_LISTED])
        raise PerfkitError(
            f"the {side.result.side} side ({side.result.label}) ran a mix of its own code and other code "
            f"in {arm.row.case}:{listed}\n"
            "An installed or editable copy, or a changed sys.path, supplied what this side's tree lacks. Commit the "
            "missing file, uninstall that copy, build compiled or generated modules with --build, or list files that "
            "belong to the benchmark under `helpers`."
        )
