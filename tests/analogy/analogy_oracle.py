"""The definitions, written out in plain Python with nothing shared with the library."""

import math
from itertools import permutations

import pandas as pd


def sign(x):
    return int(x > 0) - int(x < 0)


def boolean(a, b, c, d):
    return (a == b and c == d) or (a == c and b == d)


def feature_degree(values, kind, span):
    missing = [bool(pd.isna(value)) for value in values]
    if kind == "nominal":
        return float(boolean(*(None if gone else value for value, gone in zip(values, missing, strict=True))))
    # Missing values, and zeros of a ratio, must pair off; what is left over is compared as usual.
    special = [
        "missing" if gone else "zero" if kind == "geometric" and value == 0 else ""
        for value, gone in zip(values, missing, strict=True)
    ]
    if not boolean(*special):
        return 0.0
    a, b, c, d = (1 if mark else float(value) for value, mark in zip(values, special, strict=True))
    if special[0] == special[1] and sign(a - b) != sign(c - d):
        return 0.0
    if kind == "geometric":
        return min(a * d, b * c) / max(a * d, b * c)
    return max(0.0, 1 - abs((a - b) - (c - d)) / span)


class Oracle:
    def __init__(self, X, kind="arithmetic", weights=None):
        self.rows = [list(row) for row in X.astype(object).to_numpy()]
        numeric = [dtype.kind in "if" and kind in ("arithmetic", "geometric") for dtype in X.dtypes]
        self.kinds = [kind if number else "nominal" for number in numeric]
        spans = [X[name].max() - X[name].min() if number else 1 for name, number in zip(X, numeric, strict=True)]
        self.spans = [1 if pd.isna(span) or span == 0 else span for span in spans]
        self.weights = weights or [1] * X.shape[1]

    def degree(self, *rows):
        degrees = map(feature_degree, zip(*rows, strict=True), self.kinds, self.spans)
        return math.fsum(w * v for w, v in zip(self.weights, degrees, strict=True)) / sum(self.weights)

    def unlike(self, *queries):
        def equal(one, other):
            return all((pd.isna(u) and pd.isna(v)) or u == v for u, v in zip(one, other, strict=True))

        return [i for i, row in enumerate(self.rows) if not any(equal(row, query) for query in queries)]

    def scan(self, query, admissible=lambda a, b, c: True, rows=None):
        """Map each analogy (a, {b, c}) to the degree of its stronger admissible order."""
        found = {}
        for a, b, c in permutations(self.unlike(query) if rows is None else rows, 3):
            if admissible(a, b, c):
                key = a, frozenset([b, c])
                found[key] = max(found.get(key, 0), self.degree(self.rows[a], self.rows[b], self.rows[c], query))
        return found


def admits(y, label, ordered=False, pattern="any"):
    def admissible(a, b, c):
        holds = y[a] - y[b] == y[c] - label if ordered else boolean(y[a], y[b], y[c], label)
        return holds and {"any": True, "same": y[a] == y[b], "contrast": y[a] != y[b]}[pattern]

    return admissible
