"""Large results are compared in chunks, on their device, and column by column."""

import shutil

import numpy as np
import pytest

from perfkit.worker.backends import Backend
from perfkit.worker.checking import checks, store
from perfkit.worker.checking.distances import DeviceArray, Margins
from perfkit.worker.checking.values import comparable
from perfkit.worker.tracebacks import CannotWrite


def on_drawn_inputs(result, expected):
    plain = (comparable(value, Backend().to_host) for value in (result, expected))
    return checks.mismatch(*plain, checks.Tolerance(margins=Margins(each_element=True)))


@pytest.mark.parametrize("on_device", [False, True])
def test_one_wrong_element_is_found_in_any_chunk(on_device, tmp_path):
    import torch

    def placed(array):
        return DeviceArray(torch.from_numpy(array), Backend().to_host) if on_device else array

    expected = np.random.default_rng(0).random((300, 400), "float32")
    expected[0, :2] = np.nan, np.inf
    store.Folder(tmp_path).save("result", placed(expected))
    stored = store.Folder(tmp_path).load("result", mapped=True)
    assert on_drawn_inputs(placed(expected * np.float32(1 + 1e-6)), stored) is None
    for row, column, error, shown in [(0, 5, 0.01, "0.01"), (150, 7, np.nan, "inf"), (299, 399, -0.01, "0.01")]:
        result = expected.copy()
        result[row, column] += error
        assert on_drawn_inputs(placed(result), stored).startswith(f"result[{row}, {column}] is off by {shown},")
    assert checks.mismatch(placed(2 * expected), stored, checks.Tolerance()).startswith(
        "result is off by 1 of its norm"
    )


@pytest.mark.parametrize(
    ("shape", "where"),
    [
        (lambda values: [(value, 1) for value in values], "result[:][0][150]"),
        (lambda values: [{"name": "a", "x": value} for value in values], "result[:]['x'][150]"),
        (lambda values: [*([value] for value in values), []], "result[:][150]"),
        (lambda values: dict(enumerate(values)), "result.values()[150]"),
    ],
)
def test_many_records_are_compared_by_column(shape, where):
    values = np.random.default_rng(0).random(200)
    assert on_drawn_inputs(shape((values * (1 + 1e-13)).tolist()), shape(values.tolist())) is None
    wrong = values + (np.arange(200) == 150)
    assert on_drawn_inputs(shape(wrong.tolist()), shape(values.tolist())).startswith(f"{where} is off by 1,")


def test_an_array_that_would_fill_the_disk_is_not_stored(monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=2 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(CannotWrite, match="2 MiB is too large for the 2 MiB that are free"):
        store.Folder(tmp_path / "case").save("result", np.zeros(2 << 20, "uint8"))
    assert list((tmp_path / "case/arrays").iterdir()) == []
