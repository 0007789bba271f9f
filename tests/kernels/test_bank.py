import numpy as np
import pytest

from tests.plants import lag, lag_spec
from thetahat.kernels import Bank, Estimator, update_until_work

KINDS = ["neural", "arx", "regression", "neural"]


def filled():
    estimators, bank = [Estimator(lag_spec(model={"kind": kind})) for kind in KINDS], Bank(1, 1)
    for k, estimator in enumerate(estimators):
        bank.put(3 * k, estimator)
    rows = np.stack([np.column_stack(lag(seed, 30)) for seed in range(len(KINDS))], axis=1)
    return estimators, bank, np.concatenate((rows, np.broadcast_to([np.nan, 1.0], (*rows.shape[:2], 2))), axis=2)


def update(bank, estimators, step):
    yhat, unfinished = bank.update(3 * np.arange(len(KINDS)), step)
    for slot, work in unfinished.items():
        work()
        bank.put(slot, estimators[slot // 3])
    return yhat


def test_each_estimator_ends_as_if_it_had_been_fed_alone():
    estimators, bank, rows = filled()
    predictions = np.array([update(bank, estimators, step) for step in rows])
    for k, estimator in enumerate(estimators):
        alone = Estimator(estimator.spec)
        assert alone.update_rows(rows[:, k].copy()).tolist() == predictions[:, k].tolist()
        assert alone.to_bytes() == estimator.to_bytes()


def test_longer_work_is_left_to_the_caller_and_gives_the_same_bits():
    (estimator, *_), _, rows = filled()
    rows, alone, predictions, stops = rows[:, 0].copy(), Estimator(estimator.spec), [], 0
    while len(predictions) < len(rows):
        yhat, work = update_until_work(estimator, rows[len(predictions) :])
        predictions += yhat.tolist()
        if work is not None:
            work()
            stops += 1
    assert stops > 1
    assert (predictions, estimator.to_bytes()) == (alone.update_rows(rows).tolist(), alone.to_bytes())


def test_an_empty_slot_is_refused():
    _, bank, rows = filled()
    bank.remove(3)
    with pytest.raises(ValueError, match="filled"):
        bank.update(np.array([0, 3]), rows[0, :2])
