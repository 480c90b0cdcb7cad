"""One input as captum sees it: tensors, their baselines, and a function of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse


class Problem(NamedTuple):
    #: Each with a first axis of length 1, along which captum stacks its points.
    inputs: tuple[torch.Tensor, ...]
    baselines: tuple[torch.Tensor, ...]
    #: From such tensors to raw scores, by (point, output).
    forward: Callable[..., torch.Tensor]
    #: For each tensor, the share of each of its cells that goes to each feature, by (feature, cell).
    #: The numbers in one token's vector make one cell.
    shares: list[sparse.csr_array]
    #: What one point costs, in tokens.
    size: int

    def by_feature(self, attributions: tuple[torch.Tensor, ...]) -> np.ndarray:
        return np.sum(
            [
                shares @ tensor.detach().cpu().double().numpy().reshape(shares.shape[1], -1).sum(axis=1)
                for shares, tensor in zip(self.shares, attributions, strict=True)
            ],
            axis=0,
        )


def as_shares(features: np.ndarray, cells: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Divide each cell among its features, by weight."""
    totals = np.bincount(cells, weights, minlength=shape[1])
    return sparse.csr_array((weights / totals[cells], (features, cells)), shape=shape)


def shares_of_owners(owners: np.ndarray, n_features: int) -> sparse.csr_array:
    """`owners` has each cell's feature, or -1."""
    cells = np.flatnonzero(owners >= 0)
    return as_shares(owners.ravel()[cells], cells, np.ones(len(cells)), (n_features, owners.size))


def given_baseline(value: object, like: torch.Tensor) -> torch.Tensor:
    try:
        return torch.as_tensor(value if torch.is_tensor(value) else np.array(value, float)).to(like).expand_as(like)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"baselines must be a number, or an array that fits the module's input of shape {tuple(like.shape)}; "
            f"got {repr(value)[:60]}."
        ) from error
