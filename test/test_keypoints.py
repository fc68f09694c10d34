"""Keypoint detection, description and scheduling."""

import cv2
import numpy as np
import pytest

from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.keypoints import normalise_descriptors
from stitch_ros.perception.keypoints.extractor import extract_keypoints
from stitch_ros.perception.keypoints.schedule import KeypointSchedule

CAMERA = Camera.from_fov(320, 240)


@pytest.fixture
def texture(rng):
    return cv2.resize(rng.integers(40, 200, (30, 40), np.uint8), (320, 240), interpolation=cv2.INTER_CUBIC)


def test_keypoints_follow_a_subpixel_shift_under_other_light(texture):
    shift_px = np.array([7.3, -4.6])
    shifted = cv2.warpAffine(texture, np.column_stack([np.eye(2), shift_px]), (320, 240), borderMode=cv2.BORDER_REFLECT)
    before, after = (
        extract_keypoints(texture, CAMERA),
        extract_keypoints(cv2.convertScaleAbs(shifted, alpha=0.6), CAMERA),
    )
    nearest = (normalise_descriptors(before.descriptors) @ normalise_descriptors(after.descriptors).T).argmax(axis=1)
    errors_px = np.linalg.norm((after.coordinates[nearest] - before.coordinates) * CAMERA.K[0, 0] - shift_px, axis=1)
    assert len(before) > 200 and (errors_px < 1).mean() > 0.5 and np.median(errors_px[errors_px < 1]) < 0.4


def test_masked_pixels_and_blank_images_give_no_keypoints(texture):
    mask = np.zeros_like(texture)
    mask[:, :160] = 3
    assert extract_keypoints(texture, CAMERA, mask=mask).coordinates[:, 0].min() > 0
    keypoints = extract_keypoints(np.full((240, 320, 3), 5, np.uint8), CAMERA)
    assert len(keypoints) == 0 and keypoints.brightness < 0.05


def test_images_are_selected_by_motion_or_by_time():
    schedule = KeypointSchedule()
    frames = [(0.0, SE2()), (0.1, SE2(0.1)), (0.2, SE2(0.3)), (0.3, SE2(0.3, 0, 0.4)), (0.4, None), (0.9, None)]
    assert [schedule.select_image(*frame) for frame in frames] == [True, False, True, True, False, True]
