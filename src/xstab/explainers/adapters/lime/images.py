"""lime's image explainer, on xstab's segments."""

from xstab._utils.checks import require
from xstab.explainers.adapters.lime.weights import Call, Settings, Weights
from xstab.game import Game
from xstab.metrics.peers.lime import spread_out


def explain(game: Game, settings: Settings, call: Call) -> Weights:
    """lime keeps each segment with an even chance. Its own loop would print a progress bar for every explanation."""
    from sklearn.metrics import pairwise_distances

    explainer = require("lime.lime_image", "lime").LimeImageExplainer(**settings)
    masks = explainer.random_state.randint(0, 2, (call["num_samples"], game.n_features))
    masks[0] = 1
    outputs = game(masks.astype(bool))
    _, selected, *_ = explainer.base.explain_instance_with_data(
        masks,
        outputs[:, None],
        pairwise_distances(masks, masks[:1], metric=call.get("distance_metric", "cosine")).ravel(),
        0,
        call.get("num_features", game.n_features),
        model_regressor=call.get("model_regressor"),
        feature_selection=explainer.feature_selection,
    )
    return Weights(spread_out(selected, game.n_features), outputs[0])
