"""Shares the cases of one test between `make test` and `make test-all`."""

import pytest


def quick_first(count, cases):
    """`make test` runs the first `count` of the cases, and `make test-all` runs all."""
    return [
        pytest.param(case, marks=[pytest.mark.slow] * (position >= count))
        for position, case in enumerate(cases)
    ]
