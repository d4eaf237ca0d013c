"""The least C at which the L1 penalty leaves a weight."""

from typing import Literal

import numpy as np

from fastml import _core
from fastml._labels import weigh_classes
from fastml._parameters import one_of
from fastml._typing import Data
from fastml._validation import check_matrix
from fastml.svm._linear_task import OneVsRest
from fastml.svm._rules import LINEAR_RULES

# The slope of each loss at a score of 0.
_SLOPES = {"squared_hinge": 2.0, "log": 0.5}


def l1_min_c(
    X: Data,
    y: Data,
    *,
    loss: Literal["squared_hinge", "log"] = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float | None = None,
) -> float:
    """The C up to which ``LinearSVC(penalty="l1")`` has no weight: where a path over C starts.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    y : array of shape (n_samples,)
    loss : {'squared_hinge', 'log'}, default='squared_hinge'
        'log' gives the same for logistic regression, with each class against the rest.
    fit_intercept, intercept_scaling
        As in `LinearSVC`. A penalised intercept counts as a weight.

    Examples
    --------
    >>> from fastml.svm import l1_min_c
    >>> l1_min_c([[100], [101], [105], [106]], [0, 0, 1, 1])
    0.05
    """
    one_of(*_SLOPES).check("loss", loss, "l1_min_c")
    for name, value in (("fit_intercept", fit_intercept), ("intercept_scaling", intercept_scaling)):
        LINEAR_RULES[name].check(name, value, "l1_min_c")
    X = check_matrix(X)
    _, factors, labels = weigh_classes(y, X.shape[0], None, None)
    each, steepest = OneVsRest(factors), 0.0
    for number in np.arange(each.n_problems)[:, None]:
        signs = each.pose(labels, np.ones(len(labels)), number)[0].ravel()
        if fit_intercept and intercept_scaling is None:
            signs -= signs.mean()  # what the best constant leaves
        elif fit_intercept:
            steepest = max(steepest, abs(signs.sum()) * (intercept_scaling or 1))
        steepest = max(steepest, np.abs(_core.combine_rows(X, signs, 1)).max())
    if steepest == 0:
        raise ValueError(
            "Ill-posed l1_min_c: no column of X varies with y, so no C gives a weight."
        )
    return float(1 / (_SLOPES[loss] * steepest))
