"""Chooses the instruction set at import, and reports what is in use."""

import os

from fastml import _core
from fastml._threads import thread_count
from fastml._version import __version__


def choose_instruction_set() -> None:
    supported = _core.supported_instruction_sets()
    wanted = os.environ.get("FASTML_ISA") or supported[-1]
    if not _core.use_instruction_set(wanted):
        raise ImportError(f"FASTML_ISA is {wanted!r}, but this processor has only {supported}.")
    for name in os.environ.get("FASTML_DISABLE", "").replace(",", " ").split():
        if name not in _core.FEATURES:
            raise ImportError(f"FASTML_DISABLE has {name!r}, not one of {list(_core.FEATURES)}.")
        _core.disable_feature(name)


def show_config() -> None:
    """Print the version, the instruction set in use and the default number of threads."""
    print(f"fastml {__version__}")
    print(f"instruction set: {_core.active_instruction_set()}")
    print(f"available (set FASTML_ISA): {', '.join(_core.supported_instruction_sets())}")
    print(f"features (set FASTML_DISABLE): {', '.join(_core.active_features()) or 'none'}")
    print(f"threads: {thread_count(None)}")
