"""Finds the estimator that does the predicting inside pipelines and searches."""

from typing import Any

from sklearn.pipeline import Pipeline


def final_model(model: Any) -> Any:
    model = getattr(model, "best_estimator_", model)
    return final_model(model[-1]) if isinstance(model, Pipeline) else model
