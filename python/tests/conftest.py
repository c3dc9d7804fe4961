"""Gives each test a working folder, and a home whose cluster stops with it."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import Fleet, stop_local_cluster

from cluster_batch import Executor


@pytest.fixture(autouse=True)
def sandbox(monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="cluster-") as name:
        root = Path(name)
        for variable in [each for each in os.environ if each.startswith("CLUSTER_")]:
            monkeypatch.delenv(variable)
        monkeypatch.setenv("CLUSTER_HOME", str(root / "home"))
        monkeypatch.setenv("CLUSTER_AGENT_SLOTS", "2")
        (root / "work").mkdir()
        monkeypatch.chdir(root / "work")
        yield root
        stop_local_cluster(root / "home")


@pytest.fixture
def pool() -> Iterator[Executor]:
    with Executor() as executor:
        yield executor


@pytest.fixture
def fleet(sandbox: Path) -> Iterator[Fleet]:
    fleet = Fleet(sandbox)
    try:
        fleet.start()
        yield fleet
    finally:
        fleet.stop()
