"""Measuring cases on their sides: the trial, the plan, the schedule, blocks and checks."""
