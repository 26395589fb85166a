"""The features of a given graph's nodes, smoothed along its edges."""

import numpy as np
from scipy import sparse

from sparseharmonic._utils.cache import Arrays
from sparseharmonic.gp.config import ModelConfig
from sparseharmonic.gp.coordinates import MAX_TABLE_GROUP
from sparseharmonic.linalg import Laplacian
from sparseharmonic.preprocessing import FeatureMatrix

SOLVE_TOLERANCE = 1e-3


def smooth_node_features(features: FeatureMatrix, laplacian: Laplacian, config: ModelConfig) -> Arrays:
    """Return the solution of (Δ + αD) Z′ = αD Z as "values", and its column groups as "groups".

    Wide sparse features are first reduced to the leading singular vectors of their tf-idf. The columns of a table
    are also kept unsmoothed, because neighbours need not have similar values.
    """
    values, groups = features.values, features.feature_groups
    if sparse.issparse(values) and values.shape[1] > config.component_count:
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.utils.extmath import randomized_svd

        used_columns = values[:, np.unique(values.indices)] if values.nnz else values[:, :1]
        tfidf = TfidfTransformer().fit_transform(used_columns.astype(float))
        vectors, singular_values, _ = randomized_svd(tfidf, config.component_count, n_iter=3, random_state=0)
        values, groups = vectors * singular_values, np.zeros(len(singular_values), np.intp)
    values = np.array(values.toarray() if sparse.issparse(values) else values, float)
    values -= values.mean(axis=0)
    shift = config.node_smoothing * laplacian.degrees
    smoothed = laplacian.shifted(shift).solve(shift[:, None] * values, SOLVE_TOLERANCE)
    is_table = (np.bincount(groups) <= MAX_TABLE_GROUP)[groups]
    return {
        "values": np.hstack([smoothed, values[:, is_table]], dtype=np.float32),
        "groups": np.unique(np.append(groups, groups[is_table] + len(groups)), return_inverse=True)[1],
    }
