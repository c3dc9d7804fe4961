"""Times calls that do nothing on 2 slots, and prints one figure: `calls.py FIGURE CONTENDER`."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

CALLS = 20_000
RAY_CALLS = 5_000


def nothing(number: int) -> int:
    return number


def executor(name: str) -> Executor:
    if name == "pool":
        return ProcessPoolExecutor(2)
    import cluster_batch

    return cluster_batch.Executor()


def per_second(count: int, calls: Callable[[range], list[int]]) -> float:
    calls(range(200))
    began = time.perf_counter()
    results = calls(range(count))
    seconds = time.perf_counter() - began
    assert results == list(range(count))
    return count / seconds


def rate(name: str) -> float:
    if name == "ray":
        return rate_of_ray()
    with executor(name) as pool:
        return per_second(CALLS, lambda numbers: list(pool.map(nothing, numbers)))


def rate_of_ray() -> float:
    """Ray asks clouds' metadata addresses where it is, so it gets no network but loopback."""
    links = [line.split(":")[0].strip() for line in Path("/proc/net/dev").read_text().splitlines()]
    assert links[2:] == ["lo"], "Ray may run only in a network namespace of its own"
    os.environ.update(
        HOME=os.getcwd(), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
    )
    Path("ray_bootstrap_config.yaml").write_text("{}")
    import ray

    ray.init(num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20)
    remote = ray.remote(nothing).remote
    return per_second(RAY_CALLS, lambda numbers: ray.get([remote(each) for each in numbers]))


def latency(name: str) -> float:
    """The median, in milliseconds."""
    times = []
    with executor(name) as pool:
        for number in range(500):
            began = time.perf_counter()
            assert pool.submit(nothing, number).result() == number
            times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def growth(count: str) -> float:
    """By how many MiB this process's peak memory grows after the first tenth of the calls."""
    import cluster_batch

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    early = 0.0
    with cluster_batch.Executor() as pool:
        results = pool.map(nothing, range(int(count)), buffersize=10_000)
        for number, result in zip(range(int(count)), results, strict=True):
            assert result == number
            early = peak() if number == int(count) // 10 else early
    return peak() - early


if __name__ == "__main__":
    print({"rate": rate, "latency": latency, "growth": growth}[sys.argv[1]](sys.argv[2]))
