"""Resolving candidates: the predeclared ones, the suite's own, and what each extends."""

import difflib
from dataclasses import replace

from perfkit._errors import suggest
from perfkit.protocol.registry import BACKENDS
from perfkit.suite.model import Candidate
from perfkit.suite.schema import SuiteTable
from perfkit.suite.source import Key, Source

PREDECLARED = {
    name: Candidate(name, backend, device)
    for backend, entry in BACKENDS.items()
    for name, device in entry.candidates.items()
}


def check_name(source: Source, key: Key, name: str) -> None:
    if not name or name != name.strip() or not name.isprintable():
        raise source.error(key, f"{name!r} cannot be a name", "use printable text with no space at either end")


class Candidates:
    def __init__(self, table: SuiteTable, source: Source) -> None:
        self._tables, self._source = table.candidates, source
        self.warnings: list[str] = []
        self.known = PREDECLARED | {name: self._resolve(name, ()) for name in table.candidates}

    def _resolve(self, name: str, descendants: tuple[str, ...]) -> Candidate:
        if name not in self._tables:
            return PREDECLARED[name]
        table, source, key = self._tables[name], self._source, ("candidates", name)
        check_name(source, key, name)
        if name == "default":
            raise source.error(key, "`default` means every other candidate", "choose another name")
        base = PREDECLARED.get(name, Candidate(name))
        if table.extends is not None:
            if table.extends in (name, *descendants):
                raise source.error((*key, "extends"), f"`{name}` ends up extending itself")
            if table.extends not in PREDECLARED and table.extends not in self._tables:
                hint = suggest(table.extends, [*PREDECLARED, *self._tables])
                raise source.error((*key, "extends"), f"no candidate is named `{table.extends}`", hint)
            parent = self._resolve(table.extends, (name, *descendants))
            base = replace(parent, name=name, lineage=(parent.name, *parent.lineage))
        backend = table.backend or base.backend
        usable = list(BACKENDS[backend].candidates.values())
        device = table.device or (base.device if base.device.partition(":")[0] in usable else usable[0])
        if device.partition(":")[0] not in usable:
            raise source.error((*key, "device"), f"{backend} cannot run on {device}", "set `backend` to one that can")
        own_setup = [source.snippet((*key, "setup"), table.setup)] if table.setup else []
        return replace(
            base,
            backend=backend,
            device=device,
            setup=(*base.setup, *own_setup),
            requires=(*base.requires, *table.requires),
            env=base.env | table.env,
            tf32=base.tf32 if table.tf32 is None else table.tf32,
        )

    def named_by_run(self, name: str, key: Key) -> Candidate:
        """Return the candidate for a key of `run`, and warn of a misspelt backend, which would run on NumPy."""
        if name in self.known:
            return self.known[name]
        check_name(self._source, key, name)
        for near in difflib.get_close_matches(name.lower(), self.known, n=1, cutoff=0.78):
            warning = f"`{name}` is not declared, so it runs on the host with NumPy inputs; did you mean `{near}`?"
            self.warnings.append(f"{self._source.place(key)}: {warning}")
        return Candidate(name)
