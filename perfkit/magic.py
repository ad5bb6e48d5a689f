"""`%%perfkit`: the command `perfkit timeit` on the statements of a cell, with the notebook's variables."""

import ast
import shlex
import textwrap
from typing import Any

import typer
from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from perfkit._errors import EXIT_INTERRUPTED, PerfkitError
from perfkit.api import Result
from perfkit.cli.timeit import Notebook, timeit


class _MagicResult(Result):
    _names_flags = True


def register(shell: Any) -> None:
    app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
    app.command()(timeit)

    @no_var_expand  # type: ignore[untyped-decorator]  # braces in a set-up are Python's
    def perfkit(line: str, cell: str = "") -> Result | None:
        """Say which of the cell's statements is quicker. `%perfkit --help` lists the flags."""
        try:
            notebook = Notebook(shell.user_ns, _statements(cell))
            words = [*shlex.split(line), "--", *notebook.statements]
            code = typer.main.get_command(app).main(words, "%%perfkit", standalone_mode=False, obj=notebook)
        except (PerfkitError, SyntaxError, ValueError) as error:
            raise UsageError(str(error)) from None
        except Exception as error:  # Typer has no public name for the errors of its parser
            if not hasattr(error, "format_message"):
                raise
            raise UsageError(error.format_message()) from None
        if code == EXIT_INTERRUPTED:  # so that the notebook does not go on to its next cell
            raise KeyboardInterrupt
        return _MagicResult(notebook.result) if notebook.result and not notebook.is_printed else None

    shell.register_magic_function(perfkit, "line_cell")


def _statements(cell: str) -> list[str]:
    """Return a statement for each line, except that a statement of several lines stays together."""
    cell = textwrap.dedent(cell)
    lines, spans = cell.split("\n"), list[list[ast.stmt]]()
    for statement in ast.parse(cell, "the cell").body:
        if spans and spans[-1][-1].end_lineno == statement.lineno:
            spans[-1].append(statement)
        else:
            spans.append([statement])
    starts = (min(node.lineno for node in (span[0], *getattr(span[0], "decorator_list", ()))) for span in spans)
    return ["\n".join(lines[start - 1 : span[-1].end_lineno]) for start, span in zip(starts, spans, strict=True)]
