"""An incremental factor graph of keyframes, objects, submaps, their sightings and the odometry between keyframes."""

from array import array
from collections.abc import Callable, Mapping, Sequence

import gtsam
import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.geometry.viewpoint import Viewpoint
from stitch_ros.stitching.frontend.odometry import RelativePose

# The graph is also recorded as tables, which the map file stores under these names.
ROW_WIDTHS = {
    "keyframes": 15,  # Initial estimate (3), motion from the previous keyframe (3), its covariance (9).
    "objects": 4,  # Initial estimate (3), and whether sightings measure its yaw.
    "sightings": 15,  # Keyframe index, object key, dimension count, viewpoint (3), covariance (9).
    "submaps": 3,  # Initial estimate.
    "submap_sightings": 14,  # Keyframe index, submap index, T_submap_camera (3), covariance in the camera's axes (9).
}
_RELINEARISATION_THRESHOLD = 0.02
_RELINEARISATION_PERIOD = 30  # In updates. The check visits the whole graph, and the initial estimates are accurate.
_WILDFIRE_THRESHOLD = 1e-4  # The default of 1e-3 leaves landmarks up to 1 mm and 1 mrad from the solution.
_CONVERGENCE_ITERATION_COUNT = 6
_MIN_MOTION_COVARIANCE = 1e-7 * np.eye(3)
_ORIGIN_SIGMA = 1e-3
_YAW_PRIOR_SIGMAS = (100.0, 100.0, 0.1)  # Constrains only the yaw, which no sighting of a symmetric object measures.


class FactorGraph:
    """An iSAM2 problem, either empty or rebuilt from the `tables` that `export_rows` returned."""

    def __init__(self, tables: Mapping[str, np.ndarray] | None = None) -> None:
        self._rebuild(tables)

    def _rebuild(self, tables: Mapping[str, np.ndarray] | None) -> None:
        parameters = gtsam.ISAM2Params()
        parameters.setRelinearizeThreshold(_RELINEARISATION_THRESHOLD)
        parameters.relinearizeSkip = _RELINEARISATION_PERIOD
        parameters.setOptimizationParams(gtsam.ISAM2GaussNewtonParams(_WILDFIRE_THRESHOLD))
        parameters.setFactorization("QR")  # Cholesky fails when millimetre sigmas are chained over hundreds of metres.
        parameters.enablePartialRelinearizationCheck = True
        self._solver = gtsam.ISAM2(parameters)
        self._new_factors, self._new_values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        self._tables = {name: array("d") for name in ROW_WIDTHS}
        self._latest_keyframe_by_key: dict[int, int] = {}
        if tables and len(tables["keyframes"]):
            self._import_rows(tables)

    def count_rows(self, table_name: str) -> int:
        """Return the number of rows in `table_name`, a key of ROW_WIDTHS."""
        return len(self._tables[table_name]) // ROW_WIDTHS[table_name]

    def export_rows(self) -> dict[str, np.ndarray]:
        """Return a copy of every table of ROW_WIDTHS."""
        return {name: np.array(self._tables[name]).reshape(-1, width) for name, width in ROW_WIDTHS.items()}

    def add_keyframe(self, initial_pose: SE2, motion: RelativePose) -> int:
        """Add a keyframe at T_map_camera `initial_pose`, reached by `motion` from the previous one. Return its index.

        The first keyframe is fixed by a prior, which defines the map frame.
        """
        index = self.count_rows("keyframes")
        symbol, value = _to_keyframe_symbol(index), gtsam.Pose2(*initial_pose)
        self._tables["keyframes"].extend([*initial_pose, *motion.step, *motion.covariance.flat])
        self._new_values.insert(symbol, value)
        if index:
            noise = _create_noise_model(motion.covariance + _MIN_MOTION_COVARIANCE)
            factor = gtsam.BetweenFactorPose2(_to_keyframe_symbol(index - 1), symbol, gtsam.Pose2(*motion.step), noise)
        else:
            factor = gtsam.PriorFactorPose2(symbol, value, gtsam.noiseModel.Isotropic.Sigma(3, _ORIGIN_SIGMA))
        self._new_factors.add(factor)
        return index

    def add_object(self, initial_pose: SE2, is_oriented: bool) -> int:
        """Add an object at T_map_object `initial_pose` and return its key. `is_oriented`: sightings measure its yaw."""
        key = self.count_rows("objects")
        symbol, value = _to_object_symbol(key), gtsam.Pose2(*initial_pose)
        self._tables["objects"].extend([*initial_pose, is_oriented])
        self._new_values.insert(symbol, value)
        if not is_oriented:
            noise = gtsam.noiseModel.Diagonal.Sigmas(_YAW_PRIOR_SIGMAS)
            self._new_factors.add(gtsam.PriorFactorPose2(symbol, value, noise))
        return key

    def add_sighting(
        self, keyframe_index: int, key: int, dimension_count: int, viewpoint: Viewpoint, covariance: np.ndarray
    ) -> None:
        """Add the measurement `viewpoint`, with `covariance` (3, 3), of object `key` from keyframe `keyframe_index`.

        `dimension_count` is 3, or 2 if the azimuth is not measured.
        """
        self._tables["sightings"].extend([keyframe_index, key, dimension_count, *viewpoint, *covariance.flat])
        self._latest_keyframe_by_key[key] = keyframe_index
        keyframe_symbol, object_symbol = _to_keyframe_symbol(keyframe_index), _to_object_symbol(key)
        if dimension_count == 3:
            jacobian = np.linalg.inv(viewpoint.compute_camera_jacobian())
            noise = _create_noise_model(jacobian @ covariance @ jacobian.T)
            factor = gtsam.BetweenFactorPose2(object_symbol, keyframe_symbol, gtsam.Pose2(*viewpoint.to_pose()), noise)
        else:
            jacobian = np.array([[0, 1, 0], [viewpoint.range_m, 0, 0]])
            noise = _create_noise_model(jacobian @ covariance @ jacobian.T)
            bearing = gtsam.Rot2(viewpoint.bearing)
            factor = gtsam.BearingRangeFactorPose2(keyframe_symbol, object_symbol, bearing, viewpoint.range_m, noise)
        self._new_factors.add(factor)

    def add_submap(self, initial_pose: SE2) -> None:
        """Add the next submap, at T_map_submap `initial_pose`."""
        self._new_values.insert(_to_submap_symbol(self.count_rows("submaps")), gtsam.Pose2(*initial_pose))
        self._tables["submaps"].extend(initial_pose)

    def add_submap_sighting(self, keyframe_index: int, submap_index: int, T_submap_camera: RelativePose) -> None:
        """Add the pose `T_submap_camera` of keyframe `keyframe_index` in submap `submap_index`."""
        pose, covariance = T_submap_camera.step, T_submap_camera.covariance
        self._tables["submap_sightings"].extend([keyframe_index, submap_index, *pose, *covariance.flat])
        symbols = _to_submap_symbol(submap_index), _to_keyframe_symbol(keyframe_index)
        self._new_factors.add(gtsam.BetweenFactorPose2(*symbols, gtsam.Pose2(*pose), _create_noise_model(covariance)))

    def replace_submap_sightings(self, submap_poses: Sequence[SE2], correct_pose: Callable[[int, SE2], SE2]) -> None:
        """Measure the submaps again after a bundle adjustment has moved them to `submap_poses`, and optimise.

        `correct_pose(submap_index, T_submap_camera)` returns the adjusted T_map_camera of a sighting.
        """
        tables, keyframe_poses = self.export_rows(), dict[int, SE2]()
        for row in tables["submap_sightings"]:
            keyframe_index, submap_index = int(row[0]), int(row[1])
            if keyframe_index not in keyframe_poses:
                keyframe_poses[keyframe_index] = correct_pose(submap_index, SE2(*row[2:5].tolist()))
                tables["keyframes"][keyframe_index, :3] = tuple(keyframe_poses[keyframe_index])
            row[2:5] = tuple(submap_poses[submap_index].inverse() @ keyframe_poses[keyframe_index])
        tables["submaps"][:] = np.reshape([tuple(pose) for pose in submap_poses], (-1, 3))[: len(tables["submaps"])]
        self._rebuild(tables)

    def optimise(self, relinearise: bool = False) -> None:
        """Incorporate all additions. With `relinearise`, also iterate over the whole graph, as a loop closure needs."""
        self._solver.update(self._new_factors, self._new_values)
        self._new_factors, self._new_values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        if relinearise:
            parameters = gtsam.ISAM2UpdateParams()
            parameters.force_relinearize = True
            for _ in range(_CONVERGENCE_ITERATION_COUNT - 1):
                self._solver.update(self._new_factors, self._new_values, parameters)

    def get_keyframe_pose(self, index: int) -> SE2:
        """Return the optimised T_map_camera of keyframe `index`."""
        return self._get_pose(_to_keyframe_symbol(index))

    def get_latest_keyframe_pose(self) -> SE2:
        """Return the optimised T_map_camera of the latest keyframe."""
        return self.get_keyframe_pose(self.count_rows("keyframes") - 1)

    def get_object_pose(self, key: int) -> SE2:
        """Return the optimised T_map_object of object `key`."""
        return self._get_pose(_to_object_symbol(key))

    def get_submap_pose(self, index: int) -> SE2:
        """Return the optimised T_map_submap of submap `index`."""
        return self._get_pose(_to_submap_symbol(index))

    def compute_object_covariance(self, key: int) -> np.ndarray:
        """Return the marginal covariance (3, 3) of object `key`, along the object's axes."""
        return self._solver.marginalCovariance(_to_object_symbol(key))

    def compute_joint_covariance(self, keys: Sequence[int]) -> np.ndarray:
        """Return the joint marginal covariance (3N, 3N) of the objects `keys`, in that order, each along its axes."""
        return self._compute_joint_marginal([_to_object_symbol(key) for key in keys])

    def compute_relative_pose(self, key: int, T_map_camera: SE2, reference_key: int) -> RelativePose:
        """Return `T_map_camera` in the frame of object `key`.

        Its covariance is the graph's, between that object and the latest keyframe that observed `reference_key`.
        """
        symbols = [_to_object_symbol(key), _to_keyframe_symbol(self._latest_keyframe_by_key[reference_key])]
        covariance = self._compute_joint_marginal(symbols)
        T_map_keyframe = self._get_pose(symbols[1])
        T_object_keyframe = self.get_object_pose(key).inverse() @ T_map_keyframe
        jacobian = np.hstack([-T_object_keyframe.inverse().adjoint(), np.eye(3)])
        keyframe_pose = RelativePose(T_object_keyframe, jacobian @ covariance @ jacobian.T)
        return keyframe_pose.compose(RelativePose(T_map_keyframe.inverse() @ T_map_camera))

    def _compute_joint_marginal(self, symbols: list[int]) -> np.ndarray:
        marginal = self._solver.jointMarginalCovariance(symbols)
        return np.block([[marginal.at(row, column) for column in symbols] for row in symbols])

    def _get_pose(self, symbol: int) -> SE2:
        pose = self._solver.calculateEstimatePose2(symbol)
        return SE2(pose.x(), pose.y(), pose.theta())

    def _import_rows(self, tables: Mapping[str, np.ndarray]) -> None:
        for row in tables["keyframes"]:
            self.add_keyframe(SE2(*row[:3].tolist()), RelativePose(SE2(*row[3:6].tolist()), row[6:].reshape(3, 3)))
        for row in tables["objects"]:
            self.add_object(SE2(*row[:3].tolist()), bool(row[3]))
        for row in tables["sightings"]:
            self.add_sighting(int(row[0]), int(row[1]), int(row[2]), Viewpoint(*row[3:6]), row[6:].reshape(3, 3))
        for row in tables["submaps"]:
            self.add_submap(SE2(*row.tolist()))
        for row in tables["submap_sightings"]:
            T_submap_camera = RelativePose(SE2(*row[2:5].tolist()), row[5:].reshape(3, 3))
            self.add_submap_sighting(int(row[0]), int(row[1]), T_submap_camera)
        self.optimise(relinearise=True)


def _create_noise_model(covariance: np.ndarray) -> gtsam.noiseModel.Gaussian:
    return gtsam.noiseModel.Gaussian.Covariance(covariance, False)


def _to_keyframe_symbol(index: int) -> int:
    return gtsam.symbol("x", index)


def _to_object_symbol(key: int) -> int:
    return gtsam.symbol("o", key)


def _to_submap_symbol(index: int) -> int:
    return gtsam.symbol("s", index)
