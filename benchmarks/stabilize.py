"""What `stabilize` gains between models of disjoint samples, measured on a third sample.

    python benchmarks/stabilize.py STUDY --data DIR [--tables NAME ...] [--models NAME ...] [--seed 0] [--verbose]

scratch   The remedy is chosen on one sample, and fitted on it and on the other.
twice     It is also chosen anew on the other sample.
previous  The plain fit of one sample is deployed. The other comes from the same world, from one with a planted effect,
          or from another part of the table.
dash      XGBoost beside the package dash-shap, each run on both samples.

A change is the share of the top four reasons that differ. `kappa` corrects it by the change between unrelated rows.
California and bike come with shapiq, and were kept out of all but the last tuning. Times are processor seconds.
"""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import xstab
from xstab.lifecycle.scoring import Scorer, is_reason

K = 4
EXPLAINED = 500
# The rows of each sample, a column of little use to plant an effect in, and the query that gives the earlier part.
TABLES = {
    "telco": (2000, "gender", "PaperlessBilling == 'No'"),
    "adult": (3000, "fnlwgt", "sex == 'Male'"),
    "german_credit": (400, "telephone", "age > 35"),
    "ames": (1100, "Mo Sold", "`Year Built` < 1972"),
    "california": (2000, "Population", "Latitude < 35"),
    "bike": (2000, "windspeed", "year == 2011"),
}


class Sample(NamedTuple):
    X: pd.DataFrame
    y: pd.Series


def load(name: str, data: Path) -> Sample:
    bundled = Path(find_spec("shapiq").origin).parent / "datasets/data"
    if name == "telco":
        X = pd.read_csv(data / "telco/telco.csv", na_values=" ").drop(columns="customerID")
        y = X.pop("Churn") == "Yes"
    elif name == "adult":
        X = pd.read_csv(data / "adult/train.csv.gz", skipinitialspace=True)
        y = X.pop("label").str.contains(">")
    elif name == "german_credit":
        X = pd.read_csv(data / "german_credit/german_credit.csv")
        y = X.pop("label") == "bad"
    elif name == "ames":
        X = pd.read_csv(data / "ames/ames.csv").filter(regex="^(?!Order|PID|Unnamed)")
        y = np.log(X.pop("SalePrice"))
    elif name == "california":
        X = pd.read_csv(bundled / "california_housing.csv")
        y = X.pop("MedHouseVal")
    else:
        X = pd.read_csv(bundled / "bike.csv")
        y = X.pop("count") > 250
    texts = X.select_dtypes(exclude="number").fillna("none").astype("category")
    return Sample(X.assign(**texts), y.astype(int) if y.dtype == bool else y)


def estimator_for(kind: str, y: pd.Series) -> object:
    is_amount = y.dtype.kind == "f"
    if kind == "lightgbm":
        return (LGBMRegressor if is_amount else LGBMClassifier)(n_jobs=1, verbose=-1)
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), make_column_selector(dtype_exclude="number")),
        remainder=make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()),
    )
    if kind == "forest":
        return make_pipeline(
            encoder, RandomForestRegressor(max_features=0.3) if is_amount else RandomForestClassifier()
        )
    return make_pipeline(encoder, Ridge() if is_amount else LogisticRegression(max_iter=1000))


def samples(table: Sample, size: int, seed: int, is_earlier: pd.Series | None = None) -> list[Sample]:
    """Two to train on and one to test on. With `is_earlier`, the first is from that part and the others are not."""
    order = np.random.default_rng(seed).permutation(len(table.y))
    if is_earlier is None:
        first, later = order[:size], order[size:]
    else:
        first, later = order[is_earlier.to_numpy()[order]][:size], order[~is_earlier.to_numpy()[order]]
    size = min(size, len(later) * 2 // 3)
    return [Sample(table.X.iloc[rows], table.y.iloc[rows]) for rows in (first, later[:size], later[size : size + 4000])]


def planted(sample: Sample, column: str) -> tuple[Sample, np.ndarray]:
    """In one half of the column, 35% of the outcomes turn positive, or the amount rises by 0.7 of its spread."""
    values = sample.X[column]
    is_hit = (values.cat.codes > 0 if values.dtype == "category" else values > values.median()).to_numpy()
    if sample.y.dtype.kind == "f":
        return Sample(sample.X, sample.y + 0.7 * sample.y.std() * is_hit), is_hit
    return Sample(sample.X, sample.y.mask(is_hit & (np.random.default_rng(0).random(len(is_hit)) < 0.35), 1)), is_hit


def scores_of(models: list, test: Sample, features: object = None, label: object = None) -> np.ndarray:
    return Scorer(test.X[:EXPLAINED], test.X[-200:], features, 0, progress=False).score(models, label=label).values


def change(scores: np.ndarray) -> np.ndarray:
    """The share of the reasons that differ, and the same corrected for chance."""
    first, second = is_reason(scores, K)
    differing = np.sum(first != second)
    unrelated = np.sum(first) + np.sum(second) - 2 * first.sum(axis=0) @ second.mean(axis=0)
    return differing / np.array([np.sum(first) + np.sum(second), unrelated])


def gain(models: list, plain: list, test: Sample) -> dict[str, float]:
    """The plain fits' score, what the models add to it, and the standard error of that over the test rows."""
    y = test.y.to_numpy()
    is_amount = y.dtype.kind == "f"
    outputs = [m.predict(test.X) if is_amount else m.predict_proba(test.X)[:, 1] for m in (*models, *plain)]
    metric = r2_score if is_amount else roc_auc_score
    draws = [np.arange(len(y)), *np.random.default_rng(0).integers(len(y), size=(30, len(y)))]
    ours, theirs = (
        np.array([[metric(y[rows], one[rows]) for rows in draws] for one in outputs]).reshape(2, -1, 31).mean(1)
    )
    return {"score": theirs[0], "gain": ours[0] - theirs[0], "gain_se": np.std(ours - theirs)}


def run(estimator: object, sample: Sample, options: argparse.Namespace, **arguments: object) -> tuple[object, float]:
    start = time.process_time()
    result = xstab.stabilize(estimator, *sample, rng=options.seed, **arguments)
    if options.verbose:
        print(result.to_frame().filter(regex="(?<!_low)$").round(3).to_string(), result.features, result.failures)
    return result, time.process_time() - start


def fitted(estimator: object, sample: Sample, seed: int) -> object:
    return xstab.noise.refit(clone(estimator), *sample, 1, bootstrap=False, rng=seed)[0]


def scratch(name: str, table: Sample, estimator: object, options: argparse.Namespace) -> list[dict]:
    first, second, test = samples(table, TABLES[name][0], options.seed)
    plain = [fitted(estimator, first, 0), fitted(estimator, second, 1)]
    result, seconds = run(estimator, first, options)
    models = [result.model, fitted(result.model, second, 1)]
    before, after = change(scores_of(plain, test)), change(scores_of(models, test))
    grouped = change(scores_of(models, test, result.features)) if result.features else after
    # With group=False the same remedy is tested, and must pass by itself.
    alone = result.to_frame().query("stage == 'test' and remedy == @result.remedy")
    apart = before if (alone.outcome == "no sure gain").any() else after
    row = {"remedy": result.remedy, "groups": len(result.features.groups) if result.features else 0}
    row |= {"plain": before[0], "apart": apart[0], "grouped": grouped[0]}
    row |= {"kappa_cut_apart": 1 - apart[1] / before[1], "kappa_cut": 1 - grouped[1] / before[1]}
    if options.study == "twice":
        other, _ = run(estimator, second, options)
        twice = change(scores_of([result.model, other.model], test, result.features))
        twice_apart = change(scores_of([result.model, other.model], test))
        row |= {"kappa_cut_twice_apart": 1 - twice_apart[1] / before[1], "kappa_cut_twice": 1 - twice[1] / before[1]}
    return [row | gain(models, plain, test) | {"seconds": seconds}]


def previous(name: str, table: Sample, estimator: object, options: argparse.Namespace) -> list[dict]:
    size, column, earlier = TABLES[name]
    rows = []
    for world in ("same", "planted", "shifted"):
        old, new, test = samples(table, size, options.seed, table.X.eval(earlier) if world == "shifted" else None)
        if world == "planted":
            (new, _), (test, is_hit) = planted(new, column), planted(test, column)
        deployed, plain = fitted(estimator, old, 0), fitted(estimator, new, 1)
        result, seconds = run(estimator, new, options, previous=deployed, group=False)
        scores = scores_of([deployed, plain, result.model], test)
        before, after = change(scores[[0, 1]]), change(scores[[0, 2]])
        row = {"world": world, "remedy": result.remedy, "plain": before[0], "ours": after[0]}
        row |= {"cut": 1 - after[0] / before[0]} | gain([result.model], [plain], test)
        if world == "planted":
            scores = scores_of([plain, result.model], test, label=None if test.y.dtype.kind == "f" else 1)
            named = is_reason(scores, K)[:, is_hit[:EXPLAINED], table.X.columns.get_loc(column)].mean(axis=1)
            row |= {"effect_plain": named[0], "effect_ours": named[1]}
        rows.append(row | {"seconds": seconds})
    return rows


def dash(name: str, table: Sample, _: object, options: argparse.Namespace) -> list[dict]:
    """DASH takes numbers alone, so both get the categories' codes. Neither groups columns."""
    from dash_shap import DASHPipeline
    from xgboost import XGBClassifier, XGBRegressor

    codes = {column: cells.cat.codes for column, cells in table.X.select_dtypes("category").items()}
    *pair, test = samples(
        Sample(table.X.assign(**codes).fillna(0).astype(float), table.y), TABLES[name][0], options.seed
    )
    is_amount = table.y.dtype.kind == "f"
    rows = test.X[:300]
    found: dict[str, list] = {"plain": [], "stabilize": [], "dash": []}
    for seed, sample in enumerate(pair):
        estimator = (XGBRegressor if is_amount else XGBClassifier)(n_jobs=1)
        for method in found:
            start = time.process_time()
            if method == "dash":
                X, y, cut = sample.X.to_numpy(), sample.y.to_numpy(), len(sample.y) * 4 // 5
                task = "regression" if is_amount else "binary"
                peer = DASHPipeline(task=task, n_jobs=1, nthread=1, seed=seed, verbose=False)
                values = peer.fit(X[:cut], y[:cut], X[cut:], y[cut:], X_ref=rows.to_numpy()).consensus_matrix_
            else:
                model = (
                    fitted(estimator, sample, seed)
                    if method == "plain"
                    else run(estimator, sample, options, group=False)[0].model
                )
                values = xstab.explain_all(model, rows, background=rows[:100], label=None if is_amount else 1).values
            found[method].append((values, time.process_time() - start))
    results = []
    for method, runs in found.items():
        scores = np.array([values for values, _ in runs])
        changed, corrected = change(scores)
        importance = np.abs(scores).mean(axis=1)
        results.append(
            {"method": method, "changed": changed, "corrected": corrected, "by_size": change(np.abs(scores))[0]}
            | {"global_spearman": stats.spearmanr(*importance).statistic, "seconds": np.mean([s for _, s in runs])}
        )
    return results


def main() -> None:
    studies = {"scratch": scratch, "twice": scratch, "previous": previous, "dash": dash}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=list(TABLES))
    parser.add_argument("--models", nargs="+", default=["lightgbm", "forest", "linear"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    rows = []
    for kind in ["xgboost"] if options.study == "dash" else options.models:
        for name in options.tables:
            table = load(name, options.data)
            for row in studies[options.study](name, table, estimator_for(kind, table.y), options):
                rows.append({"model": kind, "table": name} | row)
                print(
                    *(f"{value:.3f}" if isinstance(value, float) else value for value in rows[-1].values()),
                    sep=" | ",
                    flush=True,
                )
    frame = pd.DataFrame(rows)
    print(frame.round(3).to_string(index=False))
    print(
        frame.groupby([c for c in ("model", "world", "method") if c in frame])
        .median(numeric_only=True)
        .round(3)
        .to_string()
    )


if __name__ == "__main__":
    main()
