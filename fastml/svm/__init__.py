"""Support vector machines."""

from fastml._base import publish
from fastml.svm._bounds import l1_min_c
from fastml.svm._classifiers import SVC, NuSVC
from fastml.svm._hard_margin import HardMarginSVC
from fastml.svm._linear_machines import LinearSVC, LinearSVR
from fastml.svm._local import LocalSVC, LocalSVR
from fastml.svm._one_class import OneClassSVM
from fastml.svm._regressors import SVR, NuSVR
from fastml.svm._search import SVCCV, SVRCV
from fastml.svm._search.linear import LinearSVCCV, LinearSVRCV
from fastml.svm._separation import NotSeparableError

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "HardMarginSVC",
    "LinearSVC",
    "LinearSVCCV",
    "LinearSVR",
    "LinearSVRCV",
    "LocalSVC",
    "LocalSVR",
    "NotSeparableError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "l1_min_c",
]

publish(__name__, *map(globals().__getitem__, __all__))
