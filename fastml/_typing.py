"""Names for the kinds of array that the package passes around."""

from typing import Any, Literal, TypeAlias

from numpy.random import RandomState
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: Whatever scikit-learn takes as samples or targets: arrays, lists, frames, sparse matrices.
Data: TypeAlias = Any
#: Checked samples: a C-contiguous array or a canonical CSR matrix, finite, float32 or float64.
Matrix: TypeAlias = Any
ClassWeight: TypeAlias = dict[Any, float] | Literal["balanced"] | None
Seed: TypeAlias = int | RandomState | None
