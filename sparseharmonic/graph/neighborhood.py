"""The state that a nearest-neighbor graph keeps from its construction, so that it can take new points."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import BoolArray, IntArray
from sparseharmonic.graph.assembly import attach_duplicates, build_symmetric_weights
from sparseharmonic.graph.hubness import remove_hubs
from sparseharmonic.graph.near_duplicates import connect_groups
from sparseharmonic.graph.validation import canonicalize_csr
from sparseharmonic.graph.weights import Weighting
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.search import NeighborSearch
from sparseharmonic.neighbors.space import Points, Space
from sparseharmonic.preprocessing import Features


@dataclass(frozen=True, eq=False)
class Neighborhood:
    """The neighbor lists of the pool's distinct rows, and the options that produced them.

    ``first_copy[i]`` is the first row equal to row i. ``lists``, ``hubs`` and ``representatives`` hold indices into
    ``distinct_rows``. No list contains a hub. ``representatives`` has one row of each near-duplicate group, or is
    None if no groups were searched for. ``fingerprint`` is that of the features.
    """

    space: Space
    weighting: Weighting
    n_neighbors: int
    search: NeighborSearch
    first_copy: IntArray
    lists: NeighborLists
    fingerprint: str | None
    hubs: IntArray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    representatives: IntArray | None = None

    @cached_property
    def distinct_rows(self) -> IntArray:
        return get_distinct_rows(self.first_copy)

    @cached_property
    def copy_counts(self) -> IntArray:
        """For each row, the number of rows whose first copy it is."""
        return np.bincount(self.first_copy, minlength=len(self.first_copy))

    def get_allowed_mask(self) -> BoolArray:
        """Return for each row whether it may be a neighbor."""
        is_allowed = np.zeros(len(self.first_copy), dtype=bool)
        is_allowed[np.delete(self.distinct_rows, self.hubs)] = True
        return is_allowed

    def assemble_weights(self, features: Features | None) -> tuple[sparse.csr_array, "Neighborhood"]:
        """Remove hubs from the lists, in place, and connect the near-duplicate groups.

        Returns the weights and the updated neighborhood, which no longer refers to a device.
        """
        pool = None if features is None else Points(features, self.space).take_rows(self.distinct_rows)
        hubs = remove_hubs(pool, self.lists, self.hubs, self.search)
        weights, representatives = build_symmetric_weights(self.lists, self.weighting), None
        if pool is not None:
            connections, representatives = connect_groups(pool, self.lists, hubs, self.weighting, self.search)
            if connections is not None:
                weights = canonicalize_csr(weights + connections)
        updated = replace(
            self, hubs=hubs, representatives=representatives, search=replace(self.search, device="cpu")
        )
        return attach_duplicates(weights, self.first_copy), updated


def get_distinct_rows(first_copy: IntArray) -> IntArray:
    return np.flatnonzero(first_copy == np.arange(len(first_copy)))
