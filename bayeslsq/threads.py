"""Thread pools and BLAS thread limits. Results do not depend on the number of cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from bayeslsq.types import Array

# NumPy and SciPy each have a pool of BLAS threads, which busy-wait. On smaller matrices their overhead
# exceeds the speedup, by a factor of 100 on a loaded machine.
_MIN_THREADED_BLAS_SIZE = 700


@cache
def _find_blas_libraries(is_thread_local: bool) -> list[Any]:
    """Return the controllers of the BLAS libraries whose thread count is per thread, or else process-wide."""
    return [
        library
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if (library.internal_api == "mkl" or library.info().get("threading_layer") == "openmp")
        == is_thread_local
    ]


class _BlasLimit:
    """A reference-counted limit of one BLAS thread. The last exit restores the original thread counts."""

    def __init__(self, is_thread_local: bool) -> None:
        self.is_thread_local = is_thread_local
        self.lock, self.reference_count = threading.RLock(), 0
        self._original_counts: list[int] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.reference_count:
                self._original_counts = self.get_original_counts()
                self.set_limit(is_serial=True)
            self.reference_count += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.reference_count -= 1
            if not self.reference_count:
                self.set_limit(is_serial=False)

    def get_original_counts(self) -> list[int]:
        """Return each library's thread count without this limit."""
        with self.lock:
            if self.reference_count:
                return self._original_counts
            return [library.num_threads for library in _find_blas_libraries(self.is_thread_local)]

    def set_limit(self, is_serial: bool) -> None:
        """Set each library to one thread, or to its original thread count."""
        libraries = _find_blas_libraries(self.is_thread_local)
        for library, count in zip(libraries, self._original_counts, strict=True):
            library.set_num_threads(1 if is_serial else count)
            if library.internal_api == "openblas":
                # Until this call, threadpoolctl ignores set_num_threads from every other thread.
                library.clear_controlling_thread()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.is_worker, self.limit = False, _BlasLimit(is_thread_local=True)


_process_limit, _thread_state = _BlasLimit(is_thread_local=False), _ThreadState()


def count_available_cores() -> int:
    """Return the BLAS thread count, which reflects OMP_NUM_THREADS and threadpoolctl; 1 in a worker thread.

    threadpoolctl does not list Apple's Accelerate, for which the result is the process's CPU count.
    """
    if _thread_state.is_worker:
        return 1
    counts = _process_limit.get_original_counts() + _thread_state.limit.get_original_counts()
    return max(counts) if counts else os.process_cpu_count() or 1


@contextmanager
def _apply_both_limits() -> Iterator[None]:
    with _process_limit, _thread_state.limit:
        yield


def limit_blas_to_one_thread() -> AbstractContextManager[None]:
    """Return a context that limits BLAS to one thread. It may be nested or entered concurrently."""
    return _apply_both_limits() if _find_blas_libraries(True) else _process_limit


def select_blas_threads(size: int) -> AbstractContextManager[None]:
    """Return a context that limits BLAS to one thread unless `size` x `size` matrices benefit from more."""
    return limit_blas_to_one_thread() if size < _MIN_THREADED_BLAS_SIZE else nullcontext()


def multiply_large_matrices(A: Array, B: Array) -> Array:
    """Compute A @ B, with threaded BLAS if it is large and only the caller's block limits the threads."""
    if A.size * B.shape[1] > _MIN_THREADED_BLAS_SIZE**3 / 2 and not _thread_state.is_worker:
        with _process_limit.lock:
            if _process_limit.reference_count == 1:
                limits = [limit for limit in (_process_limit, _thread_state.limit) if limit.reference_count]
                try:
                    for limit in limits:
                        limit.set_limit(is_serial=False)
                    return A @ B
                finally:
                    for limit in limits:
                        limit.set_limit(is_serial=True)
    return A @ B


def _mark_worker_thread() -> None:
    _thread_state.is_worker = True
    _thread_state.limit.__enter__()  # a thread-local limit ends with its thread


def create_worker_pool(count: int) -> ThreadPoolExecutor:
    """Create a pool of `count` threads, in which `count_available_cores` returns 1."""
    return ThreadPoolExecutor(count, initializer=_mark_worker_thread)


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T], cores: int | None = None) -> list[R]:
    """Compute `[function(item) for item in items]` on up to `cores` threads. `function` releases the GIL."""
    if len(items) <= 1 or (count := min(len(items), cores or count_available_cores())) <= 1:
        return [function(item) for item in items]
    with limit_blas_to_one_thread(), create_worker_pool(count) as pool:
        return list(pool.map(function, items))
