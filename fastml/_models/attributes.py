"""Keeps a kernel machine's decision function in step with its fitted attributes.

The function holds packed copies of the support vectors and their coefficients. So those arrays are
read-only, and assigning new ones makes a new function. `intercept_` is shared, and may be edited.
"""

from copy import copy
from operator import is_
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._models.decision import Decision, KernelDecision, LinearDecision, pair_matrix
from fastml._solvers.kernels import KERNELS, Kernel
from fastml._statistics import dense
from fastml._typing import Array, Matrix
from fastml._validation import canonical

Attributes = dict[str, Any]
_PACKED = ("dual_coef_", "support_vectors_", "n_support_", "support_")


class Model(NamedTuple):
    decision: Decision
    #: The very objects that it was made from.
    sources: tuple[object, ...]


def kernel_of(attributes: Attributes) -> Kernel:
    name, gamma, coef0, degree = attributes["_fitted_kernel"]
    return KERNELS[name](gamma, coef0, degree)


def _sources(attributes: Attributes) -> tuple[object, ...]:
    coef, vectors = attributes["dual_coef_"], attributes["support_vectors_"]
    sources = (
        attributes["intercept_"],
        coef,
        vectors,
        attributes["n_support_"],
        attributes["support_"],
    )
    if type(coef) is np.ndarray and type(vectors) is np.ndarray:
        return sources
    return *sources, *(
        x for m in (coef, vectors) if sparse.issparse(m) for x in (m.data, m.indices)
    )


def _read_only(values: Matrix) -> Matrix:
    if isinstance(values, np.ndarray):
        view = values.view()
        view.setflags(write=False)
        return view
    view = copy(values)
    view.data, view.indices, view.indptr = map(_read_only, (view.data, view.indices, view.indptr))
    return view


def with_model(attributes: Attributes) -> Attributes:
    """Sound attributes, protected, and with their `_model`."""
    kept = attributes | {name: _read_only(attributes[name]) for name in _PACKED}
    coef, vectors, n_support, support = (kept[name] for name in _PACKED)
    decision: Decision
    if kept["_linear_coef"] is not None:
        decision = LinearDecision(kept["_linear_coef"], kept["intercept_"], len(n_support))
    else:
        rows, kernel = np.arange(len(support)), kernel_of(kept)
        if kernel.metric == "lookup":
            vectors, rows = np.empty((0, kept["shape_fit_"][0])), support
        decision = KernelDecision(kernel, vectors, rows, n_support, dense(coef), kept["intercept_"])
    return kept | {"_model": Model(decision, _sources(kept))}


def _checked_matrix(values: Matrix, name: str, shape: tuple[int, ...]) -> Matrix:
    if sparse.issparse(values):
        values = canonical(values.tocsr().astype(np.float64, copy=False))
    else:
        values = np.require(values, np.float64, ("C", "A"))
    if values.shape != shape:
        raise ValueError(f"expected {name} of shape {shape}, but it has shape {values.shape}")
    return values


def _check_support(n_support: Array, support: Array, n_rows: int, n_classes: int) -> None:
    if (
        n_support.shape != (n_classes,)
        or n_support.min() < 0
        or (n_support.sum(),) != support.shape
    ):
        raise ValueError(f"n_support_ does not add up to the {support.size} support vectors")
    if support.size and not 0 <= support.min() <= support.max() < n_rows:
        raise ValueError(f"expected support_ to number the {n_rows} training rows")


def checked(attributes: Attributes) -> Attributes:
    """Attributes that come from a file or from the user, in the types that the core reads."""
    name, gamma, coef0, degree = attributes["_fitted_kernel"]
    if name not in KERNELS or not (
        0 <= degree < 2**31 and 0 <= gamma < np.inf and np.isfinite(coef0)
    ):
        raise ValueError(f"expected a valid kernel, but got {attributes['_fitted_kernel']}")
    n_support, support = (np.asarray(attributes[key], np.int32) for key in _PACKED[2:])
    (n_rows, n_columns), k = attributes["shape_fit_"], len(attributes.get("classes_", [0]))
    _check_support(n_support, support, n_rows, k)
    n_pairs = max(k * (k - 1) // 2, 1)
    shapes = {
        "dual_coef_": (max(k - 1, 1), len(support)),
        "support_vectors_": (0, 0) if name == "precomputed" else (len(support), n_columns),
        "intercept_": (n_pairs,),
    }
    if attributes["_linear_coef"] is not None:
        shapes["_linear_coef"] = n_pairs, n_columns
    arrays = {key: _checked_matrix(attributes[key], key, shape) for key, shape in shapes.items()}
    return attributes | arrays | {"n_support_": n_support, "support_": support}


def refreshed(attributes: Attributes) -> Attributes:
    """The attributes themselves, unless any has been assigned since the model was made."""
    sources, earlier = _sources(attributes), attributes["_model"].sources
    if all(map(is_, sources, earlier)):
        return attributes
    # The user may still hold, and write to, what was assigned.
    own = {name: attributes[name] for name in _PACKED}
    own = {name: x.copy() if sparse.issparse(x) else np.array(x) for name, x in own.items()}
    own = checked(attributes | own | {"intercept_": np.ravel(attributes["intercept_"])})
    if own["_linear_coef"] is not None and not all(map(is_, sources[1:], earlier[1:])):
        own["_linear_coef"] = (
            pair_matrix(dense(own["dual_coef_"]), own["n_support_"]) @ own["support_vectors_"]
        )
    return with_model(own)
