"""Localisation of photographs with COLMAP: triangulation from known poses, then an absolute pose for each query."""

import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pycolmap

from stitch_ros.geometry.se3 import invert_transform
from stitch_ros.perception.keypoint_objects.image import PinholeImage, undistort_image
from stitch_ros.sensors.transforms_file import Photograph
from stitch_ros.training.keypoints.views import compute_pose_distances

NEIGHBOUR_COUNT = 6  # A training image is matched with this many others, which is faster than matching all pairs.
MIN_MATCH_COUNT = 4


class ColmapSettings(NamedTuple):
    """The options that most affect COLMAP's speed and success."""

    first_octave: int
    peak_threshold: float
    uses_masks: bool
    max_error_px: float


# The fastest, COLMAP's default features, and the most sensitive, which also uses the background.
SETTINGS = (
    ColmapSettings(0, 0.02 / 3, True, 4.0),
    ColmapSettings(-1, 0.02 / 3, True, 4.0),
    ColmapSettings(-1, 0.0015, False, 8.0),
)


def locate_with_colmap(
    training: Sequence[Photograph], queries: Sequence[Photograph], settings: ColmapSettings, directory: Path
) -> tuple[list[np.ndarray | None], float]:
    """Return T_source_optical or None for each of `queries`, and the CPU seconds of COLMAP on one thread.

    `directory` is an empty one for COLMAP's files. Decoding and undistorting the photographs is not timed.
    """
    pycolmap.logging.minloglevel = pycolmap.logging.ERROR
    names = [f"{index:05}.png" for index in range(len(training) + len(queries))]
    cameras = [
        _write_image(photograph, directory, name, settings.uses_masks and index < len(training))
        for index, (photograph, name) in enumerate(zip([*training, *queries], names))
    ]
    poses, database_path = np.array([photograph.get_pose() for photograph in training]), directory / "database.db"
    start_s = time.process_time()
    sift = {"first_octave": settings.first_octave, "peak_threshold": settings.peak_threshold}
    pycolmap.extract_features(
        database_path,
        directory / "images",
        camera_mode=pycolmap.CameraMode.PER_IMAGE,
        reader_options={"camera_model": "PINHOLE", "mask_path": directory / "masks"},
        extraction_options={"num_threads": 1, "sift": sift},
    )
    reconstruction = pycolmap.Reconstruction()
    with pycolmap.Database.open(database_path) as database:
        images = [database.read_image_with_name(name) for name in names]
        for image, camera in zip(images, cameras):
            camera.camera_id = image.camera_id
            database.update_camera(camera)
    for image, camera, pose in zip(images, cameras, poses):
        reconstruction.add_camera_with_trivial_rig(camera)
        reconstruction.add_image_with_trivial_frame(
            pycolmap.Image(name=image.name, camera_id=image.camera_id, image_id=image.image_id),
            pycolmap.Rigid3d(invert_transform(pose)[:3]),
        )
    neighbours = np.argsort(compute_pose_distances(poses), axis=1)[:, 1 : NEIGHBOUR_COUNT + 1]
    _match_pairs(directory, [(names[a], names[b]) for a, row in enumerate(neighbours) for b in row], verify=True)
    options = {"num_threads": 1, "triangulation": {"ignore_two_view_tracks": False}}
    (directory / "model").mkdir()
    reconstruction = pycolmap.triangulate_points(
        reconstruction, database_path, directory / "images", directory / "model", options=options
    )
    _match_pairs(directory, list(product(names[len(training) :], names[: len(training)])), verify=False)
    with pycolmap.Database.open(database_path) as database:
        results = [
            _estimate_pose(database, reconstruction, image.image_id, camera, settings.max_error_px)
            for image, camera in zip(images[len(training) :], cameras[len(training) :])
        ]
    return results, time.process_time() - start_s


def _write_image(photograph: Photograph, directory: Path, name: str, uses_mask: bool) -> "pycolmap.Camera":
    """Write the undistorted image and its mask under `name`, and return its camera."""
    image, camera = photograph.load_image()
    pinhole, mask = PinholeImage.from_camera(image, camera), photograph.load_mask(camera) if uses_mask else None
    mask = np.ones_like(pinhole.grey) if mask is None else undistort_image(mask, camera)
    for path, pixels in (
        (directory / "images" / name, pinhole.grey),
        (directory / "masks" / f"{name}.png", 255 * mask),
    ):
        path.parent.mkdir(exist_ok=True)
        cv2.imwrite(str(path), pixels)
    (fx, _, cx), (_, fy, cy), _ = pinhole.K
    width, height = pinhole.size.tolist()
    parameters = [fx, fy, cx + 0.5, cy + 0.5]  # COLMAP's pixel centres are at halves.
    return pycolmap.Camera(model="PINHOLE", width=width, height=height, params=parameters, has_prior_focal_length=True)


def _match_pairs(directory: Path, pairs: list[tuple[str, str]], verify: bool) -> None:
    (pairs_path := directory / "pairs.txt").write_text("".join(f"{first} {second}\n" for first, second in pairs))
    pycolmap.match_image_pairs(
        directory / "database.db",
        matching_options={"num_threads": 1, "skip_geometric_verification": not verify},
        pairing_options={"match_list_path": pairs_path},
        verification_options={"min_num_inliers": 8 if verify else 1},
    )


def _estimate_pose(
    database: "pycolmap.Database",
    reconstruction: "pycolmap.Reconstruction",
    image_id: int,
    camera: "pycolmap.Camera",
    max_error_px: float,
) -> np.ndarray | None:
    pairs = {
        (int(own_index), point.point3D_id)
        for other_id in reconstruction.reg_image_ids()
        for own_index, other_index in database.read_matches(image_id, other_id)
        if (point := reconstruction.image(other_id).point2D(other_index)).has_point3D()
    }
    if len(pairs) < MIN_MATCH_COUNT:
        return None
    indices, point_ids = zip(*sorted(pairs))
    result = pycolmap.estimate_and_refine_absolute_pose(
        database.read_keypoints(image_id)[list(indices), :2].astype(float),
        np.array([reconstruction.point3D(point_id).xyz for point_id in point_ids]),
        camera,
        {"ransac": {"max_error": max_error_px, "random_seed": 0}},
    )
    return result and np.vstack([result["cam_from_world"].inverse().matrix(), [0, 0, 0, 1]])
