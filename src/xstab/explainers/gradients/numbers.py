"""Gradients at a module's own input, and which feature each of its numbers belongs to."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse

from xstab.explainers.gradients.problem import Problem, as_shares, given_baseline, shares_of_owners
from xstab.features import Features
from xstab.models.batches import Batch
from xstab.models.networks.loan import Loan
from xstab.models.networks.network import Network

#: A module's arguments, by name or by position.
Arguments: TypeAlias = dict[str | int, torch.Tensor]

# Rows of a background that are encoded at once, and that are tried to see which numbers a feature changes.
_ROWS_AT_ONCE = 4096
_PROBED_ROWS = 32


def of_numbers(features: Features, network: Network, loan: Loan, options: Mapping[str, object]) -> Problem:
    def encode(batch: Batch) -> Arguments:
        inputs = network.reader.inputs(loan, batch)
        items = (
            inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs if type(inputs) is tuple else [inputs])
        )
        return {key: loan.move(value) for key, value in items}

    (group,) = network.reader.groups(features.original())
    arguments = encode(features.original())
    floats = {key: value for key, value in arguments.items() if torch.is_tensor(value) and value.is_floating_point()}
    changes = _changes(features, arguments, encode) if features.can_remove else {}
    if not floats or any(len(value) != 1 for value in floats.values()):
        raise ValueError("Gradients need the module to take tensors of floats, with one row for each input.")
    is_direct = network.reader.passes_numbers_on
    shares = [_shares(features, value, changes.get(key), is_direct) for key, value in floats.items()]

    def forward(*tensors: torch.Tensor) -> torch.Tensor:
        n_points = len(tensors[0])
        repeated = {key: _repeated(value, n_points) for key, value in arguments.items()}
        # A copy, since a module may edit its input.
        given = repeated | {key: tensor.clone() for key, tensor in zip(floats, tensors, strict=True)}
        return loan.scores(tuple(given.values()) if 0 in given else given, n_points)

    if "baselines" in options:
        baselines = [given_baseline(options["baselines"], value) for value in floats.values()]
    elif features.can_remove:
        baselines = _all_removed(features, floats, encode)
    else:
        baselines = [torch.zeros_like(value) for value in floats.values()]
    return Problem(tuple(floats.values()), tuple(baselines), forward, shares, group.size)


def _repeated(value: torch.Tensor, times: int) -> torch.Tensor:
    has_rows = torch.is_tensor(value) and value.shape[:1] == (1,)
    return value.repeat_interleave(times, dim=0) if has_rows else value


def _all_removed(features: Features, floats: Arguments, encode: Callable[[Batch], Arguments]) -> list[torch.Tensor]:
    """The module's input with every feature removed, averaged over the background."""
    n_rows = features.rows_per_mask
    weights = np.ones(n_rows) if features.row_weights is None else features.row_weights
    means: Arguments = dict.fromkeys(floats, 0)
    for rows in np.split(np.arange(n_rows), range(_ROWS_AT_ONCE, n_rows, _ROWS_AT_ONCE)):
        encoded = encode(features.build_against(np.zeros((len(rows), len(features.names)), bool), rows))
        for key in floats:
            means[key] += torch.tensordot(torch.tensor(weights[rows] / weights.sum()), encoded[key].cpu().double(), 1)
    return [means[key][None].to(value) for key, value in floats.items()]


def _changes(
    features: Features, arguments: Arguments, encode: Callable[[Batch], Arguments]
) -> dict[str | int, list[tuple[np.ndarray, np.ndarray]]]:
    """For each tensor and each feature: the cells that move when the feature is removed, and how far."""
    rows = np.unique(np.linspace(0, features.rows_per_mask - 1, _PROBED_ROWS).astype(int))
    tensors = {key: value for key, value in arguments.items() if torch.is_tensor(value)}
    changes: dict[str | int, list[tuple[np.ndarray, np.ndarray]]] = {key: [] for key in tensors}
    for feature, name in enumerate(features.names):
        mask = np.arange(len(features.names)) != feature
        encoded = encode(features.build_against(np.tile(mask, (len(rows), 1)), rows))
        for key, whole in tensors.items():
            without = encoded[key]
            if without.shape[1:] != whole.shape[1:] or not (whole.is_floating_point() or (without == whole).all()):
                raise ValueError(
                    f"The feature {name!r} reaches the module as whole numbers or as a tensor's size, which have no "
                    "gradient. Use an explainer that needs none, such as xstab.KernelShap()."
                )
            moved = (without.cpu().double() - whole.cpu().double()).abs().nan_to_num().mean(dim=0).numpy().ravel()
            changes[key].append((np.flatnonzero(moved), moved[moved > 0]))
    return changes


def _shares(
    features: Features, tensor: torch.Tensor, changes: list[tuple[np.ndarray, np.ndarray]] | None, is_direct: bool
) -> sparse.csr_array:
    """By the features' own layout where the tensor still has it, and otherwise by what removing them changes.

    The user's encoding may have resized an image, reordered the columns or spread a category over several.
    """
    n_features = len(features.names)
    for owners in _layouts(features.owners, tuple(tensor.shape[1:])):
        agrees = changes is not None and all((owners[cells] == j).all() for j, (cells, _) in enumerate(changes))
        if agrees or (changes is None and is_direct):
            return shares_of_owners(owners, n_features)
    if changes is None:
        raise ValueError(
            "It takes background= to see which of the encoded numbers come from which column. "
            "20 to 100 rows of the training data are usual."
        )
    cells, sizes = map(np.concatenate, zip(*changes, strict=True))
    owners = np.repeat(np.arange(n_features), [len(own) for own, _ in changes])
    return as_shares(owners, cells, sizes, (n_features, tensor.numel()))


def _layouts(owners: np.ndarray | None, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Each cell's feature: as they are, and with an axis of channels first or last."""
    if owners is not None:
        if owners.shape in (shape, shape[1:]):
            yield np.broadcast_to(owners, shape).ravel()
        if owners.shape == shape[:-1]:
            yield np.broadcast_to(owners[..., None], shape).ravel()
