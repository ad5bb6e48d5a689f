"""Matching rows, verdicts and the gate."""
