"""Makes scikit-learn's names give our estimators."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import BACKENDS

from fastml._sklearn.twins import Twin, twins

#: These read fitted models by their class, and would misread ours as scikit-learn's.
_UNPATCHED_PACKAGES = {"eli5", "fastml", "m2cgen", "onnxmltools", "skl2onnx", "skops"}
#: joblib's backends that start processes.
_PROCESS_BACKENDS = ("loky", "multiprocessing")

Namespace = dict[str, Any]


def _is_exempt(namespace: Namespace) -> bool:
    return str(namespace.get("__name__")).partition(".")[0] in _UNPATCHED_PACKAGES


def _start_worker(initializer: Callable[..., Any] | None, arguments: tuple[Any, ...]) -> None:
    patch_sklearn(verbose=False)
    if initializer is not None:
        initializer(*arguments)


def _patching_its_workers(backend: Any) -> type:
    class Patching(backend):
        def configure(self, *arguments: Any, **options: Any) -> int:
            options = getattr(self, "backend_kwargs", {}) | options
            users = options.get("initializer"), options.get("initargs", ())
            options |= {"initializer": _start_worker, "initargs": users}
            return super().configure(*arguments, **options)

    Patching.__name__ = backend.__name__
    return Patching


class _Patch:
    def __init__(self) -> None:
        self.backends = {name: BACKENDS[name] for name in _PROCESS_BACKENDS if name in BACKENDS}
        #: For each twin's name, the namespaces that hold our class only because of the patch.
        self.holders: dict[str, dict[int, Namespace]] = {twin.name: {} for twin in twins()}
        #: What the packages had under the names that the patch takes over.
        self.hidden: dict[ModuleType, Namespace] = {twin.package: {} for twin in twins()}

    def apply(self) -> None:
        for package in self.hidden:
            self._take_over(package)
        for module in list(sys.modules.values()):
            # Any other attribute could make a lazy module load.
            if issubclass(type(module), ModuleType):
                self._rebind(object.__getattribute__(module, "__dict__"))
        for name, backend in self.backends.items():
            register_parallel_backend(name, _patching_its_workers(backend))

    def _take_over(self, package: ModuleType) -> None:
        """The package hands out each class on demand, to learn who has taken it."""
        own, namespace = {t.name: t for t in twins() if t.package is package}, vars(package)
        self.hidden[package] = {name: namespace.pop(name) for name in own}

        def get(name: str) -> type:
            if name not in own:
                raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")
            taker = sys._getframe(1).f_globals
            return own[name].theirs if _is_exempt(taker) else self._give(own[name], taker)

        namespace.update(__getattr__=get, __dir__=lambda: [*namespace, *own])

    def _give(self, twin: Twin, namespace: Namespace) -> type:
        if namespace.get(twin.name) is not twin.ours:
            self.holders[twin.name][id(namespace)] = namespace
        return twin.ours

    def _rebind(self, namespace: Namespace) -> None:
        """A class stays in the module that defines it, where pickles look for it."""
        for twin in twins():
            is_home = namespace.get("__name__") == twin.theirs.__module__
            if namespace.get(twin.name) is twin.theirs and not (is_home or _is_exempt(namespace)):
                namespace[twin.name] = self._give(twin, namespace)

    def undo(self) -> None:
        for package, hidden in self.hidden.items():
            vars(package).update(hidden)
            del vars(package)["__getattr__"], vars(package)["__dir__"]
        for twin in twins():
            for namespace in self.holders[twin.name].values():
                if namespace.get(twin.name) is twin.ours:
                    namespace[twin.name] = twin.theirs
        for name, backend in self.backends.items():
            register_parallel_backend(name, backend)


_patches: list[_Patch] = []


def _differences_page() -> Path:
    """A wheel has the manual inside the package, and a checkout beside it."""
    package, page = Path(__file__).resolve().parents[1], Path("docs", "differences.md")
    return package / page if (package / page).exists() else package.parent / page


def patch_sklearn(*, verbose: bool = True) -> None:
    """Make scikit-learn's names for its SVMs, MLPs, SGD and perceptron give fastml's estimators.

    This reaches modules that are already imported, and joblib's worker processes. Estimators that
    already exist stay as they are, and saved ones load as what they were.

    Parameters
    ----------
    verbose : bool, default=True
        Say on standard error what was replaced.

    Examples
    --------
    >>> import fastml, sklearn.svm
    >>> fastml.patch_sklearn(verbose=False)
    >>> sklearn.svm.SVC is fastml.SVC
    True
    >>> fastml.unpatch_sklearn()
    """
    if _patches:
        return
    _patches.append(_Patch())
    _patches[0].apply()
    if verbose:
        names, link = ", ".join(twin.name for twin in twins()), _differences_page().as_uri()
        print(f"fastml replaces scikit-learn's {names}. Differences: {link}", file=sys.stderr)


def unpatch_sklearn() -> None:
    """Give scikit-learn's names their own estimators again."""
    if _patches:
        _patches.pop().undo()
