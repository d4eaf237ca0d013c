"""Builds each library's best estimator for a row. Imports are late: a process loads one library."""

from functools import partial
from typing import Any

from bench.race.rows import Row

PEER_CACHE_MB = 2000


def _fastml(row: Row) -> Any:
    import fastml

    if (estimator := getattr(fastml, row.estimator, None)) is None:
        return None
    # An older checkout lacks some estimators, and runs the bfloat16 rows in float32.
    known = estimator().get_params()
    return estimator(**{name: value for name, value in row.params.items() if name in known})


def _kernel_peer(svm: Any, row: Row) -> Any:
    from sklearn.metrics.pairwise import laplacian_kernel
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    params = dict(row.params)
    if row.estimator == "SVCCV":
        steps = [("scaler", StandardScaler()), ("svc", svm.SVC(cache_size=PEER_CACHE_MB))]
        grid = {"svc__C": params["Cs"], "svc__gamma": params["gammas"]}
        return GridSearchCV(Pipeline(steps), grid, cv=params["cv"], n_jobs=-1)
    if params.get("kernel") == "laplacian":
        params["kernel"] = partial(laplacian_kernel, gamma=params["gamma"])
    if not hasattr(svm, row.estimator):
        return None
    return getattr(svm, row.estimator)(cache_size=PEER_CACHE_MB, **params)


def _scikit_learn(row: Row) -> Any:
    from sklearn import linear_model, neural_network, svm
    from sklearn.model_selection import GridSearchCV

    params = dict(row.params)
    if row.estimator in ("Perceptron", "SGDClassifier"):
        return getattr(linear_model, row.estimator)(n_jobs=-1, **params)
    if row.estimator == "SGDRegressor":
        return linear_model.SGDRegressor(**params)
    if row.estimator == "LinearSVCCV":
        return GridSearchCV(svm.LinearSVC(), {"C": params["Cs"]}, cv=params["cv"], n_jobs=-1)
    if row.estimator == "DeltaRuleRegressor":
        rate = params.pop("learning_rate")
        return linear_model.SGDRegressor(
            penalty=None, learning_rate="constant", eta0=rate, **params
        )
    if row.estimator == "DeltaRuleClassifier":
        rate = params.pop("learning_rate")
        return linear_model.SGDClassifier(
            "squared_error", penalty=None, learning_rate="constant", eta0=rate, **params
        )
    if row.estimator == "HardMarginSVC":
        return svm.SVC(kernel="linear", C=1e6, cache_size=PEER_CACHE_MB)
    if row.estimator.startswith("Linear"):
        return getattr(svm, row.estimator)(random_state=0, **params)
    if row.estimator.startswith("MLP"):
        return getattr(neural_network, row.estimator)(**params)
    return _kernel_peer(svm, row)


def _intelex(row: Row) -> Any:
    from sklearnex import svm

    return _kernel_peer(svm, row)


def _grid_over_fastml(row: Row) -> Any:
    from fastml import svm

    return _kernel_peer(svm, row)


def _pytorch(row: Row, is_compiled: bool = False) -> Any:
    from bench.race.mlp_pytorch import TorchNetwork

    return TorchNetwork(row, is_compiled)


def _multicore(row: Row) -> Any:
    from bench.race.multicore import MulticoreLiblinear

    return MulticoreLiblinear(row.params["loss"])


def _onnx_runtime(row: Row) -> Any:
    from bench.race.onnx_runtime import Served

    return Served(_scikit_learn(row))


def _jax(row: Row) -> Any:
    from bench.race.mlp_jax import JaxNetwork

    return JaxNetwork(row)


BUILDERS = {
    "fastml": _fastml,
    "scikit-learn": _scikit_learn,
    "intelex": _intelex,
    "GridSearchCV": _grid_over_fastml,
    "pytorch": _pytorch,
    "pytorch compiled": partial(_pytorch, is_compiled=True),
    "jax": _jax,
    "liblinear-multicore": _multicore,
    "ONNX Runtime": _onnx_runtime,
}
