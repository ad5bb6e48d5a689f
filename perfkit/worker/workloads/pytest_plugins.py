"""The public names of pytest-benchmark and pytest-codspeed, so that a suite runs with or without these plugins."""

import importlib.util
import sys
import time
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import Any

try:
    import pytest
except ModuleNotFoundError:
    raise ModuleNotFoundError("pytest is not installed in this interpreter: pip install pytest") from None

__all__ = ["StandIn", "Statistics", "offer_modules", "pytest", "with_plugins_classes"]

_MODULES = {
    "pytest_benchmark": ("fixture", "logger", "plugin", "session", "stats", "timers", "utils"),
    "pytest_codspeed": ("config", "instruments", "plugin"),
}
# Suites name these classes in annotations, `except` clauses and filters for warnings.
_CLASSES = {
    "BenchmarkSession": object,
    "FixtureAlreadyUsed": Exception,
    "Metadata": object,
    "PerformanceRegression": Exception,
    "PytestBenchmarkWarning": pytest.PytestWarning,
    "Stats": object,
}
# The names under which the two plugins are loaded, or register a part of themselves.
_PLUGIN_NAMES = ("benchmark", "pytest-benchmark", "pytest_benchmark.plugin",
                 "codspeed", "codspeed_plugin", "pytest_codspeed.plugin")  # fmt: skip
# These are the options' defaults, but for the options that turn the benchmarks on.
_BENCHMARK_OPTIONS: dict[str, object] = {
    "only": True, "enable": True, "skip": False, "disable": False, "disable_gc": False, "autosave": None, "save": None,
    "save_data": False, "json": None, "compare": [], "compare_fail": None, "cprofile": None, "cprofile_dump": [],
    "cprofile_loops": 1, "cprofile_top": 25, "histogram": [], "min_rounds": 5, "min_time": "0.000005",
    "max_time": "1.0", "calibration_precision": 10, "precision": None, "confidence": 0.99, "warmup": False,
    "warmup_iterations": 100_000, "timer": "time.perf_counter", "sort": "min", "group_by": "group", "columns": None,
    "name": "normal", "time_unit": None, "storage": "file://./.benchmarks", "netrc": "", "verbose": False,
    "quiet": False,
}  # fmt: skip
_CODSPEED_OPTIONS = {"": False, "_mode": None, "_warmup_time": None, "_max_time": None, "_max_rounds": None}
_HOOKS = ("compare_machine_info", "generate_commit_info", "generate_json", "generate_machine_info", "group_stats",
          "scale_unit", "update_commit_info", "update_json", "update_machine_info")  # fmt: skip


def offer_modules(fixture_class: type) -> None:
    """Make the modules of a plugin importable if that plugin is not installed."""
    names: dict[str, object] = {name: type(name, (base,), {}) for name, base in _CLASSES.items()}
    names |= {"BenchmarkFixture": fixture_class, "default_timer": time.perf_counter}
    for package, inner_names in _MODULES.items():
        if package not in sys.modules and not importlib.util.find_spec(package):
            for name in (package, *(f"{package}.{inner}" for inner in inner_names)):
                module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
                vars(module).update(names)
                setattr(sys.modules[package], name.rpartition(".")[2], module)


def with_plugins_classes(fixture_class: type) -> type:
    """Return a subclass that also passes for `BenchmarkFixture` of the installed plugins that the suite imported."""
    modules = filter(None, map(sys.modules.get, ("pytest_benchmark.fixture", "pytest_codspeed.plugin")))
    bases = dict.fromkeys([fixture_class, *(module.BenchmarkFixture for module in modules)])
    return type("BenchmarkFixture", tuple(bases), {})


def _any_hook(
    config: Any, benchmarks: Any, benchmarksession: Any, best: Any, commit_info: Any, compared_benchmark: Any,
    group_by: Any, include_data: Any, machine_info: Any, output_json: Any, sort: Any, unit: Any, worst: Any,
) -> None:  # fmt: skip
    """Declare the arguments of all the plugin's hooks, since pytest refuses a conftest.py with an undeclared hook."""


class _PluginState:
    """What a suite finds as `config._benchmarksession`, or when it asks pytest for one of the plugins by name."""

    disabled = is_codspeed_enabled = False

    def __init__(self) -> None:
        vars(self).update(_BENCHMARK_OPTIONS, options=_BENCHMARK_OPTIONS, benchmarks=[], performance_regressions=[])


class StandIn:
    """A pytest plugin that declares what the two plugins declare."""

    def pytest_addhooks(self, pluginmanager: Any) -> None:
        hooks = {f"pytest_benchmark_{name}": staticmethod(pytest.hookspec(_any_hook)) for name in _HOOKS}
        pluginmanager.add_hookspecs(type("Hooks", (), hooks))
        # pytest loads no plugin whose name is taken, so this also keeps the real plugins out.
        for name in _PLUGIN_NAMES:
            pluginmanager.register(_PluginState(), name)

    def pytest_addoption(self, parser: Any) -> None:
        for prefix, options in (("--benchmark-", _BENCHMARK_OPTIONS), ("--codspeed", _CODSPEED_OPTIONS)):
            for name, default in options.items():
                parser.addoption(prefix + name.replace("_", "-"), nargs="?", const=True, default=default)

    def pytest_load_initial_conftests(self, early_config: Any) -> None:
        early_config._benchmarksession = _PluginState()


class Statistics(SimpleNamespace):
    """What a test finds as `benchmark.stats`. The figures describe the one call whose value the test gets."""

    def __init__(self, seconds: float, **description: Any) -> None:
        times = dict.fromkeys(("min", "max", "mean", "median", "q1", "q3", "ld15iqr", "hd15iqr", "total"), seconds)
        spread = {"stddev": 0.0, "iqr": 0.0, "iqr_outliers": 0, "stddev_outliers": 0, "outliers": "0;0"}
        counts = {"rounds": 1, "iterations": 1, "ops": 1 / max(seconds, 1e-9)}
        self._figures, self._description = times | spread | counts | {"data": [seconds]}, description
        super().__init__(**self._figures, **description, sorted_data=[seconds], stats=self)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)

    def as_dict(self, *_: object, **__: object) -> dict[str, Any]:
        """Return the figures both at the top and under `stats`, since the plugin has both forms."""
        return self._description | self._figures | {"stats": self._figures}
