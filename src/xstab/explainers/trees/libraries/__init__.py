"""One file a library of trees. Each is imported only for a model of its own."""

from importlib import import_module

from xstab._utils.checks import is_from
from xstab.explainers.trees.libraries.protocol import Fitted, TreeModel

# scikit-learn is last, because the others' estimators derive from its classes.
_FILES = {"lightgbm": "lightgbm", "xgboost": "xgboost", "catboost": "catboost", "sklearn": "scikit_learn"}


def as_tree_model(model: Fitted) -> TreeModel:
    file = next((file for package, file in _FILES.items() if is_from(model, package)), None)
    trees = None if file is None else import_module(f"{__name__}.{file}").read(model)
    if trees is None:
        raise TypeError(
            f'ShapAdapter("tree") cannot read a {type(model).__name__}. It takes scikit-learn\'s trees, forests and '
            "gradient boosting, XGBoost, LightGBM and CatBoost, bare or as a pipeline's last step. "
            "For any other model, use xstab.KernelShap()."
        )
    return trees
