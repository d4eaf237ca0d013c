"""What a user's type checker must see. In `make lint`, an ignore that hides nothing fails."""

from typing import assert_type

from fastml import (
    SVC,
    SVCCV,
    SVR,
    SVRCV,
    DeltaRuleClassifier,
    DeltaRuleRegressor,
    HardMarginSVC,
    LinearSVC,
    LinearSVR,
    MLPClassifier,
    MLPRegressor,
    NuSVC,
    NuSVR,
    OneClassSVM,
    Perceptron,
)

X, y = [[0.0], [1.0]], [0, 1]


def fit_returns_the_estimator() -> None:
    assert_type(SVC().fit(X, y), SVC)
    assert_type(SVCCV().fit(X, y), SVCCV)
    assert_type(SVR().fit(X, y), SVR)
    assert_type(SVRCV().fit(X, y), SVRCV)
    assert_type(DeltaRuleClassifier().fit(X, y), DeltaRuleClassifier)
    assert_type(DeltaRuleRegressor().fit(X, y), DeltaRuleRegressor)
    assert_type(HardMarginSVC().fit(X, y), HardMarginSVC)
    assert_type(LinearSVC().fit(X, y), LinearSVC)
    assert_type(LinearSVR().fit(X, y), LinearSVR)
    assert_type(MLPClassifier().fit(X, y), MLPClassifier)
    assert_type(MLPRegressor().fit(X, y), MLPRegressor)
    assert_type(NuSVC().fit(X, y), NuSVC)
    assert_type(NuSVR().fit(X, y), NuSVR)
    assert_type(OneClassSVM().fit(X, y), OneClassSVM)
    assert_type(Perceptron().fit(X, y), Perceptron)


def an_unknown_kernel_is_rejected() -> None:
    SVC(kernel="rbf")
    SVC(kernel="gauss")  # type: ignore[arg-type]
    SVCCV(kernel="gauss")  # type: ignore[arg-type]
    SVR(kernel="gauss")  # type: ignore[arg-type]
    SVRCV(kernel="gauss")  # type: ignore[arg-type]
    HardMarginSVC(kernel="gauss")  # type: ignore[arg-type]
    NuSVC(kernel="gauss")  # type: ignore[arg-type]
    NuSVR(kernel="gauss")  # type: ignore[arg-type]
    OneClassSVM(kernel="gauss")  # type: ignore[arg-type]
