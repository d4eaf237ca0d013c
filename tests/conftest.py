import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from sklearn.base import clone

settings.register_profile(
    "seeded",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def data_folder():
    if "FASTML_DATA" not in os.environ:
        pytest.skip("FASTML_DATA does not name the folder of real data sets")
    return Path(os.environ["FASTML_DATA"])


@pytest.fixture
def model(request):
    return clone(request.param)
