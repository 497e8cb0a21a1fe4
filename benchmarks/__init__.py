"""Measurements. docs/benchmarks.md gives their commands and results."""
