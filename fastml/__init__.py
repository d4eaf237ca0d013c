"""Fast perceptrons, multilayer perceptrons and support vector machines."""

from fastml._config import choose_instruction_set, show_config
from fastml._sklearn.conversion import from_sklearn, to_sklearn
from fastml._sklearn.patching import patch_sklearn, unpatch_sklearn
from fastml._version import __version__
from fastml.linear_model import (
    DeltaRuleClassifier,
    DeltaRuleRegressor,
    Perceptron,
    SGDClassifier,
    SGDRegressor,
)
from fastml.neural_network import MLPClassifier, MLPRegressor
from fastml.svm import (
    SVC,
    SVCCV,
    SVR,
    SVRCV,
    HardMarginSVC,
    LinearSVC,
    LinearSVCCV,
    LinearSVR,
    LinearSVRCV,
    LocalSVC,
    LocalSVR,
    NotSeparableError,
    NuSVC,
    NuSVR,
    OneClassSVM,
)

choose_instruction_set()
del choose_instruction_set

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "DeltaRuleClassifier",
    "DeltaRuleRegressor",
    "HardMarginSVC",
    "LinearSVC",
    "LinearSVCCV",
    "LinearSVR",
    "LinearSVRCV",
    "LocalSVC",
    "LocalSVR",
    "MLPClassifier",
    "MLPRegressor",
    "NotSeparableError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "Perceptron",
    "SGDClassifier",
    "SGDRegressor",
    "__version__",
    "from_sklearn",
    "patch_sklearn",
    "show_config",
    "to_sklearn",
    "unpatch_sklearn",
]
