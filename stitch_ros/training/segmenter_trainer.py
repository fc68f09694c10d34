"""Training of a segmentation network. It needs only its own object's segments, so classes are independent."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits

from stitch_ros.perception.networks.segmentation import SegmentationModule
from stitch_ros.perception.segment import Segment
from stitch_ros.perception.segmenter import COARSE_STRIDE
from stitch_ros.training.copy_paste import CopyPasteDataset
from stitch_ros.training.optimiser import Optimiser, select_backend

COARSE_LOSS_WEIGHT = 0.4
LOSS_SCALE = 10  # Relative to the optimiser's gradient clipping.


def iterate_segmenter_training(
    network: SegmentationModule,
    segments: Sequence[Segment],
    focal_px: float,
    is_greyscale: bool,
    step_count: int,
    seed: int,
) -> Iterator[None]:
    """Train `network` in place on `segments` from a camera of `focal_px`, and yield after each of `step_count` steps.

    The generator uses `seed` but not torch's global random state, so it may run concurrently with other training.
    """
    backend = select_backend()
    dataset = CopyPasteDataset(segments, focal_px, step_count, np.random.default_rng([seed, 8]))
    network.to(backend.device)
    hidden_layers = [*network.down, *network.context, *network.up, network.merge]
    optimiser = Optimiser(network, hidden_layers, step_count, backend.dtype)
    for _ in range(step_count):
        images, masks = dataset.sample_batch(backend)
        with backend.autocast():
            inputs = images.mean(dim=3, keepdim=True).expand_as(images) if is_greyscale else images
            coarse_logits, fine_logits = network(inputs)
        fine_loss = binary_cross_entropy_with_logits(fine_logits.float(), masks)
        coarse_loss = binary_cross_entropy_with_logits(coarse_logits.float(), avg_pool2d(masks, COARSE_STRIDE))
        optimiser.take_step(LOSS_SCALE * (fine_loss + COARSE_LOSS_WEIGHT * coarse_loss))
        yield
