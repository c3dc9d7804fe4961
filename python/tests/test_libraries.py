"""The executor under asyncio, Dask and joblib."""

import asyncio
import gc
import os

import dask
import dask.bag
import joblib
import pytest
from harness import eventually, listed

import cluster_batch.joblib  # noqa: F401
from cluster_batch import Executor


def test_asyncio_awaits_calls(pool: Executor) -> None:
    async def gather() -> list[int]:
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, abs, -n) for n in range(20)))

    assert asyncio.run(gather()) == list(range(20))


def test_dask_computes_a_graph_on_every_slot(pool: Executor) -> None:
    squares = dask.bag.from_sequence(range(100), npartitions=10).map(lambda n: n * n)
    total, pid = dask.compute(squares.sum(), dask.delayed(os.getpid)(), scheduler=pool)
    assert total == sum(n * n for n in range(100))
    assert pid != os.getpid()
    assert pool._max_workers == 2


def test_joblib_runs_loops_and_raises_their_exceptions() -> None:
    with joblib.parallel_config("cluster", env={"SEEN": "yes"}):
        calls = (joblib.delayed(lambda n: (n, os.environ["SEEN"]))(n) for n in range(200))
        assert joblib.Parallel()(calls) == [(n, "yes") for n in range(200)]
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel()(joblib.delayed(divmod)(1, n) for n in range(9))
        assert joblib.Parallel(n_jobs=2)([joblib.delayed(abs)(-1)]) == [1]
    gc.collect()
    eventually(lambda: all(job["state"] in ("succeeded", "failed") for job in listed("status")))
