"""Whole processes, side by side. `make benchmark` runs them; docs/benchmarks.md has the figures."""
