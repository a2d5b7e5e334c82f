"""BLAS thread limits under concurrent calls, and the default core count."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from support import simulate_regression
from threadpoolctl import ThreadpoolController, threadpool_limits

import bayeslsq as bl
from bayeslsq import threads
from bayeslsq.problem import quantile_correction, row_propriety, sigma_formula


def get_blas_thread_counts():
    return {library["num_threads"] for library in ThreadpoolController().select(user_api="blas").info()}


@pytest.fixture
def two_blas_threads():
    """Set two BLAS threads from a thread that then ends, so that no thread controls OpenBLAS."""
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


class ThreadLocalBlas(threading.local):
    """A mock of threadpoolctl's MKL controller, whose limit applies to the calling thread only."""

    internal_api, num_threads = "mkl", 4

    def set_num_threads(self, count):
        self.num_threads = count


def run_overlapping_blocks(get_counts):
    """Enter in threads 1 and 2 and exit in that order. Return the counts in thread 2's block, and after."""
    first_block, second_block = threads.limit_blas_to_one_thread(), threads.limit_blas_to_one_thread()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(first_block.__enter__).result()
        second.submit(second_block.__enter__).result()
        first.submit(first_block.__exit__, None, None, None).result()
        counts_inside = second.submit(get_counts).result()
        second.submit(second_block.__exit__, None, None, None).result()
        return counts_inside, first.submit(get_counts).result(), second.submit(get_counts).result()


@pytest.mark.usefixtures("two_blas_threads")
def test_process_wide_limit_is_restored_by_another_thread():
    assert run_overlapping_blocks(get_blas_thread_counts) == ({1}, {2}, {2})


@pytest.mark.usefixtures("two_blas_threads")
def test_blas_threads_are_restored_after_concurrent_fits():
    X, y = simulate_regression(300, 10)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: bl.lasso(X, y, alpha="cv"), range(40)))
    assert get_blas_thread_counts() == {2}


@pytest.mark.usefixtures("two_blas_threads")
def test_other_threads_can_set_limits_after_a_fit():
    bl.ridge(*simulate_regression(30, 2), alpha=1.0)

    def get_limited_counts():
        with threadpool_limits(1, "blas"):
            return get_blas_thread_counts()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_limited_counts).result() == {1}


def test_thread_local_limit_is_set_and_restored_in_each_thread(monkeypatch):
    library = ThreadLocalBlas()
    monkeypatch.setattr(threads, "_find_blas_libraries", lambda is_thread_local: [library] * is_thread_local)
    assert run_overlapping_blocks(lambda: library.num_threads) == (1, 4, 4)
    assert threads.map_in_threads(lambda _: library.num_threads, range(3)) == [1, 1, 1]
    with threads.limit_blas_to_one_thread():
        assert threads.count_available_cores() == 4


@pytest.mark.usefixtures("two_blas_threads")
def test_large_product_lifts_the_limit_temporarily():
    class RecordingArray(np.ndarray):
        def __matmul__(self, other):
            return get_blas_thread_counts()

    large, small = (np.empty((size, size)).view(RecordingArray) for size in (700, 50))
    with threads.limit_blas_to_one_thread():
        assert threads.multiply_large_matrices(large, large) == {2}
        assert threads.multiply_large_matrices(small, small) == {1}


def test_core_count_without_a_controllable_blas(monkeypatch):
    monkeypatch.setattr(threads, "_find_blas_libraries", lambda is_thread_local: [])
    monkeypatch.setattr(os, "process_cpu_count", lambda: 10)
    assert threads.count_available_cores() == 10


@pytest.mark.parametrize(("cores", "expected"), [(None, 1), (2, 2), (10**6, 4)])
def test_nutpie_receives_the_core_count(monkeypatch, cores, expected):
    sample = Mock(side_effect=InterruptedError)
    monkeypatch.setattr("nutpie.compile_pymc_model", Mock())
    monkeypatch.setattr("nutpie.sample", sample)
    with threadpool_limits(1, "blas"), pytest.raises(InterruptedError):
        bl.Model(*simulate_regression(30, 2)).sample(method="nuts", cores=cores)
    assert sample.call_args.kwargs["cores"] == expected


@pytest.mark.parametrize(
    ("options", "module", "name"),
    [
        ({"noise": "student_t"}, row_propriety, "get_row_form"),
        ({"noise": bl.Quantile(0.8)}, quantile_correction, "solve_tall_lad"),
        ({"sigma_formula": "x0"}, sigma_formula, "solve_triangular"),
    ],
)
def test_row_noise_models_are_built_on_one_blas_thread(options, module, name, two_blas_threads, monkeypatch):
    """A BLAS thread that has been woken busy-waits, and would take a core from the chains."""
    counts, function = set(), getattr(module, name)

    def record_counts(*arguments, **keywords):
        counts.update(get_blas_thread_counts())
        return function(*arguments, **keywords)

    monkeypatch.setattr(module, name, record_counts)
    bl.Model(*simulate_regression(200, 3), **options)
    assert counts == {1}
