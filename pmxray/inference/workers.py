"""Run many tasks, on any `concurrent.futures` executor or on the local cores."""

import os
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from functools import lru_cache
from queue import SimpleQueue
from typing import Any, NamedTuple

import cloudpickle
from pytensor import config

from .program import available_cores, one_blas_thread

_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
# Tasks handed at once to an executor of unknown size, such as a cluster's.
_IN_FLIGHT = 1024


class Failure(NamedTuple):
    """What a task gives in place of its result if it raised, or if its worker died."""

    message: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


def run_tasks(
    function: Callable[[Any], Any],
    tasks: Iterable[Any],
    *,
    executor: Any = None,
    cores: int | None = None,
) -> Generator[tuple[Any, Any]]:
    """Yield ``(task, function(task))`` for each task as it ends, or ``(task, Failure)``.

    `tasks` is read only as workers need more. `function` may be a closure, or defined in a script
    or notebook. A worker unpickles it once, so it may keep what it compiles. Each worker uses one
    BLAS thread. A task whose worker dies is tried once more.

    Parameters
    ----------
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        It is left running. By default there is one new process for each of `cores`.
    cores : int, optional
        All of them by default; 1 runs the tasks in this process.
    """
    if cores is not None and (cores < 1 or executor is not None):
        raise ValueError(f"Give either an executor or a number of cores above 0; got {cores=}.")
    if cores == 1:
        yield from ((task, _alone(function, task)) for task in tasks)
        return
    if hasattr(executor, "get_client"):  # a dask cluster
        executor = executor.get_client()
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    # A lane runs one task at a time. A local lane has a pool of its own, so that a death breaks
    # nothing else.
    lanes: list[Executor | None] = [None] * (cores or available_cores())
    if executor is not None:
        lanes = [executor] * getattr(executor, "_max_workers", _IN_FLIGHT)
    threads = isinstance(executor, ThreadPoolExecutor)
    packed = b"" if threads else cloudpickle.dumps(function)
    running: dict[Future, tuple[int, Any, bool]] = {}
    ended: SimpleQueue[Future] = SimpleQueue()
    waiting = iter(tasks)

    def submit(lane: int, task: Any, is_retry: bool = False) -> None:
        pool = lanes[lane] = lanes[lane] or _local_worker()
        call = (_guarded, function, task) if threads else (_run, packed, cloudpickle.dumps(task))
        try:
            future = pool.submit(*call)
        except BrokenExecutor:
            # Only a local pool can be replaced: a cluster's work must not land on a login node.
            if pool is executor and not isinstance(pool, ProcessPoolExecutor):
                raise
            lanes[lane] = None
            return submit(lane, task, is_retry)
        running[future] = lane, task, is_retry
        future.add_done_callback(ended.put)

    def fill(free: Iterable[int]) -> None:
        for lane, task in zip(free, waiting, strict=False):
            submit(lane, task)

    limit = one_blas_thread() if threads else None
    try:
        fill(range(len(lanes)))
        while running:
            future = ended.get()
            lane, task, is_retry = running.pop(future)
            error = future.exception()
            if isinstance(error, BrokenExecutor) and not is_retry:
                submit(lane, task, is_retry=True)
                continue
            if isinstance(error, BrokenExecutor):
                result = Failure("Its worker died twice: it crashed, or ran out of memory.")
            else:
                result = Failure.of(error) if error else future.result()
            fill([lane])
            yield task, result
    finally:
        for pool in lanes:
            if pool is not None and pool is not executor:
                pool.shutdown(kill_workers=True)  # type: ignore[call-arg]
        for future in running:
            future.cancel()
        if limit is not None:
            limit.restore_original_limits()


def _local_worker() -> Executor:
    # Unlike multiprocessing, loky neither forks threads nor runs the user's script again.
    from joblib.externals import loky

    return loky.ProcessPoolExecutor(
        1, env=_ONE_THREAD, initializer=_end_with, initargs=(os.getpid(),)
    )


def _end_with(parent: int) -> None:
    """Leave no worker behind a run that was killed."""

    def watch() -> None:
        while os.name == "nt" or os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


_unpacked = lru_cache(maxsize=1)(cloudpickle.loads)


def _run(function: bytes, task: bytes) -> Any:
    return _alone(_unpacked(function), cloudpickle.loads(task))


def _alone(function: Callable[[Any], Any], task: Any) -> Any:
    """A task that has its process to itself, and so may change its settings."""
    # By default PyTensor notes the stack in every variable, which is a tenth of a small fit.
    with one_blas_thread(), config.change_flags(traceback__limit=0):
        return _guarded(function, task)


def _guarded(function: Callable[[Any], Any], task: Any) -> Any:
    try:
        return function(task)
    except Exception as error:
        return Failure.of(error)
