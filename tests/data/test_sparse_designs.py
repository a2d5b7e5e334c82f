"""Sparse designs give the results of their dense rows, and never build those rows."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayeslsq as bl
from bayeslsq import limits
from bayeslsq.data.formula import design_columns
from bayeslsq.data.load import load_dataset
from bayeslsq.errors import BayeslsqError, ImproperPosteriorError, LimitError
from bayeslsq.solvers import sparse_factor
from bayeslsq.solvers.sparse_matrix import SparseMatrix, wrap_sparse


def simulate_frame(row_count=700, level_count=120, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.resize(np.arange(level_count), row_count))
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "t": 1e7 + rng.normal(size=row_count),
            "g": [f"g{code:04}" for code in codes],
            "h": rng.choice(list("abc"), row_count),
            "w": rng.uniform(0.5, 2, row_count),
        }
    )
    return frame.assign(y=frame.x + rng.normal(size=level_count)[codes] + rng.standard_t(3, row_count))


def encode_indicators(codes):
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def simulate_sparse(row_count=400, column_count=40, density=0.06):
    rng = np.random.default_rng(1)
    X = sparse.random_array((row_count, column_count), density=density, rng=rng, format="csr")
    return X, X @ rng.normal(size=column_count) + rng.normal(size=row_count)


@pytest.fixture
def run_both_ways(monkeypatch):
    def run_function(function):
        actual = function()
        with monkeypatch.context() as patch:
            patch.setattr(design_columns, "_MIN_SPARSE_COLUMNS", np.inf)
            return actual, function()

    return run_function


@pytest.mark.parametrize(
    "operation",
    [
        lambda X: X[3:9],
        lambda X: X[-1],
        lambda X: X[:, 2],
        lambda X: X[[4, 1]],
        lambda X: X[:, np.arange(40) % 3 == 0],
        lambda X: X.T @ X,
        lambda X: np.ones(400) @ X,
        lambda X: 2 - X * np.arange(40),
        lambda X: X.mean(axis=0),
        lambda X: np.column_stack([np.ones(len(X)), X]),
        lambda X: np.einsum("ij,ij->j", X, X),
        lambda X: pickle.loads(pickle.dumps(X)) == 0,
    ],
)
def test_sparse_matrix_acts_as_an_array(operation):
    X = simulate_sparse()[0]
    np.testing.assert_allclose(operation(wrap_sparse(X)), operation(X.toarray()), atol=1e-13, strict=True)


def test_sparse_matrix_refuses_writes_and_oversized_copies():
    X = wrap_sparse(sparse.eye_array(100_000))
    with pytest.raises(TypeError):
        X -= 1
    with pytest.raises(LimitError, match=r"80.0 GB.*\(1 \| g\)"):
        np.asarray(X)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_format_fits_and_predicts(layout, kind):
    X, y = simulate_sparse()
    converted = getattr(sparse, f"{layout}_{kind}")(X)
    A = np.column_stack([np.ones(len(y)), X.toarray()])
    expected, fit = np.linalg.lstsq(A, y)[0], bl.ols(converted, y)
    np.testing.assert_allclose(fit.values, expected, atol=1e-12)
    np.testing.assert_allclose(fit.predict(converted), A @ expected, atol=1e-12)


def test_duplicate_entries_are_summed_and_the_input_is_unchanged():
    X = sparse.csr_array((np.array([1, 2, 5, 7]), [0, 0, 0, 0], [0, 2, 3, 3, 4]), shape=(4, 1))
    np.testing.assert_allclose(bl.ols(X, [7, 11, 1, 15]).values, [1, 2])
    assert X.nnz == 4


@pytest.mark.filterwarnings("ignore:Dropped 1 row")
def test_missing_and_invalid_entries():
    X, y = simulate_sparse()
    X.data[0] = np.nan
    row = X.tocoo().row[0]
    with pytest.raises(BayeslsqError, match="missing"):
        bl.ols(X, y)
    fit = bl.ols(X, y, missing="drop")
    np.testing.assert_allclose(fit.values, bl.ols(X.toarray(), y, missing="drop").values, atol=1e-12)
    assert np.flatnonzero(fit.predict(X).isna()).tolist() == [row]
    with pytest.raises(BayeslsqError, match="real numbers"):
        bl.ols(X * 1j, y)
    with pytest.raises(BayeslsqError, match="40 column"):
        fit.predict(X[:, :5])


@pytest.mark.parametrize("uses_cholesky", [False, True])
def test_nearly_dependent_columns_keep_the_digits_of_qr(uses_cholesky, monkeypatch):
    rng = np.random.default_rng(2)
    X = sparse.random_array((3000, 90), density=0.01, rng=rng, format="lil")
    X[:, 1] = X[:, [0]].tocsr() + 3e-3 * X[:, [1]].tocsr()
    X[:, 3] = X[:, [2]].tocsr() + 1e-8 * X[:, [3]].tocsr()
    y = rng.normal(size=3000)
    monkeypatch.setattr(sparse_factor, "_SPARSE_COST", 1)
    if not uses_cholesky:
        monkeypatch.setattr(
            sparse_factor, "_select_independent_columns", sparse_factor.select_disjoint_columns
        )
    actual = load_dataset(X, y, {}).reduction.factor
    expected = np.linalg.qr(np.column_stack([np.ones(3000), X.toarray(), y]), mode="r")
    errors = np.abs(actual.diagonal() / expected.diagonal()) - 1
    assert np.abs(errors[:4]).max() < 2e-13
    assert np.abs(errors).max() < 1e-7


@pytest.mark.parametrize("level_counts", [(600,), (150, 140, 130)])
def test_full_indicators_are_found_dependent(level_counts):
    rng = np.random.default_rng(3)
    codes = [rng.permutation(np.arange(30_000) % count) for count in level_counts]
    X = sparse.hstack([encode_indicators(values) for values in codes])
    with pytest.raises(ImproperPosteriorError, match=rf"Remove {len(level_counts)} column"):
        bl.ols(X, rng.normal(size=30_000), weights=rng.uniform(0.5, 2, 30_000))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + t + g + h", {}),
        ("y ~ 0 + g + x", {"weights": "w"}),
        ("y ~ x * g + h:x", {}),
        ("y ~ x + g", {"cov": bl.AR1(0.4)}),
        ("y ~ x + g | h", {}),
    ],
)
def test_large_factor_matches_dense_rows(formula, options, run_both_ways):
    frame = simulate_frame()
    new_rows = frame.head(80).assign(x=lambda rows: rows.x.mask(rows.index == 3))

    def compute_results():
        model = bl.Model(formula, frame, **options)
        idata, checks = model.sample(50, random_seed=0), bl.check_assumptions(model)
        fit = bl.ols(formula, frame, **options)
        return [
            isinstance(model.problem.data.source.X, SparseMatrix),
            checks.table[["status", "finding"]],
            fit.values,
            fit.se,
            model.predict(idata, new_rows, weights=1.0),
            model.loo(idata).elpd_i,
            checks.table["p_value"].astype(float),
            bl.ridge(formula, frame, alpha="cv", **options).cv_scores,
        ]

    actual, expected = run_both_ways(compute_results)
    assert (actual[0], expected[0]) == (True, False)
    pd.testing.assert_frame_equal(actual[1], expected[1])
    for actual_values, expected_values in zip(actual[2:], expected[2:], strict=True):
        np.testing.assert_allclose(actual_values, expected_values, rtol=1e-6, atol=1e-7)


def test_chunked_large_factor_matches_memory(monkeypatch):
    frame = simulate_frame(1500)
    expected = bl.lasso("y ~ x + g", frame, alpha="cv", weights="w")
    monkeypatch.setattr(limits, "MAX_HELD_CELLS", 0)
    monkeypatch.setattr(limits, "CHUNK_CELLS", 3000)
    monkeypatch.setattr(design_columns.Layout, "stored_width", 9)
    assert not hasattr(load_dataset("y ~ x + g", frame, {}).source, "X")
    np.testing.assert_allclose(
        bl.lasso("y ~ x + g", frame, alpha="cv", weights="w").values, expected.values, atol=1e-9
    )


@pytest.mark.parametrize("shape", [(400, 40), (30, 60)])
def test_draws_give_the_predictions_and_scores_of_dense_rows(shape):
    X, y = simulate_sparse(*shape, density=0.2)
    models = [bl.Model(matrix, y, prior=bl.Normal()) for matrix in (X, X.toarray())]
    idata, new_rows = models[1].sample(100, random_seed=0), sparse.vstack([X] * 3)
    for rows in (new_rows, new_rows[:2]):
        expected = models[1].predict(idata, rows.toarray())
        np.testing.assert_allclose(models[0].predict(idata, rows), expected, atol=1e-5)
    np.testing.assert_allclose(models[0].loo(idata).elpd_i, models[1].loo(idata).elpd_i, atol=1e-5)


def test_regressor_follows_one_hot_encoder():
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    from bayeslsq.sklearn import BayesianRegressor

    frame = simulate_frame()
    X, y = frame[["g", "h"]], frame.y
    expected = make_pipeline(OneHotEncoder(sparse_output=False), Ridge(2.0)).fit(X, y).predict(X)
    pipeline = make_pipeline(OneHotEncoder(), BayesianRegressor(bl.Normal(alpha=2.0))).fit(X, y)
    np.testing.assert_allclose(pipeline.predict(X), expected, atol=1e-10)
    mean, sd = make_pipeline(OneHotEncoder(), BayesianRegressor()).fit(X, y).predict(X, return_std=True)
    assert 0.7 < np.std((y - mean) / sd) < 1.1


def test_memory_does_not_grow_with_rows_times_levels():
    frame = simulate_frame(40_000, 400)
    bl.ols("y ~ x + g", frame.head(3000))  # imports and compiles
    tracemalloc.start()
    try:
        model = bl.Model("y ~ x + g", frame)
        idata = model.sample(25, random_seed=0)
        results = model.predict(idata, frame), model.loo(idata).elpd_i, bl.check_assumptions(model).table
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(results[0]) == len(results[1]) == 40_000
    assert peak < 40_000 * 400 * 8 / 3


def predict_after_loading(frame, path):
    model = bl.Model("y ~ x + g", frame)
    bl.save_model(model, model.sample(30, random_seed=0), path)
    loaded, idata = bl.load_model(path)
    return loaded.predict(idata, frame)


def compute_pointwise_groups(frame, path):
    model = bl.Model("y ~ x + g", frame, weights="w")
    tree = model.add_groups(model.sample(5, random_seed=0))
    fitted = np.einsum(
        "cdj,ij->cdi", tree["posterior"]["beta"].values, np.asarray(model.problem.data.source.X)
    )
    return fitted + tree["posterior"]["intercept"].values[..., None] - tree["posterior"]["mu"].values


FEATURES = {
    "HC3": lambda frame, path: bl.ols("y ~ x + g", frame, cov_type="HC3").se,
    "cluster": lambda frame, path: bl.ols("y ~ x + g", frame, cluster="k").se,
    "REML": lambda frame, path: bl.ols("y ~ x + g + (1 | k)", frame).se,
    "REML prediction": lambda frame, path: bl.ols("y ~ x + g + (1 | k)", frame).predict_interval(frame),
    "LAD": lambda frame, path: bl.lad("y ~ x + g", frame).sigma,
    "rho": lambda frame, path: bl.ols("y ~ x + g", frame, cov=bl.AR1()).predict_interval(frame.head()),
    "residuals": lambda frame, path: bl.ols("y ~ x + g", frame).residuals,
    "interval": lambda frame, path: bl.ols("y ~ x + g", frame).predict_interval(frame),
    "means": lambda frame, path: (
        bl.ols("y ~ x * h + g", frame).compute_marginal_means("h").select_dtypes(float)
    ),
    "effects": lambda frame, path: (
        bl.ols("y ~ x * h + g", frame).compute_marginal_effects("x").select_dtypes(float)
    ),
    "Bayes factor": lambda frame, path: bl.compute_log_bayes_factor(
        *(bl.Model(formula, frame, prior=bl.GPrior()) for formula in ("y ~ x + g", "y ~ x"))
    ),
    "subset": lambda frame, path: bl.Model("y ~ x + g", frame, prior=bl.SpikeSlab()).mode().values,
    "saved": predict_after_loading,
    "groups": compute_pointwise_groups,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeslsq.errors.BayeslsqWarning")
@pytest.mark.parametrize("name", FEATURES)
def test_features_match_dense_rows(name, run_both_ways, tmp_path):
    frame = simulate_frame().assign(k=np.arange(700) // 14)
    actual, expected = run_both_ways(lambda: FEATURES[name](frame, tmp_path / "model.nc"))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_factor_of_indicators_between_other_columns_is_triangular_and_has_their_gram_matrix(seed):
    rng, row_count = np.random.default_rng(seed), 600
    left, right = (rng.normal(size=(row_count, count)) for count in rng.choice([0, 1, 3, 40], 2))
    codes = 2 * rng.integers(70, size=row_count)  # the odd levels are unobserved
    entries = sparse.hstack([sparse.csr_array(left), encode_indicators(codes), right], format="csr")
    dense = np.column_stack([np.ones(row_count), rng.normal(size=row_count)])
    column_indices = np.r_[1 : entries.shape[1] + 1, 0, entries.shape[1] + 1]
    factor = sparse_factor.factorize_sparse(entries, dense, column_indices)
    rows = np.column_stack([dense[:, 0], entries.toarray(), dense[:, 1]])
    assert not np.tril(factor, -1).any()
    np.testing.assert_allclose(factor.T @ factor, rows.T @ rows, atol=1e-11)
