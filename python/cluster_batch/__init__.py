"""Runs Python functions and shell commands on `cluster`, as a `concurrent.futures.Executor`."""

from ._errors import ClusterError, RemoteError, TaskError
from ._executor import Executor

__all__ = ["ClusterError", "Executor", "RemoteError", "TaskError"]
