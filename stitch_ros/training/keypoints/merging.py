"""Extension of a keypoint model with the model of a further pass."""

import numpy as np

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, wrap_angle
from stitch_ros.geometry.se3 import invert_transform, lift_planar_pose
from stitch_ros.perception.keypoint_objects.detector import KeypointDetector, KeypointDetectorConfig
from stitch_ros.perception.keypoint_objects.model import KeypointModel
from stitch_ros.training.keypoints.assembly import limit_model_size, update_object_class
from stitch_ros.training.keypoints.from_bag import BagModel

MIN_AGREEING_FRAME_COUNT = 2
MAX_OFFSET, MAX_YAW_DIFFERENCE_RAD = 0.1, 0.06  # Between two frames that agree; the offset is in model sizes.


def merge_models(
    base: KeypointModel, addition: BagModel, camera: Camera, config: KeypointDetectorConfig
) -> KeypointModel:
    """Return `base` with the rows of `addition`, whose frames were taken by `camera`. The object's frame is kept.

    Raise InputError unless `base` is located consistently in those frames, at the position of the new model.
    """
    model, frames = addition
    T_new_world = invert_transform(np.array(model.metadata.T_source_object))
    detector, samples = KeypointDetector({base.kind.name: base}, config), []
    for image, T_world_optical in frames:
        for estimate in detector.estimate_poses(image, camera):
            T_new_base = T_new_world @ T_world_optical @ estimate.T_optical_object
            yaw, weight = np.arctan2(T_new_base[1, 0], T_new_base[0, 0]), 1 / np.trace(estimate.covariance[:3, :3])
            if np.linalg.norm(T_new_base[:3, :3] @ base.centre + T_new_base[:3, 3] - model.centre) < model.size:
                samples.append((*T_new_base[:3, 3], yaw, weight))
    values, weights = np.hsplit(np.reshape(samples, (-1, 5)), [4])
    differences = values - values[:, None]
    differences[..., 3] = wrap_angle(differences[..., 3])
    does_agree = np.linalg.norm(differences[..., :3], axis=2) < MAX_OFFSET * base.size
    does_agree &= np.abs(differences[..., 3]) < MAX_YAW_DIFFERENCE_RAD
    if does_agree.sum(axis=1).max(initial=0) < MIN_AGREEING_FRAME_COUNT:
        raise InputError(
            f"the existing model of {base.kind.name} is not located in this pass, so the two cannot be joined: check "
            "the box, and let the pass overlap the azimuths that the model covers by at least 10 degrees"
        )
    best = does_agree.sum(axis=1).argmax()
    x, y, z, yaw = values[best] + np.average(differences[best], axis=0, weights=weights[:, 0] * does_agree[best])
    model = model.change_frame(invert_transform(lift_planar_pose(SE2(x, y, yaw), z)))
    model.patches["view_index"] += len(base.views)
    tables = {name: np.concatenate([rows, model.tables[name]]) for name, rows in base.tables.items()}
    merged = update_object_class(limit_model_size(KeypointModel(base.metadata, **tables)), base.kind.fingerprint)
    return merged.update_metadata(pass_count=base.metadata.pass_count + 1, metrics=model.metadata.metrics)
