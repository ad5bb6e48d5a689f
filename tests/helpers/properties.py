"""The settings of property tests, which draw the same examples in every run."""

from hypothesis import HealthCheck, settings

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
