"""CPython's own tests of what any executor must do, with ours in the pool's place."""

import importlib
import os
from typing import Any

import pytest

from cluster_batch import Executor


def _from_cpython(name: str, file: str) -> Any:
    """Later releases have a package in place of the one module."""
    suite = importlib.import_module("test.test_concurrent_futures")
    is_package = hasattr(suite, "__path__")
    return getattr(
        importlib.import_module(f".{file}", suite.__name__) if is_package else suite, name
    )


class Ours(_from_cpython("ExecutorMixin", "util"), _from_cpython("BaseTestCase", "util")):  # type: ignore[misc]
    executor_type = Executor


class TestExecutor(_from_cpython("ExecutorTest", "executor"), Ours):  # type: ignore[misc]
    pass


class TestWait(_from_cpython("WaitTests", "test_wait"), Ours):  # type: ignore[misc]
    pass


class TestAsCompleted(_from_cpython("AsCompletedTests", "test_as_completed"), Ours):  # type: ignore[misc]
    pass


class TestShutdown(_from_cpython("ExecutorShutdownTest", "test_shutdown"), Ours):  # type: ignore[misc]
    @pytest.fixture(autouse=True)
    def put_ours_in_their_scripts(self, monkeypatch: pytest.MonkeyPatch) -> None:
        """They import the executor from `concurrent.futures`, in an isolated Python."""
        module = importlib.import_module(self.test_interpreter_shutdown.__module__)
        run = module.assert_python_ok

        def run_with_ours(option: str, script: str) -> Any:
            ours = script.replace(
                "concurrent.futures import Executor", "cluster_batch import Executor"
            )
            return run(option, ours, PYTHONPATH=os.environ.get("PYTHONPATH", ""))

        monkeypatch.setattr(module, "assert_python_ok", run_with_ours)
