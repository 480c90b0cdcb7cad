"""One input as captum sees it: tensors of numbers or of word vectors, their baselines, and each cell's feature."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from scipy import sparse

from xstab.features import Features
from xstab.models.batches import Batch
from xstab.models.networks.modules import Lookup, as_looked_up, has_lookups, word_lookups
from xstab.models.networks.network import Network
from xstab.models.networks.session import Session, Tokens
from xstab.models.networks.texts import as_texts, required_texts
from xstab.models.templates import common_length

#: A module's arguments, by name or by position.
Arguments: TypeAlias = dict[str | int, torch.Tensor]

# Rows of a background that are encoded at once, and that are tried to see which numbers a feature changes.
_ROWS_AT_ONCE = 4096
_PROBED_ROWS = 32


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


def _as_shares(
    features: np.ndarray, cells: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Divide each cell among its features, by weight."""
    totals = np.bincount(cells, weights, minlength=shape[1])
    return sparse.csr_array((weights / totals[cells], (features, cells)), shape=shape)


def _shares_of_owners(owners: np.ndarray, n_features: int) -> sparse.csr_array:
    """`owners` has each cell's feature, or -1."""
    cells = np.flatnonzero(owners >= 0)
    return _as_shares(owners.ravel()[cells], cells, np.ones(len(cells)), (n_features, owners.size))


def _given_baseline(value: object, like: torch.Tensor) -> torch.Tensor:
    try:
        return torch.as_tensor(value if torch.is_tensor(value) else np.array(value, float)).to(like).expand_as(like)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"baselines must be a number, or an array that fits the module's input of shape {tuple(like.shape)}; "
            f"got {repr(value)[:60]}."
        ) from error


def of_numbers(features: Features, network: Network, session: Session, options: Mapping[str, object]) -> Problem:
    """For gradients at the module's input."""

    def encode(batch: Batch) -> Arguments:
        inputs = network.reader.inputs(session, batch)
        items = (
            inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs if type(inputs) is tuple else [inputs])
        )
        return {key: session.move(value) for key, value in items}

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
        return session.scores(tuple(given.values()) if 0 in given else given, n_points)

    if "baselines" in options:
        baselines = [_given_baseline(options["baselines"], value) for value in floats.values()]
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
    """By the features' layout where the tensor still has it, and otherwise by what removing them changes.

    The user's encoding may have resized an image, reordered the columns or spread a category over several.
    """
    n_features = len(features.names)
    for owners in _layouts(features.owners, tuple(tensor.shape[1:])):
        agrees = changes is not None and all((owners[cells] == j).all() for j, (cells, _) in enumerate(changes))
        if agrees or (changes is None and is_direct):
            return _shares_of_owners(owners, n_features)
    if changes is None:
        raise ValueError(
            "It takes background= to see which of the encoded numbers come from which column. "
            "20 to 100 rows of the training data are usual."
        )
    cells, sizes = map(np.concatenate, zip(*changes, strict=True))
    owners = np.repeat(np.arange(n_features), [len(moved) for moved, _ in changes])
    return _as_shares(owners, cells, sizes, (n_features, tensor.numel()))


def _layouts(owners: np.ndarray | None, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Each cell's feature: as they are, and with an axis of channels first or last."""
    if owners is not None:
        if owners.shape in (shape, shape[1:]):
            yield np.broadcast_to(owners, shape).ravel()
        if owners.shape == shape[:-1]:
            yield np.broadcast_to(owners[..., None], shape).ravel()


class _Call(NamedTuple):
    """One look-up in a forward pass. BART has two, and a zero-shot model some for each label."""

    lookup: Lookup
    ids: np.ndarray
    vectors: torch.Tensor
    tokens: Tokens | None


def reads_tokens(features: Features, network: Network) -> bool:
    """A module without embeddings gets its texts as numbers, such as counts of words."""
    return as_texts(features.original()) is not None and has_lookups(network.module)


def of_tokens(features: Features, network: Network, session: Session, options: Mapping[str, object]) -> Problem:
    """For gradients at the word embeddings."""
    lookups = word_lookups(network.module, options.get("embedding"))
    (group,) = network.reader.groups(features.original())

    def calls_for(batch: Batch) -> list[_Call]:
        calls = []

        def record(lookup: Lookup, ids: np.ndarray, vectors: torch.Tensor) -> torch.Tensor:
            calls.append(_Call(lookup, ids, vectors.detach().clone(), session.tokens))
            return vectors

        with session.editing(lookups, record):
            network.answer(session, batch)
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

        with session.editing(lookups, substitute):
            return group.scores(session, np.zeros(len(tensors[0]), int))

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
            placeholder = _placeholder(call.lookup, network, given).to(call.vectors)
    else:
        placeholder = _given_baseline(given, call.vectors)
    is_feature = torch.from_numpy(shares.sum(axis=0).reshape(*call.ids.shape, 1) > 0)
    return torch.where(is_feature.to(call.vectors.device), placeholder, call.vectors)


def _placeholder(lookup: Lookup, network: Network, token: str | None) -> torch.Tensor:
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
        pairs = np.array([(owner, cell) for cell, part in enumerate(covered) for owner in part if owner >= 0], int)
        owner, cell = pairs.reshape(-1, 2).T
        shares.append(_as_shares(owner, cell, np.ones(len(cell)), (len(features.names), call.ids.size)))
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
        shares.append(_shares_of_owners(_owners(call.ids.ravel(), without_one, without_all), n_features))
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
        start = common_length(whole.tolist(), shorter.tolist())
        end = len(whole) - common_length(whole[::-1].tolist(), shorter[::-1].tolist())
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
