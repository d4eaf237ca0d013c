"""Turns the processor's features off, and skips the tests that need one that it lacks."""

from contextlib import contextmanager

import pytest

from fastml import _core


def needs_feature(name):
    return pytest.mark.skipif(name not in _core.active_features(), reason=f"needs {name}")


@contextmanager
def without_feature(name):
    before = _core.active_features()
    _core.disable_feature(name)
    try:
        yield
    finally:
        _core.use_instruction_set(_core.active_instruction_set())
        for each in _core.FEATURES.keys() - before:
            _core.disable_feature(each)
