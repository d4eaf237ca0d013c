"""Writes a small model of each estimator in the current format: python -m tests.saved_models.write

Run it when the format version rises or an estimator is added. It never replaces a file.
"""

import pickle
from pathlib import Path

from sklearn.base import clone

from fastml._base import FORMAT_VERSION
from tests.estimators import ESTIMATORS
from tests.support import problem_for, scores

folder = Path(__file__).parent / f"format_{FORMAT_VERSION}"
folder.mkdir(exist_ok=True)
for model in map(clone, ESTIMATORS):
    path = folder / f"{type(model).__name__}.pickle"
    if not path.exists():
        X, y = problem_for(model, 24, 3, 3)
        if hasattr(model, "cell_size"):
            model.set_params(cell_size=8)
        path.write_bytes(pickle.dumps((model.fit(X, y), X, scores(model, X)), protocol=5))
