"""Linear machines on Dask arrays and frames. Dask is imported only once one has been passed."""

from fastml._typing import Data


def is_dask(data: Data) -> bool:
    return type(data).__module__.startswith("dask")
