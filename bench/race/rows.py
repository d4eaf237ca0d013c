"""The rows of the race: what is fitted, on which data, against whom."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Row:
    data: str
    estimator: str
    params: dict[str, Any] = field(default_factory=dict)
    n_rows: int | None = None
    note: str = ""
    dtype: str | None = None  # None takes the family's
    #: If set, the fit is one pass of `partial_fit`, with this many rows a call.
    stream_rows: int | None = None

    @property
    def name(self) -> str:
        size = f"{self.n_rows // 1000}k" if self.n_rows else ""
        return " ".join(filter(None, (self.data, size, self.note)))


@dataclass(frozen=True)
class Family:
    peers: tuple[str, ...]
    dtype: str
    rows: list[Row]
    calls: tuple[str, ...] = ("fit",)


def _rbf(data: str, C: float, gamma: float, n_rows: int | None = None) -> Row:
    return Row(data, "SVC", {"C": C, "gamma": gamma}, n_rows)


def _linear(data: str, loss: str, n_rows: int | None = None) -> Row:
    return Row(data, "LinearSVC", {"loss": loss}, n_rows, loss)


def _mlp(
    data: str,
    layers: tuple[int, ...],
    batch: int,
    epochs: int,
    note: str = "",
    dtype: str | None = None,
    **params: Any,
) -> Row:
    estimator = "MLPRegressor" if data == "casp" else "MLPClassifier"
    params |= {"hidden_layer_sizes": layers, "batch_size": batch, "max_iter": epochs}
    params |= {"n_iter_no_change": epochs, "random_state": 0}
    return Row(data, estimator, params, None, note or "x".join(map(str, layers)), dtype)


def _served(data: str) -> list[Row]:
    network = {"max_iter": 10, "n_iter_no_change": 10, "random_state": 0}
    return [
        Row(data, "LinearSVC", {"C": 0.01}, 10_000, "LinearSVC"),
        Row(data, "MLPClassifier", network, 10_000, "MLPClassifier"),
    ]


def _perceptron(data: str) -> Row:
    return Row(data, "Perceptron", {"max_iter": 10, "tol": None})


def _sgd(data: str, estimator: str = "SGDClassifier", epochs: int = 10) -> Row:
    return Row(data, estimator, {"max_iter": epochs, "tol": None, "random_state": 0}, note="SGD")


def _on_two(sets: tuple[str, str], estimator: str, note: str, **params: Any) -> list[Row]:
    return [Row(data, estimator, params, 10_000, note) for data in sets]


CLASSIFICATION = ("magic", "letter")
REGRESSION = ("cal_housing", "casp")
KERNEL_PEERS = ("scikit-learn", "intelex")
LONG_ROWS = [("fashion", 4_000), ("fashion-bright", 4_000), ("news-svd", None)]
FIT_AND_PREDICT = ("fit", "predict")
GRID = {"Cs": [0.1, 1, 10, 100], "gammas": [0.01, 0.1, 1], "cv": 5}
SEARCHES = [Row("magic", "SVCCV", GRID, 8_000), Row("pendigits", "SVCCV", GRID)]

#: The families that run by default, and their titles in the README.
HEADLINES = {
    "kernel": "Kernel SVM",
    "linear": "Linear and hard-margin SVM",
    "sparse": "Linear SVM on sparse rows",
    "mlp": "Multilayer perceptron",
    "bfloat16": "The same in bfloat16",
    "online": "Perceptron, delta rule, SGD",
    "stream": "`partial_fit` on hashed text",
    "search": "C and gamma search",
    "linear-search": "Linear C search",
    "serving": "Linear models and MLPs",
}
FAMILIES = {
    "kernel": Family(
        KERNEL_PEERS,
        "float32",
        [
            _rbf("a9a", 1, 0.05),
            _rbf("ijcnn1", 32, 2),
            _rbf("magic", 10, 0.1),
            _rbf("letter", 10, 0.2),
            _rbf("covtype-2", 10, 0.1, 40_000),
            _rbf("fashion", 10, 0.01, 15_000),
            _rbf("shirt", 10, 0.01, 20_000),
            _rbf("w8a", 10, 0.05),
            _rbf("news-half", 10, 1, 6_000),
            Row("cal_housing", "SVR", {"C": 10, "gamma": 0.5}, note="SVR"),
            *(_rbf(data, 10, 0.01, n_rows) for data, n_rows in LONG_ROWS),
        ],
        FIT_AND_PREDICT,
    ),
    "kernel-other": Family(
        KERNEL_PEERS,
        "float32",
        [
            *_on_two(CLASSIFICATION, "NuSVC", "NuSVC", nu=0.35),
            *_on_two(REGRESSION, "NuSVR", "NuSVR"),
            *_on_two(CLASSIFICATION, "OneClassSVM", "OneClassSVM", nu=0.2),
            *_on_two(CLASSIFICATION, "SVC", "poly", kernel="poly", coef0=1),
            *_on_two(CLASSIFICATION, "SVC", "sigmoid", kernel="sigmoid", gamma=0.01),
            *_on_two(CLASSIFICATION, "SVC", "laplacian", kernel="laplacian", gamma=0.1),
            *_on_two(CLASSIFICATION, "SVC", "precomputed", kernel="precomputed", C=10),
        ],
        FIT_AND_PREDICT,
    ),
    "linear": Family(
        ("scikit-learn",),
        "float64",
        [
            _linear("a9a", "hinge"),
            _linear("ijcnn1", "hinge"),
            _linear("covtype-2", "hinge"),
            _linear("shirt", "hinge", 30_000),
            _linear("news-half", "hinge"),
            _linear("a9a", "squared_hinge"),
            _linear("letter", "squared_hinge"),
            _linear("covtype-2", "squared_hinge"),
            _linear("news", "squared_hinge"),
            Row("sandal-bag", "HardMarginSVC", note="hard margin"),
            *(_linear(data, "squared_hinge", n_rows) for data, n_rows in LONG_ROWS),
        ],
    ),
    "sparse": Family(
        ("liblinear-multicore",),
        "float64",
        [
            _linear(data, loss)
            for loss in ("squared_hinge", "hinge")
            for data in ("a9a-csr", "w8a", "news-half")
        ],
    ),
    "linear-other": Family(
        ("scikit-learn",),
        "float64",
        [
            *(
                Row(data, "LinearSVC", {"penalty": "l1"}, note="l1")
                for data in ("a9a", "letter", "news-half")
            ),
            *(
                Row(data, "LinearSVC", {"multi_class": "crammer_singer"}, note="Crammer-Singer")
                for data in ("pendigits", "letter", "news")
            ),
            *(
                Row(data, "LinearSVR", {"loss": loss}, note=loss)
                for data in REGRESSION
                for loss in ("epsilon_insensitive", "squared_epsilon_insensitive")
            ),
        ],
    ),
    "mlp": Family(
        ("scikit-learn", "pytorch", "jax"),
        "float32",
        [
            _mlp("letter", (100,), 200, 30),
            _mlp("covtype", (64, 64), 32, 3),
            _mlp("covtype", (256, 128), 200, 3),
            _mlp("fashion", (100,), 200, 3),
            _mlp("fashion", (256, 128), 200, 3),
            _mlp("casp", (64, 64), 128, 10),
        ],
    ),
    "bfloat16": Family(
        ("pytorch", "pytorch compiled"),
        "float32",
        [
            _mlp("fashion", (100,), 200, 3, precision="bfloat16"),
            _mlp("fashion", (256, 128), 200, 3, precision="bfloat16"),
            _mlp("fashion", (1024, 512), 512, 1, precision="bfloat16"),
        ],
    ),
    "mlp-other": Family(
        ("scikit-learn",),
        "float32",
        [
            _mlp("covtype", (64, 64), 200, 3, "float64", "float64"),
            _mlp("news", (100,), 200, 1, "sparse"),
            _mlp("letter", (100,), 200, 10, "tanh", activation="tanh"),
            _mlp("letter", (100,), 200, 10, "sgd", solver="sgd"),
            _mlp("pendigits", (100,), 1, 1, "batch size 1"),
            _mlp("letter", (100,), 200, 50, "lbfgs", solver="lbfgs"),
        ],
        FIT_AND_PREDICT,
    ),
    "online": Family(
        ("scikit-learn",),
        "float64",
        [
            *map(_perceptron, ("ijcnn1", "letter", "covtype", "fashion", "news")),
            Row(
                "casp",
                "DeltaRuleRegressor",
                {"learning_rate": 1e-4, "max_iter": 20, "tol": None, "random_state": 0},
                note="delta rule",
            ),
            *map(_sgd, ("ijcnn1", "letter", "covtype", "fashion", "news")),
            _sgd("casp", "SGDRegressor", 20),
        ],
    ),
    "stream": Family(
        ("scikit-learn",),
        "float64",
        [
            Row("news-hashed", name, {"random_state": 0}, note=f"{name} {size}", stream_rows=size)
            for name in ("Perceptron", "SGDClassifier")
            for size in (32, 500)
        ],
    ),
    "linear-search": Family(
        ("scikit-learn",),
        "float64",
        [
            Row(data, "LinearSVCCV", {"Cs": [0.01, 0.1, 1, 10], "cv": 5})
            for data in ("a9a", "letter", "news-half", "news")
        ],
    ),
    "search": Family(KERNEL_PEERS, "float32", SEARCHES),
    "serving": Family(
        ("ONNX Runtime",),
        "float32",
        [row for data in ("letter", "a9a", "fashion") for row in _served(data)],
        ("predict", "predict one row"),
    ),
    "search-own": Family(
        ("GridSearchCV",),
        "float32",
        [*SEARCHES, Row("fashion", "SVCCV", GRID | {"gammas": [0.001, 0.01, 0.1]}, 3_000)],
    ),
}
