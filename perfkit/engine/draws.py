"""Which other inputs a case's calls get, and what their results are held to. All of it follows from the suite."""

import ast
import random
import re
from collections.abc import Iterable

from perfkit.engine.arms import Arm, CaseRun
from perfkit.protocol.draws import Draw
from perfkit.protocol.messages import Rules
from perfkit.protocol.specs import Snippet, Snippets, names_in
from perfkit.results.model import Status

# What a set-up may ask of an input without depending on its values.
_LAYOUT = {"shape", "size", "ndim", "dtype", "device", "nbytes", "itemsize", "numel", "requires_grad_"}
_RANDOM = re.compile(r"\b(rng\b|rand)")
_NARROW_FLOATS = re.compile(r"\b(b?float16|float32|complex64|half|single|autocast)\b|\.float\(")


def _values_read(snippets: Iterable[Snippet]) -> set[str]:
    nodes = [node for snippet in snippets for node in ast.walk(ast.parse(snippet.text))]
    harmless = [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in _LAYOUT]
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        harmless += call.args[:1] if re.search(r"(^len|_like)$", ast.unparse(call.func)) else []
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda)):
        own = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        body = function.body if isinstance(function.body, list) else [function.body]
        harmless += [node for part in body for node in ast.walk(part) if isinstance(node, ast.Name) and node.id in own]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in harmless}
    if "host" in names:  # as `host.x` or `host["x"]`
        names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        names |= {str(node.value) for node in nodes if isinstance(node, ast.Constant)}
    return names


def _specs(run: CaseRun) -> list[Snippets]:
    present = [arm for arm in run.state.arms if not (arm.ending and arm.ending.status is Status.SKIPPED)]
    return [spec for arm in present if isinstance(spec := arm.entry.program.spec, Snippets)]


def _inputs(run: CaseRun) -> dict[str, Snippet]:
    return next((spec.inputs for spec in _specs(run)), {})


def _with_sources(run: CaseRun, names: Iterable[str]) -> tuple[str, ...]:
    """Return these inputs and the inputs that they are made from, since all of them must go on fitting each other."""
    inputs, held = _inputs(run), set(names)
    for name in reversed(inputs):
        held |= _values_read([inputs[name]]) if name in held else set()
    return tuple(name for name in inputs if name in held)


def fixed_inputs(run: CaseRun) -> tuple[str, ...]:
    """Return the inputs that are never drawn again.

    Without an audit, that includes inputs with no sign of coming from the seed, so that a file is read only once.
    """
    fixed, drawn = _with_sources(run, run.case.benchmark.table.fixed), set[str]()
    for name, snippet in _inputs(run).items():
        if name not in fixed and (run.is_audited or _RANDOM.search(snippet.text) or snippet.names() & drawn):
            drawn.add(name)
    return tuple(name for name in _inputs(run) if name not in drawn)


def held_inputs(run: CaseRun) -> tuple[str, ...]:
    """Return the inputs that cannot change without a new set-up, since a set-up may keep what it made of them."""
    read = _with_sources(run, _values_read(snippet for spec in _specs(run) for snippet in spec.setup))
    return tuple(name for name in _inputs(run) if name in (*read, *fixed_inputs(run)))


def needs_set_up(run: CaseRun) -> bool:
    """Return whether the set-up must run again for other inputs to reach the call, or for its state to start anew."""
    draws_in_set_up = any("rng" in names_in(spec.setup) for spec in _specs(run))
    return run.case.benchmark.table.stateful or draws_in_set_up or held_inputs(run) != fixed_inputs(run)


def first_draw(run: CaseRun, purpose: object) -> Draw:
    """Return the first of a series of draws. An audit has a new seed in each run, and any other run has the suite's."""
    seed = run.settings.seed if run.is_audited else run.case.benchmark.table.seed
    return Draw(random.Random(f"{seed}/{run.case.name}/{purpose}").getrandbits(62), held_inputs(run))


def rules_for(run: CaseRun, arm: Arm, reference: Arm | None) -> Rules:
    """Return what an arm's results are held to.

    Two versions of one candidate must agree in everything. Two candidates may differ as their snippets do.
    """
    table, own, other = run.case.benchmark.table, arm.entry.program, (reference or arm).entry.program
    is_twin, may_narrow, ignored = True, False, set[str]()
    if own is not other and isinstance(own.spec, Snippets):
        specs = own.spec, other.spec
        is_alike = (own.backend, own.device) == (other.backend, other.device)
        is_twin = run.is_audited and is_alike and own.spec.run.text == other.spec.run.text
        words = [set(_NARROW_FLOATS.findall(" ".join(s.text for s in (*spec.setup, spec.run)))) for spec in specs]
        is_on_purpose = bool(words[0] - words[1]) or (own.spec.rtol or 0) > (other.spec.rtol or 0) or own.tf32
        may_narrow = is_on_purpose or not (run.is_audited or (is_alike and own.spec.rtol is None))
        if own.spec.run.text != other.spec.run.text:
            reset = names_in(spec.before for spec in specs if spec.before)
            ignored = own.spec.inputs.keys() - ((own.spec.run.names() & other.spec.run.names()) - reset)
    index = reference.index if reference else None
    return Rules(index, run.is_audited, is_twin, may_narrow, sorted(ignored), table.random, table.stateful)
