import pytest

from perfkit.worker.observing import soak


@pytest.mark.parametrize(
    ("wall", "cpu", "queued", "has_passed"),
    [
        (0.25, 0.25, 0.0, True),
        (0.25, 0.05, 0.2, False),  # another program had the CPU
        (0.45, 0.25, 0.2, True),
        (0.25, 0.0, 0.0, True),  # the calls sleep
        (0.15, 0.3, 0.0, False),  # two threads work
    ],
)
def test_the_soak_does_not_count_the_time_that_other_programs_take(monkeypatch, wall, cpu, queued, has_passed):
    def set_clocks(wall, cpu, queued):
        monkeypatch.setattr(soak.clock, "now", lambda: 10 + wall)
        monkeypatch.setattr(soak.clock, "cpu", lambda: 5 + cpu)
        monkeypatch.setattr(soak.probes, "queued_seconds", lambda: 1 + queued)

    set_clocks(0, 0, 0)
    deadline = soak._Deadline(0.2)
    set_clocks(wall, cpu, queued)
    assert deadline.has_passed() is has_passed
