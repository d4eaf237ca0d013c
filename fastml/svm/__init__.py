"""Support vector machines."""

from fastml.svm._classifiers import SVC, NuSVC
from fastml.svm._one_class import OneClassSVM
from fastml.svm._regressors import SVR, NuSVR

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
