"""XGBoost and LightGBM, on the fake clock: a round takes 2 s, and its evaluation 1 s."""

import lightgbm
import numpy as np
import pytest
import xgboost
from support import sleep

ROWS = np.random.default_rng(0).normal(size=(64, 3))
TARGETS = ROWS[:, 0]


def objective(*_):
    sleep(2)
    return TARGETS, np.ones(64)


def metric(*_):
    sleep(1)
    return "error", 0.0, False


def xgboost_function():
    data = xgboost.DMatrix(ROWS, TARGETS)
    options = {"evals": [(data, "held")], "custom_metric": lambda *_: metric()[:2]}
    xgboost.train({}, data, 12, obj=objective, verbose_eval=False, **options)


def xgboost_class():
    model = xgboost.XGBRegressor(
        n_estimators=12, objective=objective, eval_metric=lambda *_: metric()[1]
    )
    model.fit(ROWS, TARGETS, eval_set=[(ROWS, TARGETS)], verbose=False)


def lightgbm_function():
    settings = {"objective": objective, "n_estimators": 12, "verbose": -1}
    held = [lightgbm.Dataset(ROWS, TARGETS)]
    lightgbm.train(settings, lightgbm.Dataset(ROWS, TARGETS), valid_sets=held, feval=metric)


def lightgbm_class():
    model = lightgbm.LGBMRegressor(n_estimators=12, objective=lambda a, b: objective(), verbose=-1)
    model.fit(ROWS, TARGETS, eval_set=[(ROWS + 1, TARGETS)], eval_metric=lambda a, b: metric())


@pytest.mark.parametrize(
    "job", [xgboost_function, xgboost_class, lightgbm_function, lightgbm_class]
)
def test_a_round_is_a_step_and_its_evaluation_is_apart(attached, job):
    report = attached(job)
    assert (report["train"]["steps"], report["progress"]["steps"]) == (12, 12)
    assert (report["time_s"]["compute"], report["time_s"]["validation"]) == (24, 12)
