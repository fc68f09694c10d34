"""The paper's mapping method on our sightings, as a baseline for the joint solve: closed-form pairs, chained."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from stitch_ros.benchmarks.papers.closed_forms import solve_R
from stitch_ros.geometry.representation import from_latent, to_latent
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.sighting import Sighting
from stitch_ros.paper.chaining import chain_stitching_matrices

MIN_SHARED_VIEW_COUNT = 5


def build_chained_map(frames: Iterable[Sequence[Sighting]], class_names: Sequence[str]) -> dict[str, SE2]:
    """Return the poses, relative to the first of `class_names`, of all that chained pairs in `frames` connect."""
    latent_pairs = defaultdict(list)
    for sightings in frames:
        latents = {
            class_names.index(str(sighting.kind)): sighting.z
            for sighting in sightings
            if sighting.is_trusted and sighting.symmetry == 1
        }
        for k, l in combinations(sorted(latents), 2):
            latent_pairs[k, l].append((latents[k], latents[l]))
    fits = {pair: solve_R(*np.swapaxes(z, 0, 1)) for pair, z in latent_pairs.items() if len(z) >= MIN_SHARED_VIEW_COUNT}
    matrices = chain_stitching_matrices(fits, 0)
    return {class_names[index]: from_latent(R @ to_latent(SE2())) for index, R in matrices.items()}
