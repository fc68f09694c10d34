"""Azimuth estimation on turntable photographs in COIL-100's layout: `NAME__DEGREES.png`, on a dark background."""

from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import wrap_angle
from stitch_ros.geometry.viewpoint import ViewpointArray
from stitch_ros.perception.segment import Segment, split_segments
from stitch_ros.training.config import TrainingConfig
from stitch_ros.training.dataset import build_crop_dataset
from stitch_ros.training.network_trainer import predict_viewpoints, train_network

BORDER_PX = 8
FOREGROUND_THRESHOLD = 20  # Grey levels above the background.


def measure_azimuth_error_deg(directory: Path, config: TrainingConfig) -> float:
    """Train with `config` on every second photograph in `directory`, and return the median error on the others.

    The photographs were rescaled individually and have no odometry, so the turntable's angle is the only label.
    """
    paths = sorted(directory.glob("*__*.png"), key=_parse_azimuth_deg)
    if len(paths) < 2:
        raise InputError(f"{directory} needs at least two photographs named NAME__DEGREES.png, and has {len(paths)}")
    azimuths = np.radians([_parse_azimuth_deg(path) for path in paths])
    segments = [_load_segment(path) for path in paths]
    height, width = np.add(cv2.imread(str(paths[0])).shape[:2], 2 * BORDER_PX)
    camera, rng = Camera.from_fov(width, height, vertical_fov_deg=20), np.random.default_rng(0)
    dataset = build_crop_dataset(segments[::2], camera, config.crop_count // len(paths), rng)
    labels = ViewpointArray(np.zeros_like(azimuths[::2]), np.zeros_like(azimuths[::2]), azimuths[::2])
    network = train_network(dataset, labels, config.step_count, seed=0)
    estimated, _ = predict_viewpoints(network, build_crop_dataset(segments[1::2], camera, 1, rng))
    return float(np.degrees(np.median(np.abs(wrap_angle(estimated.azimuth - azimuths[1::2])))))


def _parse_azimuth_deg(path: Path) -> float:
    try:
        return float(path.stem.rpartition("__")[2])
    except ValueError:
        raise InputError(f"{path} is not named NAME__DEGREES.png") from None


def _load_segment(path: Path) -> Segment:
    image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    background = np.median(image[[0, 0, -1, -1], [0, -1, 0, -1]], axis=0)
    is_foreground = (image - background).max(axis=2) > FOREGROUND_THRESHOLD
    mask = ndimage.binary_fill_holes(ndimage.binary_opening(is_foreground)).astype(np.uint8)
    return split_segments(np.pad(image, [(BORDER_PX,) * 2] * 2 + [(0, 0)], "edge"), np.pad(mask, BORDER_PX))[0]
