"""The AprilTag baseline: a cube as large as the objects, with a tag36h11 on each vertical face."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import trimesh
from PIL import Image
from scipy.optimize import leastsq

from stitch_ros.benchmarks.config import OBJECT_SIZE_M
from stitch_ros.extras import require_extra
from stitch_ros.geometry.camera import Camera
from stitch_ros.geometry.se2 import SE2, fit_rigid_transform
from stitch_ros.simulation.scene import Shape

CUBE_SIZE_M = OBJECT_SIZE_M
CUBE_RADIUS_M = CUBE_SIZE_M / np.sqrt(2)
TAG_SIZE_M = 0.8 * CUBE_SIZE_M  # The black square is 8 cells wide, and its white margin is one cell.
FACE_COUNT, FACE_SIZE_PX = 4, 240
_DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)

type Detections = dict[int, np.ndarray]  # By tag id: the corners (4, 2) in pixels, clockwise from the top left.
type TagDetector = Callable[[np.ndarray], Detections]


def _compute_corners(face: int, size_m: float) -> np.ndarray:
    """Return the corners (4, 3), in the cube's frame, of a square of `size_m` at the centre of `face`."""
    right, up = size_m / 2 * np.array([[-1, 1, 1, -1], [1, 1, -1, -1]])
    xy = SE2(yaw=face * np.pi / 2).apply(np.column_stack([np.full(4, CUBE_SIZE_M / 2), right]))
    return np.column_stack([xy, CUBE_SIZE_M / 2 + up])


_TAG_CORNERS = np.array([_compute_corners(face, TAG_SIZE_M) for face in range(FACE_COUNT)])


def draw_tag(tag_id: int) -> np.ndarray:
    """Return the greyscale image of the tag `tag_id` with its white margin."""
    margin_px = FACE_SIZE_PX // 10
    tag = cv2.aruco.generateImageMarker(_DICTIONARY, tag_id, FACE_SIZE_PX - 2 * margin_px)
    return np.pad(tag, margin_px, constant_values=255)


def write_tag_cube(cube_index: int, directory: Path) -> Shape:
    """Write the mesh of a cube with the tag ids from 4 * `cube_index` into `directory`, and return its shape."""
    faces = range(FACE_COUNT)
    texture = np.hstack([draw_tag(FACE_COUNT * cube_index + face) for face in faces])
    uv = [((face + u) / FACE_COUNT, v) for face in faces for u, v in ((0, 1), (1, 1), (1, 0), (0, 0))]
    triangles = [4 * face + np.array(triangle) for face in faces for triangle in ((0, 2, 1), (0, 3, 2))]
    mesh = trimesh.Trimesh(np.vstack([_compute_corners(face, CUBE_SIZE_M) for face in faces]), triangles, process=False)
    mesh.visual = trimesh.visual.TextureVisuals(uv, image=Image.fromarray(texture).convert("RGB"))
    mesh.export(path := directory / f"cube{cube_index}.glb")
    return Shape(object=str(path), up="z")


def create_detectors() -> dict[str, TagDetector]:
    """Return OpenCV's detector and the AprilTag library's, each at its most accurate and at its fastest setting."""
    require_extra("tags")
    return {
        "OpenCV": _create_opencv_detector(cv2.aruco.CORNER_REFINE_SUBPIX),
        "OpenCV, AprilTag corners": _create_opencv_detector(cv2.aruco.CORNER_REFINE_APRILTAG),
        "AprilTag": _create_apriltag_detector(decimation=1.0),
        "AprilTag, decimated": _create_apriltag_detector(decimation=2.0),
    }


def locate_cubes(detect_tags: TagDetector, image: np.ndarray, camera: Camera) -> dict[int, SE2]:
    """Return T_cube_camera by cube index, from every face that `detect_tags` finds in the RGB `image`.

    `camera` must be level and free of distortion.
    """
    detections = detect_tags(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    poses = {}
    for cube_index in {tag_id // FACE_COUNT for tag_id in detections}:
        tag_ids = [tag_id for tag_id in detections if tag_id // FACE_COUNT == cube_index]
        points = np.vstack([_TAG_CORNERS[tag_id % FACE_COUNT] for tag_id in tag_ids]) - [0, 0, camera.mount.height_m]
        pixels = np.vstack([detections[tag_id] for tag_id in tag_ids])
        poses[cube_index] = fit_planar_pose(points, (camera.K[:2, 2] - pixels) / camera.K[0, 0])[0].inverse()
    return poses


def _create_opencv_detector(corner_refinement: int) -> TagDetector:
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = corner_refinement
    detector = cv2.aruco.ArucoDetector(_DICTIONARY, parameters)

    def detect_tags(grey_image: np.ndarray) -> Detections:
        corners, tag_ids, _ = detector.detectMarkers(grey_image)
        return {} if tag_ids is None else dict(zip(tag_ids.ravel().tolist(), np.reshape(corners, (-1, 4, 2))))

    return detect_tags


def _create_apriltag_detector(decimation: float) -> TagDetector:
    import pupil_apriltags

    detector = pupil_apriltags.Detector(quad_decimate=decimation)
    detector.tag_families = {}  # Otherwise its destructor frees them while the C library still uses them.
    # This library puts pixel centres at half-integer coordinates.
    return lambda grey_image: {tag.tag_id: tag.corners[[1, 0, 3, 2]] - 0.5 for tag in detector.detect(grey_image)}


def fit_planar_pose(points: np.ndarray, rays: np.ndarray) -> tuple[SE2, np.ndarray | None]:
    """Return the T_camera_cube that minimises the reprojection error of the tag corners `points` (N, 3).

    `rays` (N, 2) are their normalised image coordinates, leftward and upward. The second result is the pose's
    covariance (3, 3) for rays of unit variance, or None if it is singular.
    """
    tops, bottoms = (np.arange(len(rays)).reshape(-1, 4)[:, columns].ravel() for columns in ([0, 1], [3, 2]))
    depths = (points[tops, 2] - points[bottoms, 2]) / (rays[tops, 1] - rays[bottoms, 1])
    initial_pose = fit_rigid_transform(points[tops, :2], np.column_stack([depths, depths * rays[tops, 0]]))

    def compute_residuals(T_camera_cube: np.ndarray) -> np.ndarray:
        x, y = SE2(*T_camera_cube).apply(points[:, :2]).T
        return (np.array([y, points[:, 2]]) / x - rays.T).ravel()

    # leastsq has less overhead than least_squares, which matters because this baseline is timed.
    solution, covariance, *_ = leastsq(compute_residuals, np.array(initial_pose), full_output=True, ftol=1e-4)
    return SE2(*solution), covariance
