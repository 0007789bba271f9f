import numpy as np
import pytest
from scipy.linalg import expm

from tests.kernels.auto.test_auto import SPEC, free_run_error, plant
from tests.plants import lag, lag_spec, valve, valve_spec
from thetahat.kernels import Estimator
from thetahat.kernels.auto.rating import trial
from thetahat.kernels.models.batch import accumulate, exponential, products, solve_positive
from thetahat.kernels.passes import fit
from thetahat.kernels.refit.descent import _linearise
from thetahat.kernels.screening.archive import archived_rows


def rows(u, y, *_):
    return np.c_[u, y, np.full(len(y), np.nan), np.ones(len(y))]


def test_one_pass_is_the_stream():
    record, streamed = rows(*plant(0, 800)), Estimator(SPEC)
    streamed.update_rows(record)
    assert fit(SPEC, [record], 1).to_bytes() == streamed.to_bytes()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model": {"kind": "neural", "order": 2}},
        {"model": {"kind": "polynomial", "order": 2, "degree": 3}},
        {"model": {"kind": "arx", "na": 2, "nb": 2}},
        {"model": {"kind": "oe", "nf": 2, "nb": 2}},
    ],
    ids=lambda changes: changes.get("model", {}).get("kind", "auto"),
)
def test_more_passes_are_no_worse_on_new_data_and_count_each_sample_once(changes):
    records = [rows(*plant(seed, 600)) for seed in (1, 2)]
    one, many = (fit(SPEC | changes, records, passes) for passes in (1, 5))
    assert free_run_error(many) <= 1.02 * free_run_error(one)
    assert many.samples == 1200


def test_passes_keep_the_first_model_where_it_leaves_only_noise():
    record = rows(*lag(0, 150))
    assert fit(SPEC, [record], 4).to_bytes() == fit(SPEC, [record], 1).to_bytes()


def test_passes_help_a_slow_learner():
    spec = valve_spec(learner={"kind": "adam", "alpha": 1e-3})
    one, many = (fit(spec, [rows(*valve(0, 500))], passes).theta[0] for passes in (1, 20))
    assert abs(many - 70) < 0.2 * abs(one - 70)


def test_error_bars_do_not_shrink_with_passes():
    one, many = (fit(lag_spec(dt=0.1), [rows(*lag(0, 100))], passes) for passes in (1, 8))
    assert (many.std > 0.7 * one.std).all()


def test_a_refined_auto_is_better_and_goes_on_like_any_other():
    record = rows(*plant(3, 1500, noise=0.001))
    estimator = fit(SPEC, [record], 6)
    assert free_run_error(estimator) < 0.9 * free_run_error(fit(SPEC, [record], 1))
    restored, more = Estimator.from_bytes(estimator.to_bytes()), rows(*plant(4, 1000, noise=0.001))
    assert np.array_equal(estimator.update_rows(more), restored.update_rows(more))
    assert free_run_error(estimator) < 0.03


@pytest.mark.parametrize("spec", [SPEC, valve_spec()])
@pytest.mark.parametrize("length", [0, 3, 40])
def test_too_little_data_is_no_error(spec, length):
    assert fit(spec, [rows(*plant(5, 40))[:length]], 3).samples == length


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="passes must be"):
        fit(SPEC, [], 0)
    with pytest.raises(ValueError, match="needs 4 columns"):
        fit(SPEC, [np.zeros((5, 3))], 2)


def test_the_descents_gradient_matches_finite_differences():
    race = fit(SPEC, [rows(*plant(6, 1500))])._engine
    champion = race.ledger.champions[0]
    model, test = (
        race.kinds[champion.kind].unpack(champion.packed),
        trial(race.ledger, archived_rows(race.state.archive)),
    )
    direction = np.random.default_rng(0).standard_normal(model.parameters)

    def half_squares(step):
        s = model.copy()
        s.theta[:] += step * direction
        return 0.5 * np.sum(test.errors(s) ** 2)

    slope = (half_squares(1e-6) - half_squares(-1e-6)) / 2e-6
    assert _linearise(model.copy(), test)[1][0] @ direction == pytest.approx(slope, rel=0.05)


@pytest.mark.parametrize("size", [0, 1e-6, 0.1, 1, 30, 1e4])
def test_the_exponential_matches_scipy(size):
    rates = size * np.array([[0, 1, 0, 0], [-1, -0.3, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0]])
    np.testing.assert_allclose(exponential(rates), expm(rates), rtol=1e-11, atol=1e-12)


def test_batch_kernels_match_numpy():
    random = np.random.default_rng(0)
    Z, vector, A = random.standard_normal((41, 11)), random.standard_normal(11), 0.1 * random.standard_normal((11, 11))
    assert np.allclose(products(Z[:, :4], Z[:, 4:]), Z.T @ Z)
    solution, running, expected = vector.copy(), Z.copy(), [Z[0]]
    solve_positive(Z.T @ Z, solution)
    assert np.allclose(Z.T @ Z @ solution, vector)
    accumulate(A, running)
    for row in Z[1:]:
        expected.append(row + A @ expected[-1])
    assert np.allclose(running, expected)
