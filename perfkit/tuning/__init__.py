"""Calibration, cost models, the choice of a backend, and the roofline."""
