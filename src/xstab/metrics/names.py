"""Work out which of the user's columns a feature is, where its name was lost or changed."""

from dataclasses import replace

from xstab.metrics.scores import Scores

_IMPUTERS_MARK = "missingindicator_"


def with_names_restored(scores: Scores, other: Scores) -> Scores:
    """Scores of which shap kept one name only, named after the `other` side by that name and by the row's values."""
    if scores.last_name is None or other.names is None or other.n_features != scores.n_features:
        return scores
    position, last = scores.last_name
    own_cells = scores.cells or ()
    other_cells = other.cells or ()
    names: tuple[str, ...] | None = None
    if len(other.names) == 2 and last in other.names:
        names = other.names if other.names[position] == last else other.names[::-1]
    elif set(own_cells) == set(other_cells) and len(set(other_cells)) == len(other.names):
        names = tuple(other.names[other_cells.index(cell)] for cell in own_cells)
    elif other.in_order and (other.names[position] == last or last not in other.names):
        is_shuffled = own_cells != other_cells and sorted(own_cells) == sorted(other_cells)
        if not is_shuffled:
            return scores
    if names is None or names[position] != last:
        raise ValueError(
            "With as many classes as features, shap drops the features' names from explanation[0][:, 1]. "
            "Slice in one step, as in explanation[0, :, 1], or pass explanation[0] with label=."
        )
    return replace(scores, names=names)


def as_original_columns(encoded: Scores, original: Scores) -> Scores | None:
    """`encoded` under the names of the columns that a pipeline made its own of, if it is such a table.

    scikit-learn and pandas name a new column "step__column_category", with either end optional.
    """
    if encoded.text is not None or original.text is not None or not encoded.names or not original.names:
        return None
    known = set(original.names)
    given = set(encoded.names)
    # A column that is there as it is was not encoded, so "age_group" beside "age" is a column of its own.
    stems = sorted(known - given, key=len, reverse=True)
    names = [name if name in known else _original(name, stems) for name in encoded.names]
    if given <= known or None in names or original.repeats or encoded.repeats:
        return None
    return replace(encoded, names=tuple(map(str, names)))


def _original(name: str, stems: list[str]) -> str | None:
    parts = name.split("__")
    for start in range(len(parts)):
        bare = "__".join(parts[start:]).removeprefix(_IMPUTERS_MARK)
        if stem := next((stem for stem in stems if f"{bare}_".startswith(f"{stem}_")), None):
            return stem
    return None
