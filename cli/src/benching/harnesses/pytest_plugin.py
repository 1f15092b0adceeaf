"""A pytest plugin that runs the benchmarks that `forkprof bench` asks for, briefly, and writes down their times."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

SCRATCH = Path(os.environ["FORKPROF_SCRATCH"])
REQUEST = json.loads((SCRATCH / "request.json").read_text())
NAMES: list[str] | None = REQUEST["names"]
SECONDS: float = REQUEST["seconds"] if NAMES else 0
# Nothing is saved or compared, nothing runs in parallel, and no coverage is traced.
OPTIONS: dict[str, object] = {
    "benchmark_storage": f"file://{SCRATCH}/storage",
    "benchmark_save": None,
    "benchmark_autosave": None,
    "benchmark_json": None,
    "benchmark_compare": [],
    "benchmark_compare_fail": None,
    "benchmark_histogram": [],
    "benchmark_cprofile": None,
    "benchmark_skip": False,
    "benchmark_disable": False,
    "numprocesses": 0,
    "dist": "no",
    "no_cov": True,
    "xmlpath": None,
}
results: list[tuple[str, float, int, int]] = []


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, None]:
    vars(config.option).update(OPTIONS)
    outcome = yield
    (SCRATCH / "results.json").write_text(json.dumps(results))
    if not outcome.excinfo and outcome.get_result() == pytest.ExitCode.NO_TESTS_COLLECTED:
        outcome.force_result(0)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """To import all of a project's tests in each round would take longer than its benchmarks do."""
    if NAMES and collection_path.is_file() and collection_path.name != "__init__.py":
        return collection_path.name not in {Path(name.split("::")[0]).name for name in NAMES} or None
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = [item for item in items if "benchmark" in getattr(item, "fixturenames", ())]
    items[:] = [item for item in items if not NAMES or item.nodeid in NAMES]
    for item in items:
        own = item.get_closest_marker("benchmark")
        limits = {"max_time": SECONDS, "min_time": 5e-6, "min_rounds": 1, "warmup": False}
        item.add_marker(pytest.mark.benchmark(**{**(own.kwargs if own else {}), **limits}), append=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: Any) -> Generator[None, Any, None]:
    start = time.monotonic_ns()
    yield
    measured = getattr(item.funcargs["benchmark"], "stats", None)
    if measured and measured.stats.data:
        results.append((item.nodeid, 1e9 * measured.stats.mean, start, time.monotonic_ns()))
