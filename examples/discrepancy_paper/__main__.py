"""Train the paper's models and audit their explanations. Run it again to resume."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from .corpus import DATA_SETS, Corpus, load_corpus
from .experiment import run_experiment
from .figures import draw_figures
from .plan import PLAN
from .store import folder_for, update_results
from .training import trained_classifier

log = logging.getLogger(__package__)
MODELS = list(dict.fromkeys(model for _, model in PLAN))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    cells = [(data, model) for data, model in PLAN if data in options.datasets and model in options.models]
    if not cells:
        parser.error("bert-base is run on sst2 only. Add sst2, or use --models bert with --checkpoint.")
    try:  # All data is read first, so that a bad file stops the run before hours are spent.
        corpora = {name: load_corpus(options.data / name, DATA_SETS[name]) for name in dict(cells)}
    except ValueError as error:
        parser.error(str(error))

    results = options.results or options.work / "results.csv"
    for data, model in cells:
        log.info("%s on %s", model, data)
        update_results(results, _run_cell(data, model, corpora[data], options))
    draw_figures(pd.read_csv(results), options.figures or options.work)


def _run_cell(data: str, model: str, corpus: Corpus, options: argparse.Namespace) -> pd.DataFrame:
    recipe, scope = PLAN[data, model]
    checkpoint = options.checkpoint if model == "bert" else None
    recipe = _override(recipe, architecture=checkpoint, train_size=options.train_size, precision=options.precision)
    scope = _override(scope, texts=options.texts, samples=options.samples)

    trained = folder_for(options.work, f"{data}-{model}", recipe, corpus.train, corpus.dev, corpus.threshold)
    audited = folder_for(trained, "audit", scope, corpus.test)
    rows = audited / "results.csv"
    if not rows.exists():
        classifier = trained_classifier(recipe, corpus, trained / "weights.pt")
        table = run_experiment(classifier, corpus, scope, recipe.precision, audited)
        n_train = len(corpus.train[: recipe.train_size])
        update_results(rows, table.assign(dataset=data, model=model, n_train=n_train, architecture=recipe.architecture))
    return pd.read_csv(rows)


def _override(defaults: Any, **options: Any) -> Any:
    return replace(defaults, **{name: value for name, value in options.items() if value is not None})


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="holds a folder of text,label CSV files for each data set")
    add("--datasets", nargs="+", choices=list(DATA_SETS), default=list(DATA_SETS))
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--checkpoint", help="the name or folder of the transformers model to fine-tune as bert")
    add("--train-size", type=_positive, help="the most training texts (default: see plan.py)")
    add("--texts", type=_positive, help="test texts to audit (default: 30; 5 for bert on imdb)")
    add("--samples", type=_positive, help="model queries for an explanation (default: 200)")
    add("--precision", choices=["bfloat16", "float32"], help="of training, and of BERT's queries (default: bfloat16)")
    add("--work", type=Path, default=Path(".cache/discrepancy_paper"), help="for weights and audits")
    add("--results", type=Path, help="the CSV file to update (default: results.csv in --work)")
    add("--figures", type=Path, help="the folder for figures (default: --work)")
    return parser


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    main()
