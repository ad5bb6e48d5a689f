"""The names that a piece of Python binds and reads, as the compiler's own symbol table has them."""

import ast
import symtable
from collections.abc import Iterator


class Names:
    def __init__(self, text: str, *, as_function: bool = False) -> None:
        """Scan `text`. With `as_function` it is a function's body, which may use `await` but not `import *`."""
        if as_function:
            wrapper = ast.parse("async def snippet(): pass")
            vars(wrapper.body[0])["body"] += ast.parse(text).body
            table = symtable.symtable(ast.unparse(wrapper), "", "exec").get_children()[-1]
        else:
            table = symtable.symtable(text, "", "exec")
        top = [symbol for symbol in table.get_symbols() if symbol.get_name().isidentifier()]
        scopes = list(_scopes_in(table))
        inner = [symbol for scope in scopes for symbol in scope.get_symbols()]
        # The names that the top level gives a value.
        self.bound = {symbol.get_name() for symbol in top if symbol.is_assigned() or symbol.is_imported()}
        # The names that a `global` statement lists.
        self.declared_global = {symbol.get_name() for symbol in (*top, *inner) if symbol.is_declared_global()}
        # The global names that its functions, classes and comprehensions use.
        self.used_inside = {symbol.get_name() for symbol in inner if symbol.is_global()}
        # The names that the code reads and never binds.
        self.free = (self.used_inside | {symbol.get_name() for symbol in top}) - self.bound
        # The names that are only ever a function's own variables. A class body may read a global of a name it binds.
        functions = [scope for scope in scopes if isinstance(scope, symtable.Function)]
        others = [scope for scope in (table, *scopes) if not isinstance(scope, symtable.Function)]
        self.local = {name for scope in functions for name in scope.get_locals()} - self.used_inside
        self.local -= {name for scope in others for name in scope.get_identifiers()}


def _scopes_in(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    for child in table.get_children():
        yield child
        yield from _scopes_in(child)
