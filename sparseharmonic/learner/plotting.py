"""A two-dimensional map of a pool, colored by a model's predictions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.linalg import Laplacian
from sparseharmonic.model import GraphPool, Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EIGENVECTOR_COUNT = 16  # In addition to the constant vector of each component.
MAX_PLOTTED_ROWS = 50_000
MAX_LEGEND_ENTRIES = 20
MAX_LEGEND_TEXT_LENGTH = 30


def compute_layout(weights: sparse.csr_array, cluster_of_row: IntArray, seed: int) -> FloatArray:
    """Return two coordinates for each row.

    The clusters are laid out by t-SNE of their Laplacian's smallest eigenvectors, and each row is placed at random
    near its cluster.
    """
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    row_count, cluster_count = len(cluster_of_row), int(cluster_of_row.max()) + 1
    rng = np.random.default_rng(seed)
    if cluster_count < 3:
        return np.column_stack([cluster_of_row, rng.random(row_count)])
    membership = sparse.csr_array((np.ones(row_count), cluster_of_row, np.arange(row_count + 1)))
    coarse_weights = membership.T @ (weights @ membership)
    component_count = sparse.csgraph.connected_components(coarse_weights, return_labels=False)
    vector_count = min(component_count + EIGENVECTOR_COUNT, cluster_count - 1)
    _, vectors = Laplacian(coarse_weights).compute_eigenpairs(vector_count, normalized=True, tol=1e-4)
    perplexity = min(30, (cluster_count - 1) / 3)
    centers = TSNE(perplexity=perplexity, max_iter=400, random_state=seed).fit_transform(normalize(vectors))
    spacing = KDTree(centers).query(centers, k=[3])[0] * (np.bincount(cluster_of_row) > 1)[:, None]
    return centers[cluster_of_row] + spacing[cluster_of_row] * rng.standard_normal((row_count, 2))


def plot_pool(model: Model, query_rows: IntArray, ax: "Axes | None" = None) -> "Axes":
    """Draw the pool of ``model``, with the labelled rows and ``query_rows`` marked, and return the axes."""
    pool, data = model.pool, model.training_data
    if not isinstance(pool, GraphPool):
        raise ValueError("plot_pool draws the pool's graph, and prior='rbf' uses none")
    layout = pool.cache.get(
        "layout", lambda: compute_layout(pool.graph.weights, pool.partition.cluster_index, pool.seed)
    )
    x, y = layout.T
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(8, 6), layout="constrained")[1]
    rows = pool.order[:MAX_PLOTTED_ROWS]
    style: dict[str, Any] = {
        "s": float(np.clip(20_000 / len(rows), 2, 20)),
        "linewidths": 0,
        "rasterized": True,
    }
    is_predicted = np.zeros(len(rows), dtype=bool) if data.is_empty else model.reached[rows]
    if not is_predicted.all():
        ax.scatter(
            x[rows[~is_predicted]], y[rows[~is_predicted]], color="0.8", label="no prediction", **style
        )
    if is_predicted.any():
        rows = rows[is_predicted]
        predictions = model.predict(rows)[0]
        if data.kind == "number":
            ax.figure.colorbar(
                ax.scatter(x[rows], y[rows], c=predictions, **style), ax=ax, label="prediction"
            )
        else:
            _scatter_categories(ax, layout[rows], predictions, data.classes, style)
    labeled_rows = [*data.labels.rows, *data.checks.labels]
    ax.scatter(
        x[labeled_rows], y[labeled_rows], s=18, facecolors="none", edgecolors="black", label="labelled"
    )
    ax.scatter(
        x[query_rows], y[query_rows], s=120, marker="*", color="black", edgecolors="white", label="next"
    )
    legend = ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # A class name may contain dollar signs.
    for handle in legend.legend_handles:
        handle.set(sizes=[70])  # type: ignore[union-attr]
    ax.set_axis_off()
    return ax


def _scatter_categories(
    ax: "Axes", points: FloatArray, predictions: Any, names: Sequence[Any], style: dict[str, Any]
) -> None:
    """Color ``points`` by class or by set of tags. Only the most frequent ones get a legend entry."""
    from matplotlib import colormaps

    categories, codes, counts = np.unique(
        predictions.tolist(), axis=0, return_inverse=True, return_counts=True
    )
    frequent = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEGEND_ENTRIES])
    palette = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    order = np.concatenate([frequent, np.setdiff1d(np.arange(len(counts)), frequent)])
    colors = palette[np.argsort(order) % len(palette)]
    ax.scatter(points[:, 0], points[:, 1], c=colors[codes], **style)
    for code in frequent:
        category = categories[code]
        name = (
            (", ".join(map(str, np.compress(category, names))) or "no tags")
            if category.ndim
            else str(category)
        )
        # Matplotlib omits a label that starts with an underscore.
        ax.scatter([], [], color=colors[code], label=f" {name:.{MAX_LEGEND_TEXT_LENGTH}}")
