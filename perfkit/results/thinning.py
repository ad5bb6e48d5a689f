"""Making a result small enough to keep under version control, as a baseline."""

from dataclasses import replace

from perfkit.protocol.metrics import METRICS
from perfkit.results.model import FLOOR, Block, Process, Recording, Result, Row

# Of each process. With its floor, that is enough for a median and keeps the file small enough to review.
_KEPT_PAIRS = 4


def thinned(result: Result) -> Result:
    """Return a result that is small enough to review, without the facts that change in every run for no reason."""

    def controls_only(block: Block) -> Block:
        controls, floors = _all_short(block.controls), _all_short(block.control_floors)
        return Block(block.index, block.recording, controls=controls, control_floors=floors)

    blocks = {case: list(map(controls_only, own)) for case, own in result.blocks.items()}
    recording = Recording("baseline", (result.recordings[0].date or "")[:10])
    rows = list(map(_thinned_row, result.rows))
    return replace(
        result,
        usual_controls=_all_short(result.usual_controls),
        rows=rows,
        blocks=blocks,
        recordings=[recording],
        settings=replace(result.settings, seed=None),
    )


def _thinned_row(row: Row) -> Row:
    def fewer(process: Process) -> Process:
        """Mirrored pairs of rounds from across the block, so that the candidates stay paired."""
        pairs = -(-len(process.values) // 2)
        chosen = sorted({pair * pairs // _KEPT_PAIRS for pair in range(_KEPT_PAIRS)})
        kept = [value for pair in chosen for value in process.values[2 * pair : 2 * pair + 2]]
        if row.plan.totals:  # its total needs every sample
            kept = process.values
        metrics = process.metrics | ({FLOOR: min(process.values)} if process.values else {})
        return replace(process, values=list(map(_short, kept)), warmups=[], metrics=_all_short(metrics))

    metrics = {name: metric for name, metric in row.metrics.items() if not (name in METRICS and METRICS[name].is_peak)}
    return replace(row, processes=list(map(fewer, row.processes)), metrics=metrics)


def _all_short(figures: dict[str, float]) -> dict[str, float]:
    return {name: _short(figure) for name, figure in figures.items()}


def _short(figure: float) -> float:
    return float(f"{figure:.4g}")
