"""Gradients at the word embeddings, and which feature each token belongs to."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from xstab.explainers.gradients.problem import Problem, as_shares, given_baseline, shares_of_owners
from xstab.features import Features
from xstab.models.batches import Batch
from xstab.models.networks.embeddings import Lookup, as_looked_up, has_lookups, word_lookups
from xstab.models.networks.loan import Loan
from xstab.models.networks.network import Network
from xstab.models.networks.protocol import Tokens
from xstab.models.networks.texts import as_texts, required_texts


class _Call(NamedTuple):
    """One look-up in a forward pass. BART has two, and a zero-shot model some for each label."""

    lookup: Lookup
    ids: np.ndarray
    vectors: torch.Tensor
    tokens: Tokens | None


def reads_tokens(features: Features, network: Network) -> bool:
    """A module without embeddings gets its texts as numbers, such as counts of words."""
    return as_texts(features.original()) is not None and has_lookups(network.module)


def of_tokens(features: Features, network: Network, loan: Loan, options: Mapping[str, object]) -> Problem:
    lookups = word_lookups(network.module, options.get("embedding"))
    (group,) = network.reader.groups(features.original())

    def calls_for(batch: Batch) -> list[_Call]:
        calls = []

        def record(lookup: Lookup, ids: np.ndarray, vectors: torch.Tensor) -> torch.Tensor:
            calls.append(_Call(lookup, ids, vectors.detach().clone(), loan.tokens))
            return vectors

        with loan.editing(lookups, record):
            network.answer(loan, batch)
        return calls

    calls = calls_for(features.original())
    shares = _by_offsets(calls, features) or _by_removal(calls, features, calls_for)
    explained = [number for number, share in enumerate(shares) if share.nnz]
    if not explained:
        raise ValueError(
            "None of the text's words reaches the model's embedding, so there is no gradient to take. "
            "Check that the model knows these words, or pass CaptumAdapter(embedding=...) with the layer that it uses."
        )

    def forward(*tensors: torch.Tensor) -> torch.Tensor:
        points = dict(zip(explained, tensors, strict=True))
        numbers = count()

        def substitute(lookup: Lookup, ids: np.ndarray, vectors: torch.Tensor) -> torch.Tensor:
            number = next(numbers)
            return _stacked(points[number], vectors.shape) if number in points else vectors

        with loan.editing(lookups, substitute):
            return group.scores(loan, np.zeros(len(tensors[0]), int))

    return Problem(
        inputs=tuple(calls[i].vectors[None] for i in explained),
        baselines=tuple(_baseline(calls[i], shares[i], network, options.get("baselines"))[None] for i in explained),
        forward=forward,
        shares=[shares[i] for i in explained],
        size=group.size * len(explained),
    )


def _stacked(points: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Join one input's vectors at each point along the axis that grows with the batch: time may come first."""
    axis = next((i for i, (one, all_) in enumerate(zip(points.shape[1:], shape, strict=False)) if one != all_), 0)
    return torch.cat(points.unbind(), dim=axis).reshape(shape)


def _baseline(call: _Call, shares: sparse.csr_array, network: Network, given: object) -> torch.Tensor:
    """The call's vectors, with those of the features replaced."""
    if given is None or isinstance(given, str):
        with torch.no_grad():
            stand_in = _stand_in(call.lookup, network, given).to(call.vectors)
    else:
        stand_in = given_baseline(given, call.vectors)
    is_feature = torch.from_numpy(shares.sum(axis=0).reshape(*call.ids.shape, 1) > 0)
    return torch.where(is_feature.to(call.vectors.device), stand_in, call.vectors)


def _stand_in(lookup: Lookup, network: Network, token: str | None) -> torch.Tensor:
    """The vector of `token`, or else the one that says least."""
    token_id = _baseline_id(lookup, network, token)
    if token_id is not None:
        return lookup.vectors(torch.tensor([[token_id]]))[0, 0]
    # A transformer may normalise each vector, so that its output leaps as soon as a path leaves zero.
    return torch.zeros(()) if network.reader.tokenizer is None else lookup.mean()


def _baseline_id(lookup: Lookup, network: Network, token: str | None) -> int | None:
    """The id of `token`, or else of the padding if the model has any."""
    tokenizer = network.reader.tokenizer
    if token is not None:
        if tokenizer is None or token not in tokenizer.get_vocab():
            raise ValueError(f"baselines={token!r} is not a token of the model's tokenizer. Pass one, or a number.")
        return tokenizer.convert_tokens_to_ids(token)
    if tokenizer is None:
        return lookup.table.padding_idx
    roles = tokenizer.special_tokens_map
    # Many decoders pad with their end token, which tells them that a new document begins.
    pads = "pad_token" in roles and roles["pad_token"] != roles.get("eos_token")
    return tokenizer.pad_token_id if pads else None


def _by_offsets(calls: list[_Call], features: Features) -> list[sparse.csr_array]:
    """A token is divided among the features whose characters it covers. Empty if offsets are not known."""
    owners = features.owners
    (text,) = required_texts(features.original())
    if owners is None or len(owners) != len("".join(text)):
        return []
    if any(call.tokens is None or call.tokens.spans is None for call in calls):
        return []
    shares = []
    for call in calls:
        spans = as_looked_up(call.tokens.spans(), call.tokens.ids, call.ids)  # type: ignore[union-attr, misc]
        covered = [] if spans is None else [owners[start:end] for start, end in spans.reshape(-1, 2).tolist()]
        pairs = np.array([(owner, cell) for cell, own in enumerate(covered) for owner in own if owner >= 0], int)
        owner, cell = pairs.reshape(-1, 2).T
        shares.append(as_shares(owner, cell, np.ones(len(cell)), (len(features.names), call.ids.size)))
    return shares if any(share.nnz for share in shares) else []


def _by_removal(
    calls: list[_Call], features: Features, calls_for: Callable[[Batch], list[_Call]]
) -> list[sparse.csr_array]:
    """A feature's tokens are those that go when it is removed."""
    n_features = len(features.names)
    masks = np.vstack([~np.eye(n_features, dtype=bool), np.zeros(n_features, bool)])
    runs = [[call.ids.ravel() for call in calls_for(features.build(mask[None]))] for mask in masks]
    shares = []
    for number, call in enumerate(calls):
        *without_one, without_all = [run[number] if number < len(run) else np.empty(0, int) for run in runs]
        shares.append(shares_of_owners(_owners(call.ids.ravel(), without_one, without_all), n_features))
    return shares


def _owners(ids: np.ndarray, without_one: list[np.ndarray], without_all: np.ndarray) -> np.ndarray:
    """Each token's feature, or -1."""
    owners = np.full(len(ids), -1)
    is_padded = len(without_all) == len(ids) > 1
    padding = int(np.bincount(without_all).argmax()) if is_padded else -1
    whole = _unpadded(ids, padding)
    offset = int((ids != padding).argmax())
    previous_end = 0
    for feature, shorter in enumerate(_unpadded(row, padding) for row in without_one):
        start = _common_length(whole, shorter)
        end = len(whole) - _common_length(whole[::-1], shorter[::-1])
        n_gone = len(whole) - len(shorter)
        if n_gone >= 0 and end - start < n_gone:  # In "good good", either could have gone. Features are in order.
            start = min(start, max(previous_end, end - n_gone))
            end = start + n_gone
        if end > start:
            # If too much seems to have gone, as when a window pulls in new words, later features take theirs back.
            owners[offset + start : offset + end] = feature
            previous_end = end
    return owners


def _unpadded(ids: np.ndarray, padding: int) -> np.ndarray:
    real = np.flatnonzero(ids != padding)
    return ids[real[0] : real[-1] + 1] if len(real) else ids[:0]


def _common_length(a: np.ndarray, b: np.ndarray) -> int:
    length = min(len(a), len(b))
    return int(np.append(a[:length] != b[:length], True).argmax())
