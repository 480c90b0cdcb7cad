"""How near the beam search comes to the exact bounds of the AOPC.

    python benchmarks/aopc_bounds.py --data DIR

``DIR/games`` holds DistilBERT's output on every subset of nine sentences. An error is given as a share of the exact
bound itself, and of the distance between the two exact bounds, which is what moves the normalised AOPC.
"""

import argparse
from pathlib import Path

import numpy as np
import zoo
from games import count_words, load_games

import xstab
from xstab.diagnostics.faithfulness.curves import exact_bounds


def errors(table: np.ndarray, max_masks: int) -> tuple[float, float]:
    """The scores are random, so that a good explanation cannot lend the search its order."""
    case = zoo.as_case(table)
    scores = np.random.default_rng(0).normal(size=count_words(table))
    found = xstab.faithfulness(case.model, case.inputs[0], scores, label=1, max_masks=max_masks, rng=0).aopc_bounds
    exact = np.array(exact_bounds(table))
    gaps = np.abs(found - exact)
    return (gaps / np.abs(exact)).max(), gaps.max() / np.ptp(exact)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    tables = load_games(parser.parse_args().data)
    # One mask short of the default, which would enumerate the sentences of 12 words.
    for max_masks in (512, 1024, 2048, 4095):
        of_bound, of_range = np.max([errors(table, max_masks) for table in tables], axis=0)
        print(
            f"max_masks={max_masks:<5} worst of {len(tables)}: {of_bound:.1%} of the bound, {of_range:.1%} of the range"
        )


if __name__ == "__main__":
    main()
