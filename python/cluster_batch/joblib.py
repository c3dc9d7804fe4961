"""Importing this gives joblib the back end `cluster`.

import cluster_batch.joblib

with joblib.parallel_config("cluster", mem="2G"):
    search.fit(features, labels)
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase, SequentialBackend

from ._executor import Executor


class ClusterBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Its keywords are those of `Executor`. A positive `n_jobs` is `max_workers`."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._options = options
        self._executor: Executor | None = None
        self._view: Executor | None = None

    def _connected(self) -> Executor:
        """One executor serves all loops, so that its residents stay."""
        self._executor = self._executor or Executor(**self._options)
        return self._executor

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        n_jobs = n_jobs or self.default_n_jobs
        # With 1, joblib would run the calls in this process.
        return n_jobs if n_jobs > 0 else max(self._connected()._max_workers + 1 + n_jobs, 2)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **_: object) -> int:
        self.parallel = parallel
        count = self.effective_n_jobs(n_jobs)
        limit = {} if n_jobs in (None, -1) else {"max_workers": count}
        self._view = self._connected().options(**limit)
        return count

    def submit(
        self, func: Callable[[], object], callback: Callable[[Future[Any]], object] | None = None
    ) -> Future[Any]:
        assert self._view, "joblib configures a back end first"
        future = self._view.submit(func)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def get_nested_backend(self) -> tuple[object, None]:
        """A call has only its own slots."""
        return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None

    def abort_everything(self, ensure_ready: bool = True) -> None:
        if self._view:
            self._view._kill(list(self._view._pending or ()))

    def terminate(self) -> None:
        self.reset_batch_stats()
        # Without this cycle, the executor ends as soon as the back end is dropped.
        self.parallel = None


register_parallel_backend("cluster", ClusterBackend)
