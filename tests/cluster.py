"""A real Dask cluster of worker processes on loopback."""

from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster


@contextmanager
def loopback_client(n_workers=2, set_as_default=True, **options):
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        # Dask gives a killed worker 15 s to come back, and a busy machine may need longer.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "600s"}),
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **addresses, **options) as cluster,
        Client(cluster, set_as_default=set_as_default) as client,
    ):
        yield client
