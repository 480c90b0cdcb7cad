"""Reproduce "Towards Analogy-Based Explanations in Machine Learning" (Hüllermeier) with xstab.

    python examples/analogy_paper/run.py --data DIR

docs/analogy-paper.md describes DIR. The tables go to results/, and the two figures to docs/images/.
"""

import argparse
from pathlib import Path

import journals
import learning
import matplotlib
from files import DataError

HERE = Path(__file__).resolve().parent
TABLES = {
    "reference_values": journals.reference_values,
    "rival_evidence": journals.rival_evidence,
    "monks": learning.monks,
    "ranking": learning.ranking,
    "feature_selection": learning.feature_selection,
    "fidelity": learning.fidelity,
}
PARTS = ["explanations", "curves", *TABLES]


def run_part(part: str, data: Path, out: Path, figures: Path) -> str:
    """Write one part's files, and return its result as text."""
    if part == "explanations":
        text = journals.explanations(data, figures / "analogy_profiles.png")
        (out / "explanations.txt").write_text(text + "\n", encoding="utf-8")
        return text
    table = journals.curves(data, figures / "analogy_curves.png") if part == "curves" else TABLES[part](data)
    table.to_csv(out / f"{part}.csv", index=False, float_format="%.4g")
    return table.to_string(index=False, float_format="{:.4g}".format)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=HERE / "results", metavar="DIR")
    parser.add_argument("--figures", type=Path, default=HERE.parents[1] / "docs" / "images", metavar="DIR")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"{args.data} is not a folder. docs/analogy-paper.md says what it must hold.")
    matplotlib.use("Agg")
    for folder in (args.out, args.figures):
        folder.mkdir(parents=True, exist_ok=True)

    for part in args.only:
        print(f"\n== {part} ==", flush=True)
        try:
            print(run_part(part, args.data, args.out, args.figures))
        except DataError as error:
            parser.error(str(error))


if __name__ == "__main__":
    main()
