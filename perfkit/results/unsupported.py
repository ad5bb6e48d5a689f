"""Files that perfkit does not read, recognised so that a refusal can say what they are and what to do instead."""

import re

from perfkit.results.readers.pytest_codspeed import WALLTIME

_NO_FORMAT = "perfkit reads none of that tool's formats"
_OWN = "the result is the file that the run named after `saved`: the one given to -o, or one under perfkit-results/"

# In order: a pattern in the file's text, what the file then is, and the advice.
_KNOWN_FILES = (
    (
        r'\A\s*\{\s*"(paired": ?(true|false)|suite": ?[^{}]{1,200}?"complete":)',
        "a report from perfkit's `--format json`, not a result",
        _OWN,
    ),
    (r"\Acase,candidate,(base_status|benchmark),", "a report from perfkit's `--format csv`, not a result", _OWN),
    (r"\[p5–p95]|p5–p95 is the", "a report that perfkit printed, not a result", _OWN),
    (r"^\[benchmarks[.\]]", "a suite, not a result", "measure it with `perfkit run SUITE -o FILE`"),
    (
        r'"jmhVersion"|"primaryMetric"|^Benchmark +(\(.*\) +)?Mode +Cnt|^"Benchmark","Mode"',
        "a result of JMH",
        _NO_FORMAT,
    ),
    (
        r'"reason": ?"benchmark-complete"|"point_estimate"|"sampling_mode"|"directory_name"|time: +\[[\d.]+ .?s '
        r"|\Agroup,function,value,",
        "a result of Criterion",
        _NO_FORMAT,
    ),
    (r"^Benchmark\S+\s+\d+\s+[\d.]+ ns/op|\d ns/op.*\\n\"", "the output of Go's `go test -bench`", _NO_FORMAT),
    (r"bench: +[\d,.]+ ns/iter", "the output of `cargo bench`", _NO_FORMAT),
    (
        r"^name,iterations,real_time,|^Benchmark +Time +CPU +Iterations",
        "Google Benchmark's CSV or console output",
        "run it with --benchmark_out=FILE --benchmark_out_format=json",
    ),
    (
        r"\Acommand,mean,stddev,|Time \((mean ± σ|abs ≡)\)|\| Command \| Mean",  # noqa: RUF001
        "hyperfine's CSV, Markdown or console output",
        "run it with --export-json FILE",
    ),
    (
        r'^Name \(time in \w+\)|^-+ benchmark.*: \d+ tests? -+|\A"?name"?,(param:[^,]*,)*"?min"?,"?max',
        "pytest-benchmark's CSV or console output",
        "run it with --benchmark-json=FILE",
    ),
    (
        r"^(// \* Summary \*|BenchmarkDotNet[ =]v)|\AMethod[,;]Job[,;]|^\| +Method +\|.* Mean +\|",
        "BenchmarkDotNet's CSV, Markdown or console output",
        "run it with --exporters fulljson",
    ),
    (r"Benchmark . Time \(best\) . Rel\. StdDev", "pytest-codspeed's console output", WALLTIME),
    (r"Mean \+- std dev: ", "pyperf's console output", "run it with -o FILE"),
    (r"\ABenchmark,Device,|^Pass: (Cold|Batch): ", "nvbench's CSV or console output", "run it with --json FILE"),
    (r"^\[ *[\d.]+%] ·", "asv's console output", "name a commit's file in its results folder, such as .asv/results"),
)
_SEARCHED = 200_000


def describe(text: str) -> tuple[str, str] | None:
    """What the text is, and the advice, if it is a known tool's."""
    start = text[:_SEARCHED].replace("\r\n", "\n")
    return next(((what, advice) for sign, what, advice in _KNOWN_FILES if re.search(sign, start, re.MULTILINE)), None)
