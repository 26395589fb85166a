"""Conversion of neighbor distances to edge weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.space import Space
from sparseharmonic.preprocessing import Features

WEIGHT_KINDS = ("self-tuned", "unweighted", "gaussian", "cosine")
SELF_TUNED_DECAY = 4.0
DEFAULT_COSINE_BANDWIDTH = 0.03


@dataclass(frozen=True)
class Weighting:
    """A weight is exp(−d²/length_scale²), with d measured in the pool's space.

    Self-tuned weights take each point's length scale from its own list, and average the two directions of an edge.
    The other kinds have one length scale, and an edge has its full weight if either end lists the other.
    """

    kind: str
    length_scale: float = 1.0

    @property
    def is_averaged(self) -> bool:
        return self.kind == "self-tuned"

    @property
    def may_underflow(self) -> bool:
        """Whether a listed neighbor's weight can underflow to 0, which leaves no edge."""
        return self.kind in ("gaussian", "cosine")

    def compute_exponents(self, lists: NeighborLists) -> FloatArray:
        """Return the negative logarithm of each listed neighbor's weight, and inf for an empty slot."""
        if self.kind == "unweighted":
            return np.where(lists.indices < 0, np.inf, 0.0)
        if self.kind == "self-tuned":
            squared_radii = lists.get_squared_radii()
            exponents = lists.squared_distances / np.where(squared_radii > 0, squared_radii, 1.0)[:, None]
            exponents *= SELF_TUNED_DECAY
            return exponents
        with np.errstate(over="ignore"):
            return lists.squared_distances / self.length_scale / self.length_scale

    def compute_relative_weights(self, lists: NeighborLists) -> FloatArray:
        """Return each weight divided by the largest in its row, which does not underflow for a distant point."""
        if self.may_underflow:
            indices, squared_distances = lists
            lists = NeighborLists(indices, squared_distances - squared_distances.min(axis=1, keepdims=True))
        exponents = self.compute_exponents(lists)
        return np.exp(exponents.min(axis=1, keepdims=True) - exponents)


def create_weighting(
    weights: str, bandwidth: Any, metric: str, features: Features
) -> tuple[Weighting, Space]:
    """Validate the caller's options, and return the weighting and the space in which it is measured."""
    bandwidths = validate_bandwidth(weights, bandwidth)
    if weights == "cosine" and metric == "euclidean":
        metric = "cosine"
    if bandwidths.ndim == 0:
        space = Space.from_features(features, metric)
        return create_isotropic_weighting(weights, float(bandwidths), space), space
    if metric == "cosine":
        raise ValueError("one bandwidth per feature needs metric='euclidean' and weights='gaussian'")
    if bandwidths.shape != (features.shape[1],):
        raise ValueError(
            f"bandwidth must be one number or one per feature ({features.shape[1]}), got shape {bandwidths.shape}"
        )
    return Weighting(weights), Space.from_features(features, metric, bandwidths)


def create_isotropic_weighting(weights: str, bandwidth: float, space: Space) -> Weighting:
    # Between unit vectors, d² = 2 (1 − cos).
    length_scale = (2 * bandwidth) ** 0.5 if weights == "cosine" else bandwidth * space.scale
    return Weighting(weights, min(max(length_scale, 1e-300), 1e300))


def validate_bandwidth(weights: str, bandwidth: Any) -> FloatArray:
    if not isinstance(weights, str) or weights not in WEIGHT_KINDS:
        raise ValueError(f"weights must be one of {', '.join(map(repr, WEIGHT_KINDS))}, got {weights!r:.80}")
    if bandwidth is None:
        if weights == "gaussian":
            raise ValueError("weights='gaussian' needs a bandwidth: one number, or one per feature")
        return np.array(DEFAULT_COSINE_BANDWIDTH if weights == "cosine" else 1.0)
    if weights not in ("gaussian", "cosine"):
        raise ValueError(f"weights={weights!r} takes no bandwidth: use weights='gaussian' or 'cosine'")
    bandwidths = np.array(bandwidth)
    if bandwidths.dtype.kind not in "iuf" or not (bandwidths > 0).all():
        raise ValueError(f"bandwidth must be positive, got {bandwidth!r:.80}")
    return bandwidths.astype(np.float64)
