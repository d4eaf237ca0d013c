import os
from collections import defaultdict
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from sklearn.base import clone

# These libraries do not load beside the newest scikit-learn, so the test extra may leave them out.
_NEEDS = {"test_onnx.py": "skl2onnx", "svm/test_search_samplers.py": "imblearn"}
collect_ignore = [path for path, library in _NEEDS.items() if not find_spec(library)]

settings.register_profile(
    "seeded",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run every fifth case of a slow test")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        cases = defaultdict(lambda: count(1))
        items[:] = [
            item
            for item in items
            if not item.get_closest_marker("slow") or next(cases[item.function]) % 5 == 0
        ]


@pytest.fixture
def data_folder():
    if "FASTML_DATA" not in os.environ:
        pytest.skip("FASTML_DATA does not name the folder of real data sets")
    return Path(os.environ["FASTML_DATA"])


@pytest.fixture
def model(request):
    return clone(request.param)
