"""Connects objects that are never observed together, along the path of minimum summed error (section 2.2.4)."""

from collections.abc import Mapping

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, dijkstra, reconstruct_path

type PairwiseFits = Mapping[tuple[int, int], tuple[np.ndarray, float]]  # R^kl (5, 5) and its error, by (k, l).

_MIN_EDGE_WEIGHT = 1e-6  # SciPy treats a weight of zero as a missing edge.


def chain_stitching_matrices(pairs: PairwiseFits, reference_index: int) -> dict[int, np.ndarray]:
    """Return R (5, 5) to object `reference_index` from every object that `pairs` connect to it, by object index."""
    weights = np.zeros((1 + max([reference_index, *map(max, pairs)]),) * 2)
    for pair, (_, error) in pairs.items():
        weights[pair] = error + _MIN_EDGE_WEIGHT
    _, parents = dijkstra(weights, directed=False, indices=reference_index, return_predecessors=True)
    tree = reconstruct_path(weights, parents, directed=False)
    chained = {reference_index: np.eye(5)}
    for l in breadth_first_order(tree, reference_index, directed=False)[0][1:]:
        k = parents[l]
        chained[int(l)] = chained[k] @ (pairs[k, l][0] if (k, l) in pairs else np.linalg.inv(pairs[l, k][0]))
    return chained
