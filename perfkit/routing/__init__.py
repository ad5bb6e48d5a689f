"""The calibration store, cost models, and the choice of a backend."""
