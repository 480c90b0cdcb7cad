"""`ShapAdapter("tree")` beside shap's TreeExplainer called by hand: each one's error against brute force, and time.

python benchmarks/tree_shap.py
"""

import time
import warnings
from functools import partial
from math import comb

import numpy as np
import pandas as pd
import shap
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from xgboost import XGBRegressor

import xstab
from xstab.features import FeatureSpace
from xstab.game import Game

N_CHECKED = 10
N_TIMED = 200
MODELS = {
    "forest": partial(RandomForestRegressor, 30, min_samples_leaf=5, random_state=0),
    "histogram boosting": partial(HistGradientBoostingRegressor, max_iter=50, categorical_features="from_dtype"),
    "LightGBM": partial(LGBMRegressor, n_estimators=50, verbose=-1, n_jobs=1),
    "XGBoost": partial(XGBRegressor, n_estimators=50, max_depth=4, enable_categorical=True, n_jobs=1),
    "CatBoost": partial(
        CatBoostRegressor, 50, depth=4, max_ctr_complexity=1, verbose=0, thread_count=1, allow_writing_files=False
    ),
}


def tables(n=1000):
    """One target, from three tables that differ in one column."""
    rng = np.random.default_rng(0)
    plain = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd")).assign(e=rng.integers(0, 8, n).astype(float))
    target = plain["a"] * (plain["e"] % 3) + np.sin(2 * plain["b"]) + plain["c"] * plain["d"] + np.cos(2 * plain["e"])
    return target, {
        "numbers": plain,
        "decimals": plain.round(1),
        "categories": plain.assign(e=pd.Categorical(plain["e"].map("town {:.0f}".format))),
    }


def brute_force(model, row, background):
    d = row.shape[1]
    masks = range(2**d)
    mixes = [
        background.assign(**{name: row[name].array.take([0] * len(background)) for name in kept})
        for kept in ([name for j, name in enumerate(row) if mask >> j & 1] for mask in masks)
    ]
    value = model.predict(pd.concat(mixes)).reshape(2**d, -1).mean(axis=1, dtype=float)
    gains = [
        [(value[m | 1 << j] - value[m]) / comb(d - 1, m.bit_count()) for m in masks if not m >> j & 1] for j in range(d)
    ]
    return np.mean(gains, axis=1) * 2 ** (d - 1) / d


def by_shap(model, rows, background):
    masker = shap.maskers.Independent(background, max_samples=len(background))  # By default it keeps 100 rows.
    return shap.TreeExplainer(model, masker).shap_values(rows, check_additivity=False)


def by_xstab(model, rows, background):
    predictor = xstab.as_predictor(model)
    space = FeatureSpace(background)
    games = [Game(predictor, space.of(row), 0) for row in space.inputs(rows)]
    return np.array([one.values for one in xstab.ShapAdapter("tree").explain_many(games, [None] * len(games))])


def largest_error(method, model, rows, background, truth):
    """Over the rows, relative to each one's true values."""
    try:
        values = method(model, rows, background)
    except Exception as error:
        return f"raises {type(error).__name__}"
    return f"{np.max(np.linalg.norm(values - truth, axis=1) / np.linalg.norm(truth, axis=1)):.0e}"


def seconds(method, *arguments):
    start = time.process_time()
    method(*arguments)
    return time.process_time() - start


def main():
    target, by_kind = tables()
    results = []
    for kind, table in by_kind.items():
        for name, make in MODELS.items():
            if kind == "categories" and name == "forest":
                continue
            model = make(cat_features=["e"]) if (kind, name) == ("categories", "CatBoost") else make()
            model.fit(table, target)
            rows = table[:N_CHECKED]
            background = table[-100:]
            truth = np.array([brute_force(model, rows[i : i + 1], background) for i in range(N_CHECKED)])
            result = {"columns": kind, "model": name}
            result["error of shap"] = largest_error(by_shap, model, rows, background, truth)
            result["error of xstab"] = largest_error(by_xstab, model, rows, background, truth)
            for size in (100, 1000) if kind == "numbers" else ():
                by_xstab(model, rows, table[-size:])  # Compiling is not timed.
                times = [seconds(method, model, table[:N_TIMED], table[-size:]) for method in (by_shap, by_xstab)]
                result[f"shap / xstab, {size} rows"] = f"{times[0] / times[1]:.1f}"
            results.append(result)
    print(pd.DataFrame(results).fillna("").to_string(index=False))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
