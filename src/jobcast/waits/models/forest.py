"""Trained hazards as arrays. LightGBM goes down each tree once for each bin, and for one job its calls cost even more.

Here a job goes down each tree once, with its bins as a set of bits, and they part only at a split that tells them
apart. The rows and quantiles here must be those of `hazards`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import LEVELS, Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.past import Features

_NODE = np.dtype(
    [("value", "f8"), ("feature", "i4"), ("left", "i4"), ("right", "i4"), ("nan_goes_left", "?")], align=True
)
_LEAF = -1
_DEFAULT_LEFT, _KNOWS_NAN = 2, 8  # Bits of LightGBM's `decision_type`.


class Forest:
    """From LightGBM's text form of a binary model, with numerical splits only."""

    def __init__(self, text: str) -> None:
        blocks = text.partition("end of trees")[0].split("\nTree=")[1:]
        trees = [_nodes(dict(line.split("=") for line in block.splitlines() if "=" in line)) for block in blocks]
        self._roots = np.cumsum([0, *map(len, trees)])[:-1]
        self._nodes = np.concatenate(trees, dtype=_NODE)

    def quantiles_s(
        self, features: Features, columns: tuple[Indices, ...], edges_s: Floats, offsets_s: tuple[float, float]
    ) -> Floats:
        """`columns` are the plain ones, the scales and the clock. The offsets are for ratios and for interpolation."""
        plain, scales, clock = columns
        return _predict(self._nodes, self._roots, features, plain, scales, clock, edges_s, *offsets_s, LEVELS)


def _nodes(tree: dict[str, str]) -> NDArray[Any]:
    """The splits, and then the leaves."""
    names = "threshold", "split_feature", "left_child", "right_child", "decision_type", "leaf_value"
    threshold, feature, left, right, decision, leaves = (np.array(tree[name].split(), float) for name in names)
    left, right = (np.where(child < 0, len(threshold) - 1 - child, child) for child in (left, right))
    kind = decision.astype(np.int64)
    nodes = np.zeros(len(threshold) + len(leaves), _NODE)
    nodes["value"], nodes["feature"] = np.concatenate([threshold, leaves]), _LEAF
    splits = nodes[: len(threshold)]
    splits["feature"], splits["left"], splits["right"] = feature, left, right
    splits["nan_goes_left"] = np.where(kind & _KNOWS_NAN, kind & _DEFAULT_LEFT, threshold >= 0)
    return nodes


@kernel
def _predict(
    nodes: NDArray[Any],
    roots: Indices,
    features: Features,
    plain: Indices,
    scales: Indices,
    clock: Indices,
    edges_s: Floats,
    ratio_offset_s: float,
    offset_s: float,
    levels: Floats,
) -> Floats:
    quantiles_s = np.empty((len(features), len(levels)))
    by_bin = np.empty((1 + len(scales) + 4 * len(clock), len(edges_s) - 1), np.float32)
    day_s, week_s, ratio_offset = np.float32(86400), np.float32(7 * 86400), np.float32(ratio_offset_s)
    for row, own in enumerate(features):
        for number in range(len(edges_s) - 1):
            begin_s, end_s = np.float32(edges_s[number]), np.float32(edges_s[number + 1])
            by_bin[0, number] = end_s
            for place, column in enumerate(scales):
                by_bin[1 + place, number] = (own[column] + ratio_offset) / (end_s + ratio_offset)
            for column in clock:
                by_bin[-4, number] = (own[column] + begin_s) % day_s
                by_bin[-3, number] = (own[column] + min(end_s, day_s)) % day_s
                by_bin[-2, number] = (own[column] + begin_s) % week_s
                by_bin[-1, number] = (own[column] + end_s) % week_s
        scores = _scores(nodes, roots, own[plain], by_bin)
        above, before, after = 0, 0.0, 0.0  # The chances of an end by the edge `above`, and by the one before it.
        for column, level in enumerate(levels):
            while after < level and above < len(scores):
                before, after = after, 1 - (1 - after) / (1 + np.exp(scores[above]))
                above += 1
            share = min((level - before) / max(after - before, 1e-12), 1.0)
            low_s, high_s = edges_s[above - 1] + offset_s, edges_s[above] + offset_s
            quantiles_s[row, column] = max(low_s * (high_s / low_s) ** share - offset_s, 0.0)
    return quantiles_s


@kernel
def _scores(nodes: NDArray[Any], roots: Indices, plain: Features, by_bin: Features) -> Floats:
    bin_count = by_bin.shape[1]
    scores, later = np.zeros(bin_count), np.empty((bin_count + 1, 2), np.int64)
    for root in roots:
        later[0, 0], later[0, 1], later_count = 0, (1 << bin_count) - 1, 1
        while later_count:
            later_count -= 1
            node, bins = nodes[root + later[later_count, 0]], later[later_count, 1]
            while node["feature"] != _LEAF:
                feature, threshold, nan_goes_left = node["feature"], node["value"], node["nan_goes_left"]
                if feature < len(plain):
                    left = bins * ((plain[feature] <= threshold) | (nan_goes_left & np.isnan(plain[feature])))
                else:
                    left = 0
                    for number in range(bin_count):
                        value = by_bin[feature - len(plain), number]
                        left |= np.int64((value <= threshold) | (nan_goes_left & np.isnan(value))) << number
                    left &= bins
                if left and left != bins:
                    later[later_count, 0], later[later_count, 1] = node["right"], bins & ~left
                    later_count += 1
                    bins = left
                node = nodes[root + (node["left"] if left else node["right"])]
            leaf = node["value"]
            for number in range(bin_count):
                scores[number] += leaf * ((bins >> number) & 1)
    return scores
