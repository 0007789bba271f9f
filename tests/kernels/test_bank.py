import numpy as np
import pytest

from tests.plants import lag, lag_spec
from thetahat.kernels import Bank, Estimator
from thetahat.kernels.driver.recursion import Recursion

KINDS = ["neural", "arx", "regression", "neural"]


def filled():
    estimators, bank = [Estimator(lag_spec(model={"kind": kind})) for kind in KINDS], Bank(1, 1)
    for k, estimator in enumerate(estimators):
        bank.put(3 * k, estimator)
    rows = np.stack([np.column_stack(lag(seed, 30)) for seed in range(len(KINDS))], axis=1)
    return estimators, bank, np.concatenate((rows, np.broadcast_to([np.nan, 1.0], (*rows.shape[:2], 2))), axis=2)


def test_each_estimator_ends_as_if_it_had_been_fed_alone():
    estimators, bank, rows = filled()
    predictions = np.array([bank.update(3 * np.arange(len(KINDS)), step)[0] for step in rows])
    for k, estimator in enumerate(estimators):
        alone = Estimator(estimator.spec)
        assert alone.update_rows(rows[:, k].copy()).tolist() == predictions[:, k].tolist()
        assert alone.to_bytes() == estimator.to_bytes()


def test_one_that_fails_leaves_the_others_their_samples(monkeypatch):
    (estimators, bank, rows), rebuild = filled(), Recursion._rebuild
    monkeypatch.setattr(Recursion, "_rebuild", lambda one: 1 / 0 if one is estimators[0]._engine else rebuild(one))
    failures = [bank.update(3 * np.arange(len(KINDS)), step)[1] for step in rows]
    assert {(slot, type(error)) for failed in failures for slot, error in failed.items()} == {(0, ZeroDivisionError)}
    assert [estimator.samples for estimator in estimators] == [len(rows)] * len(KINDS)


def test_an_empty_slot_is_refused():
    _, bank, rows = filled()
    bank.remove(3)
    with pytest.raises(ValueError, match="filled"):
        bank.update(np.array([0, 3]), rows[0, :2])
