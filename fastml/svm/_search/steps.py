"""The steps of a search's pipeline that come before the machine."""

from typing import Any, NamedTuple, Self

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from fastml._typing import Array, Data
from fastml.svm._search.scaling import Steps, fit_scaler


class _Receiver(BaseEstimator):
    """Ends a pipeline, and keeps the rows that reach it: samplers change y as well as X."""

    def fit(self, X: Data, y: Data) -> Self:
        self.X_, self.y_ = X, y
        return self

    def transform(self, X: Data) -> Data:
        return X

    def __sklearn_is_fitted__(self) -> bool:
        return True


def _is_sampler(step: Any) -> bool:
    return hasattr(step, "fit_resample")


def _is_sampling_pipeline(step: Any) -> bool:
    return isinstance(step, Pipeline) and any(_is_sampler(inner) for _, inner in step.steps)


def _pipeline(steps: Steps) -> Pipeline:
    if not any(_is_sampler(step) for _, step in steps):
        return Pipeline(steps)
    from imblearn.pipeline import Pipeline as SamplingPipeline

    return SamplingPipeline(steps)


def preprocessing(preprocessor: Any) -> Pipeline:
    """The preprocessor as a pipeline. One with samplers is spliced in, as those cannot nest."""
    if not _is_sampling_pipeline(preprocessor):
        return _pipeline([("preprocessor", preprocessor), ("receiver", _Receiver())])
    steps = [(f"preprocessor_{name}", step) for name, step in preprocessor.steps]
    return _pipeline([*steps, ("receiver", _Receiver())]).set_params(
        memory=preprocessor.memory, transform_input=preprocessor.transform_input
    )


def with_machine(steps: Steps, machine: Any) -> Any:
    """The estimator that takes X as the search does."""
    return _pipeline([*steps, ("svm", machine)]) if steps else machine


def without_machine(estimator: Any) -> tuple[Steps, Any]:
    """The inverse of `with_machine`."""
    return (estimator.steps[:-1], estimator[-1]) if hasattr(estimator, "steps") else ([], estimator)


def transformed(steps: Steps, X: Data, metadata: dict[str, Any]) -> Data:
    """New rows as the machine takes them. Samplers leave them alone."""
    return _pipeline([*steps, ("receiver", _Receiver())]).transform(X, **metadata) if steps else X


class Prepared(NamedTuple):
    """Fitted steps, and the training rows after them."""

    steps: Steps
    X: Data
    y: Data
    weights: Array | None


class Preparation(NamedTuple):
    """What is done to the rows before a machine with this kernel trains on them."""

    preprocessor: Any
    standardize: bool
    kernel: str

    def fit(
        self, X: Data, y: Data, weights: Array | None, metadata: dict[str, Any], n_threads: int
    ) -> Prepared:
        steps: Steps = []
        if self.preprocessor is not None:
            if _is_sampling_pipeline(self.preprocessor):  # follow the names of the spliced steps
                metadata = {
                    name.replace("preprocessor__", "preprocessor_", 1): value
                    for name, value in metadata.items()
                }
            pipeline = preprocessing(clone(self.preprocessor)).fit(X, y, **metadata)
            steps, receiver = without_machine(pipeline)
            X, y, weights = receiver.X_, receiver.y_, _resampled(weights, steps)
        if self.standardize:
            scaling, X = fit_scaler(X, weights, self.kernel, n_threads)
            steps = steps + scaling
        return Prepared(steps, X, y, weights)


def _resampled(weights: Array | None, steps: Steps) -> Array | None:
    """The weights of the rows that the samplers have picked."""
    if weights is None:
        return None
    for sampler in (step for _, step in steps if _is_sampler(step)):
        if not hasattr(sampler, "sample_indices_"):
            raise ValueError(
                f"sample_weight cannot follow the rows through {type(sampler).__name__}, which has "
                "no sample_indices_ to say where they came from."
            )
        weights = weights[sampler.sample_indices_]
    return weights
