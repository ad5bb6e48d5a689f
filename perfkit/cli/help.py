"""Help pages without Typer's `<bool>`, which makes a switch look as if it took a value."""

from typing import Any

from typer.core import TyperGroup


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plain_switches(super().get_params(ctx))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if command := super().get_command(ctx, cmd_name):
            _plain_switches(command.get_params(ctx))
        return command


def _plain_switches(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters
