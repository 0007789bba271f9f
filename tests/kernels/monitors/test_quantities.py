import numpy as np
import pytest

from thetahat.kernels import Estimator


def line(quantities, output="a*u + b*w + c", learner="kalman", **keys):
    model = {"kind": "equations", "outputs": {"y": output}, "parameters": {"a": 1, "b": 1, "c": 1}}
    model |= {"constants": {"k": 3}, "terms": {"sum": "a + b", "live": "a*u"}, "quantities": quantities}
    return Estimator(
        {"inputs": ["u", "w"], "outputs": ["y"], "dt": 0.1, "model": model, "learner": {"kind": learner}, **keys}
    )


def fed(estimator, tied=False, seed=0, count=3000):
    """y = 2u + 0.5w + 1.5. With `tied`, w is u, and only a + b can be known."""
    random = np.random.default_rng(seed)
    u = random.uniform(-1, 1, (count, 2))
    u[:, 1] = u[:, 0] if tied else u[:, 0] + 0.3 * u[:, 1]
    estimator.update(u, u @ [2, 0.5] + 1.5 + 0.2 * random.standard_normal(count))
    return estimator


def test_its_std_follows_from_the_exported_covariance():
    estimator = fed(line({"q": {"value": "k*a/b + sum", "unit": "N"}, "twice": "2*q"}))
    (a, b, _), found = estimator.theta, estimator.estimate().quantities
    slope = np.array([3 / b + 1, 1 - 3 * a / b**2, 0])
    assert found["q"].value == pytest.approx(3 * a / b + a + b)
    assert found["q"].std == pytest.approx(np.sqrt(slope @ estimator.export().covariance @ slope), rel=0.05)
    assert (found["q"].unit, found["q"].status) == ("N", "trusted")
    assert (found["twice"].value, found["twice"].std) == pytest.approx((2 * found["q"].value, 2 * found["q"].std))


@pytest.mark.parametrize("learner", ["kalman", "rls"])
def test_a_combination_is_trusted_where_its_parts_cannot_be_told_apart(learner):
    misses = []
    for seed in range(20):
        estimator = line({"total": "sum", "gap": "a - b", "half": "a/2"}, learner=learner)
        found = fed(estimator, tied=True, seed=seed).estimate()
        statuses = {name: each.status for name, each in (found.parameters | found.quantities).items()}
        assert statuses == dict.fromkeys(("a", "b", "gap", "half"), "unexcited") | {"c": "trusted", "total": "trusted"}
        misses.append((found.quantities["total"].value - 2.5) / found.quantities["total"].std)
    assert 0.5 < np.sqrt(np.mean(np.square(misses))) < 1.5
    assert "a and b" in found.quantities["gap"].reason


def test_a_condition_is_no_surer_than_its_parameters():
    assert fed(line({"large": "a > 1"}), tied=True).estimate().quantities["large"].status == "unexcited"


def test_nothing_is_trusted_before_the_data_or_of_a_wrong_model():
    assert line({"total": "sum"}).estimate().quantities["total"].status == "learning"
    estimator, u = line({"total": "sum"}), np.sin(np.arange(3000)[:, None] * [0.05, 0.031])
    estimator.update(u, u @ [2, 0.5] + 3 * u[:, 0] ** 2)
    assert estimator.estimate().quantities["total"].status == "learning"


def test_a_value_that_is_not_finite_is_null_and_can_be_saved():
    estimator = Estimator.from_bytes(fed(line({"root": "sqrt(-a)", "ratio": "1/(c - c)"})).to_bytes())
    for found in estimator.estimate().quantities.values():
        assert (found.value, found.std, found.status) == (None, None, "learning")


def test_quantities_change_no_estimate():
    assert (fed(line({"inverse": "1/a + log(c)"})).theta == fed(line({})).theta).all()


def test_an_alert_reads_a_quantity_only_while_it_is_trusted():
    alerts = {"high": {"when": "total > 2"}, "low": {"when": "total < 2"}, "apart": {"when": "gap > -100"}}
    estimator = fed(line({"total": "sum", "gap": "a - b"}, alerts=alerts), tied=True)
    states = estimator.diagnostics().alert_states
    assert {name: each.state for name, each in states.items()} == {"high": "raised", "low": "clear", "apart": "unknown"}
    assert states["apart"].reason.startswith("gap is not trusted")
    assert Estimator.from_bytes(estimator.to_bytes()).diagnostics().alert_states == states


@pytest.mark.parametrize(
    ("quantities", "message"),
    [({"q": "live"}, "quantities.q: 'u' changes"), ({"a": "b"}, "defined twice"), ({"q": "q"}, "defined by itself")],
)
def test_a_mistake_in_a_quantity_is_named(quantities, message):
    with pytest.raises(ValueError, match=message):
        line(quantities)
