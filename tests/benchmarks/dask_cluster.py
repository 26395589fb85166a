import pytest


def create_local_cluster(threads):
    """Return a Dask cluster of one worker in this process, reached over loopback."""
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=1,
        threads_per_worker=threads,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
