"""Finding features again after a noise has moved them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher

import numpy as np

from xstab._utils.types import Input
from xstab.display.views import View
from xstab.features.input_noise import InputNoise, NoiseFunction
from xstab.features.protocol import Features
from xstab.models.batches import Batch

# Two texts this alike, by difflib's ratio, are one text with typos. One swap in four letters gives just this.
_ALIKE = 0.75
_MOST_COMPARED = 100  # Every edited item is compared with every other, so their number is bounded.
# So many neighbours on either side tell the occurrences of a repeated word apart.
_CONTEXT = 2
# A picture this correlated with the clean one has stayed put. Noise of 2% of the range leaves about 0.997.
_UNMOVED = 0.99
# A move is believed if it explains at least half of the squared difference.
_EXPLAINED = 0.5
_LONGEST_SIDE = 256  # Enough to find a shift to well within a segment's size.


def followed(
    clean: Features, noisy: Features, is_edit: Callable[[str, str], bool] = lambda old, new: False
) -> Features:
    """The `noisy` features, as many as the `clean` ones, in the order of those.

    They are recognised by name, and `is_edit` says whether a name is what a noise makes of another in its place.
    """
    places = _new_places([name.casefold() for name in clean.names], [name.casefold() for name in noisy.names], is_edit)
    return noisy if places == list(range(len(places))) else Reordered(clean, noisy, np.array(places))


def _new_places(before: list[str], after: list[str], is_edit: Callable[[str, str], bool]) -> list[int]:
    """For each item of `before`, its place in `after`: equal ones first, then similar ones, then the rest in order."""
    if before == after or (sorted(before) != sorted(after) and all(map(_stays(is_edit), before, after))):
        return list(range(len(before)))
    places = _places_of_equals(before, after)
    places |= _places_of_similar(before, after, places)
    if not _has_moves(before, after, places):
        return list(range(len(before)))
    free = iter(sorted(set(range(len(after))) - set(places.values())))
    return [places[j] if j in places else next(free) for j in range(len(before))]


def _stays(is_edit: Callable[[str, str], bool]) -> Callable[[str, str], bool]:
    return lambda old, new: old == new or is_edit(old, new)


def _has_moves(before: list[str], after: list[str], places: dict[int, int]) -> bool:
    """Whether most changes are moves. A few need not be: "good" may have become "fine" as "fine" became "nice"."""
    changed = [j for j, (old, new) in enumerate(zip(before, after, strict=True)) if old != new and places.get(j) != j]
    return 2 * sum(j in places for j in changed) > len(changed)


def _places_of_equals(before: list[str], after: list[str]) -> dict[int, int]:
    """A repeated item goes where most of its neighbours went, and else where it moves least."""
    from scipy.optimize import linear_sum_assignment

    occurrences: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((before, after)):
        for j, item in enumerate(items):
            occurrences[item][side].append(j)
    codes = {item: code for code, item in enumerate(occurrences)}
    old_context, new_context = (_neighbours([codes[item] for item in items]) for items in (before, after))
    places: dict[int, int] = {}
    for old, new in occurrences.values():
        shared = (old_context[old][:, None] == new_context[new]).sum(axis=-1)
        moves = np.subtract.outer(old, new) / len(before)
        rows, columns = linear_sum_assignment(moves**2 - shared)
        places.update((old[row], new[column]) for row, column in zip(rows, columns, strict=True))
    return places


def _neighbours(codes: list[int]) -> np.ndarray:
    """By (item, neighbour). Beyond the ends stands NaN, which equals nothing."""
    padded = np.pad(np.array(codes, float), _CONTEXT, constant_values=np.nan)
    return np.lib.stride_tricks.sliding_window_view(padded, 2 * _CONTEXT + 1)


def _places_of_similar(before: list[str], after: list[str], taken: dict[int, int]) -> dict[int, int]:
    free = set(range(len(after))) - set(taken.values())
    places: dict[int, int] = {}
    if len(free) > _MOST_COMPARED:
        return places
    for j in sorted(set(range(len(before))) - taken.keys()):
        matcher = SequenceMatcher(None, b=before[j], autojunk=False)
        best, bar = None, _ALIKE
        for place in sorted(free, key=lambda place: abs(place - j)):
            matcher.set_seq1(after[place])
            if matcher.quick_ratio() >= bar and (ratio := matcher.ratio()) >= bar:
                best, bar = place, np.nextafter(ratio, 2)
        if best is not None:
            places[j] = best
            free.remove(best)
    return places


class Reordered(Features):
    """The features of a noisy input in the order of the `clean` ones: feature j is number ``places[j]`` of `moved`."""

    def __init__(self, clean: Features, moved: Features, places: np.ndarray) -> None:
        self._clean = clean
        self._moved = moved
        self._places = places
        self.names = tuple(moved.names[j] for j in places.tolist())
        self.text = moved.text
        self.spans = None if moved.spans is None else moved.spans[places]
        self.fixed = moved.fixed

    @property
    def x(self) -> Input:
        return self._moved.x

    @property
    def given_order(self) -> np.ndarray:
        return self._places.argsort()

    @property
    def owners(self) -> np.ndarray | None:
        owners = self._moved.owners
        return None if owners is None else np.where(owners < 0, -1, self.given_order[owners])

    @property
    def cells_per_input(self) -> int:
        return self._moved.cells_per_input

    def in_given_order(self) -> Features:
        return self._moved

    def view(self) -> View:
        return View(self.names)

    def original(self) -> Batch:
        return self._moved.original()

    def build(self, masks: np.ndarray) -> Batch:
        return self._moved.build(masks[:, self.given_order])

    def like(self, x: Input) -> Features:
        return self._clean.like(x)

    def replaced(self, edits: Mapping[int, object]) -> Features:
        moved = self._moved.replaced({int(self._places[j]): content for j, content in edits.items()})
        return Reordered(self._clean, moved, self._places)

    def default_noise(self, others: Sequence[Features]) -> InputNoise | NoiseFunction | None:
        return self._moved.default_noise(others)


def moved_like(owners: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The `owners` of each (row, column), flipped, turned and shifted as the values were from `before` to `after`.

    Both hold values by (row, column, channel). Without such a move, the owners are returned as they are.
    """
    step = -(-max(before.shape[:2]) // _LONGEST_SIDE)
    new = _centred(after[::step, ::step])
    old = _centred(before[::step, ::step])
    energy = (old**2).sum() + (new**2).sum()
    unmoved = ((old - new) ** 2).sum()
    if unmoved <= (1 - _UNMOVED) * energy:
        return owners
    best, least = owners, (1 - _EXPLAINED) * unmoved
    spectrum = np.fft.fft2(new, axes=(0, 1))
    for turn in _turns(is_square=before.shape[0] == before.shape[1]):
        turned = np.fft.fft2(_centred(turn(before)[::step, ::step]), axes=(0, 1))
        overlaps = np.fft.ifft2((spectrum * turned.conj()).sum(axis=-1)).real
        difference = energy - 2 * overlaps.max()
        if difference < least - 1e-9 * energy:  # Of moves that fit alike, as in a symmetric picture, the first stays.
            shift = step * np.array(np.unravel_index(overlaps.argmax(), overlaps.shape))
            best, least = np.roll(turn(owners), shift, axis=(0, 1)), difference
    return best


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=(0, 1), dtype=float)


def _turns(*, is_square: bool) -> list[Callable[[np.ndarray], np.ndarray]]:
    """The ways to lay a rectangle on itself, beginning with none."""
    flips = [lambda a: a, lambda a: a[:, ::-1], lambda a: a[::-1], lambda a: a[::-1, ::-1]]
    transposed = [lambda a, flip=flip: flip(a).swapaxes(0, 1) for flip in flips]
    return [*flips, *transposed] if is_square else [*flips]
