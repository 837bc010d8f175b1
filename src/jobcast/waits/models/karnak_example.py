"""How Karnak's trees reach one forecast, for its report."""

from statistics import NormalDist
from typing import TYPE_CHECKING

import polars as pl

from jobcast.core.backtests import KarnakExample, TreeNode
from jobcast.waits.features.karnak import QUEUED_FEATURES
from jobcast.waits.models.karnak import Karnak
from jobcast.waits.models.protocol import Model
from jobcast.waits.queries import Features

if TYPE_CHECKING:
    from jobcast.waits.models.regressors import Tree

_LEVELS_SHOWN = 3


def karnak_example(model: Model, name: str, job: str, features: Features, confidence: float) -> KarnakExample | None:
    """None unless the model has Karnak's trees. It shows the shortest window whose tree fills the drawing."""
    if not isinstance(model, Karnak):
        return None
    from jobcast.waits.models.regressors import Tree

    fitted = model.windows(bool(features[0, -1]))
    trees = {span_s: tree for span_s, window in fitted.items() if isinstance(tree := window.regressor, Tree)}
    if not trees:
        return None
    rows = []
    for window_s, ((mean_s,), (deviation_s,)) in model.predict_by_window(features).items():
        margin_s = deviation_s * NormalDist().inv_cdf((1 + confidence) / 2)
        experiences = fitted[window_s].experience_count
        rows.append((window_s, experiences, mean_s, max(mean_s - margin_s, 0.0), mean_s + margin_s))
    windows = pl.DataFrame(rows, ["window_s", "experiences", "forecast", "low", "high"], orient="row")
    shown_s = next((span_s for span_s, tree in trees.items() if tree.nodes.max_depth > _LEVELS_SHOWN), max(trees))
    return KarnakExample(name, job, windows, shown_s, _top(trees[shown_s], QUEUED_FEATURES, 0, _LEVELS_SHOWN))


def _top(tree: "Tree", names: tuple[str, ...], node: int, levels: int) -> TreeNode:
    nodes = tree.nodes
    experiences, mean_s = int(nodes.n_node_samples[node]), float(nodes.value[node, 0, 0])
    if levels == 0 or nodes.children_left[node] < 0:
        return TreeNode(experiences, mean_s)
    children = tuple(_top(tree, names, side[node], levels - 1) for side in (nodes.children_left, nodes.children_right))
    return TreeNode(experiences, mean_s, names[nodes.feature[node]], float(nodes.threshold[node]), children)
