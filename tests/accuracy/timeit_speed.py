"""How long `timeit` takes beside IPython's `%timeit`. Run it on an otherwise idle machine; see docs/accuracy.md."""

import json
import subprocess
import sys
import time

SETUP = "import math; x = list(range(1000)); words = [str(n) for n in range(100)]"
PAIRS = [("sum(x)", "math.fsum(x)"), ("''.join(words)", "''.join(word for word in words)")]
TORCH = "import torch; a = torch.ones(64, 64)", ("a @ a", "torch.einsum('ij,jk->ik', a, a)")


def in_a_new_shell(setup, *statements):
    """The seconds of `%timeit` and of two `%%perfkit` cells."""
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    shell.run_cell(setup)
    start = time.perf_counter()
    for statement in statements:
        shell.run_line_magic("timeit", f"-q {statement}")
    found = {"%timeit": time.perf_counter() - start, "calls": []}
    for _ in range(2):
        start = time.perf_counter()
        shell.extension_manager.load_extension("perfkit")
        verdict = shell.run_cell_magic("perfkit", "", "\n".join(statements)).rows[1]["verdict"]
        found["calls"].append((time.perf_counter() - start, verdict))
    print(json.dumps(found))


def from_the_command_line(setup, statements):
    start = time.perf_counter()
    command = [sys.executable, "-m", "perfkit", "timeit", "-s", setup, *statements, "--format", "json"]
    verdict = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["rows"][1]["verdict"]
    return time.perf_counter() - start, verdict


def main():
    print("| Snippets | `%timeit` | First call | Second call | Command | Verdicts |")
    print("|---|--:|--:|--:|--:|---|")
    for setup, statements in [*((SETUP, pair) for pair in PAIRS), TORCH]:
        found = json.loads(
            subprocess.check_output([sys.executable, __file__, setup, *statements], stderr=subprocess.DEVNULL)
        )
        runs, theirs = [*found["calls"], from_the_command_line(setup, statements)], found["%timeit"]
        cells = [
            ", ".join(f"`{statement}`" for statement in statements),
            f"{theirs:.1f} s",
            *(f"{run[0]:.1f} s, {run[0] / theirs:.0%}" for run in runs),
            ", ".join(dict.fromkeys(run[1] for run in runs)),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    in_a_new_shell(*sys.argv[1:]) if sys.argv[1:] else main()
