"""The calls whose scaling is measured: the race's longer fits, and large ones of each kind."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bench.datasets import load
from bench.race.rows import FAMILIES, HEADLINES, Row
from bench.synthetic import problem_for

#: A fit of the race counts if it takes one thread longer than this.
MIN_SECONDS = 0.1
#: The machines that are simulated.
CORES = (2, 8, 16, 64)


def counts_on_two(name: str, figures: dict[str, Any]) -> bool:
    """Whether the row is among those whose mean on two threads is reported."""
    return figures["seconds on one thread"] > MIN_SECONDS and not name.startswith("predict")


@dataclass(frozen=True)
class Case:
    name: str
    row: Row
    #: The simulated speed-up to reach on 16 cores.
    target: float | None = None
    predicts: bool = False

    def _data(self, model: Any) -> tuple[Any, np.ndarray]:
        row = self.row
        if row.data == "tall":
            return problem_for(model, 1_000_000, 50)
        if row.data == "long text":  # each document is the mean of two from the same half
            X, y, *_ = load("news-half")
            first = np.random.default_rng(0).integers(len(y), size=10 * len(y))
            second = np.empty_like(first)
            for label in (0, 1):
                own = y[first] == label
                second[own] = np.random.default_rng(1).choice(np.flatnonzero(y == label), own.sum())
            return sparse.csr_matrix((X[first] + X[second]) / 2).sorted_indices(), y[first]
        X, y, *_ = load(row.data, row.n_rows, row.dtype)
        return X, np.minimum(y, 3) if row.note == "3 classes" else y

    def call(self) -> Callable[[int], Any]:
        """A function of the number of threads."""
        import fastml

        model = getattr(fastml, self.row.estimator)(**self.row.params)
        X, y = self._data(model)
        if not self.predicts:
            return lambda n_threads: model.set_params(n_jobs=n_threads).fit(X, y)
        model.fit(X, y)
        return lambda n_threads: model.set_params(n_jobs=n_threads).predict(X)


_TARGETS = {
    "kernel: ijcnn1": 8,
    "kernel: covtype-2 40k": 8,
    "kernel: w8a": 8,
    "linear: news-half hinge": 5,
    "mlp: covtype 256x128": 6,
    "mlp: fashion 256x128": 6,
    "search: magic 8k": 12,
    "search: pendigits": 12,
}
_RACE = {
    f"{name}: {row.name}": replace(row, dtype=row.dtype or FAMILIES[name].dtype)
    for name in HEADLINES
    if name not in ("serving", "stream")
    for row in FAMILIES[name].rows
}
_COVTYPE = _RACE["kernel: covtype-2 40k"]
_FASHION = _RACE["kernel: fashion 15k"]
CASES = [
    *(Case(name, row, _TARGETS.get(name)) for name, row in _RACE.items()),
    Case("kernel: covtype-2 80k", replace(_COVTYPE, n_rows=80_000), 8),
    Case("kernel: covtype 40k, 3 classes", replace(_COVTYPE, data="covtype", note="3 classes"), 8),
    Case("kernel: fashion 40k", replace(_FASHION, n_rows=40_000), 8),
    Case("kernel: shirt 40k", replace(_FASHION, data="shirt", n_rows=40_000), 8),
    Case("kernel: casp SVR", replace(_RACE["kernel: cal_housing SVR"], data="casp")),
    Case("linear: 1,000,000 x 50", Row("tall", "LinearSVC"), 12),
    Case("linear: 1,000,000 x 50 hinge", Row("tall", "LinearSVC", {"loss": "hinge"}), 12),
    Case("linear: long text", Row("long text", "LinearSVC"), 5),
    Case("predict: covtype-2 40k", _COVTYPE, 12, predicts=True),
    Case("predict: fashion 15k", _FASHION, 12, predicts=True),
    Case("predict: 1,000,000 x 50", Row("tall", "LinearSVC"), 12, predicts=True),
    Case("predict: fashion 256x128", _RACE["mlp: fashion 256x128"], 12, predicts=True),
]
