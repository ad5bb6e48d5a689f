"""Measuring the machine: noise, roofs, cost models and crossovers."""
