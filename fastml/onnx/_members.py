"""What an ensemble needs of its members, where skl2onnx does not ask them for it."""

from typing import Any, NamedTuple

from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier, VotingClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

from fastml._final_model import final_model


class Needs(NamedTuple):
    #: Scores, even if there are probabilities. skl2onnx's option does not reach into a pipeline.
    scores: bool = False
    #: The scores in the model's own `decision_function_shape`.
    own_shape: bool = False
    #: Of two classes' columns, only the second.
    one_column: bool = False
    #: Columns that cross 1/2, not 0, where the label changes.
    centred_on_half: bool = False


def needs_of_ensemble(scope: Any, model: Any) -> Needs:
    for operator in scope.operators.values():
        for member, needs in _members(scope, operator.raw_operator):
            if final_model(member) is model:
                return needs
    return Needs()


def _members(scope: Any, ensemble: Any) -> list[tuple[Any, Needs]]:
    if isinstance(ensemble, CalibratedClassifierCV):
        needs = Needs(scores=True, own_shape=True)
        return [(each.estimator, needs) for each in ensemble.calibrated_classifiers_]
    if isinstance(ensemble, StackingClassifier):
        # skl2onnx picks the column itself only if all the members give probabilities.
        one_column = set(ensemble.stack_method_) != {"predict_proba"}
        return [
            (member, Needs(method == "decision_function", own_shape=True, one_column=one_column))
            for member, method in zip(ensemble.estimators_, ensemble.stack_method_)
        ]
    if isinstance(ensemble, (AdaBoostClassifier, OneVsOneClassifier)) or (
        isinstance(ensemble, VotingClassifier) and ensemble.voting == "hard"
    ):
        # A member's vote is taken to be its largest column, which probabilities need not be.
        return [(each, Needs(scores=True)) for each in ensemble.estimators_]
    if isinstance(ensemble, OneVsRestClassifier):
        raw = scope.get_options(ensemble, {"raw_scores": False})["raw_scores"]
        has_threshold = not raw and (ensemble.multilabel_ or len(ensemble.estimators_) == 1)
        return [(each, Needs(raw, centred_on_half=has_threshold)) for each in ensemble.estimators_]
    return []
