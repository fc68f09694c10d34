"""The bundle adjustment of every kept keyframe together with the calibration, which runs in a background thread."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.backend.factor_graph import FactorGraph
from stitch_ros.stitching.submaps.bundle_adjustment import ROBUST_CHI2, Linearisation, iterate
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.floor_constraint import compute_floor_informations
from stitch_ros.stitching.submaps.keyframes import build_problem
from stitch_ros.stitching.submaps.store import SubmapStore
from stitch_ros.stitching.submaps.window import SlidingWindow, add_to_priors

TRACKED_POSE_SIGMA = 0.01  # Fixed points without a range would leave the position free.


class GlobalAdjustment:
    """One solve, started on a copy of the keyframes of `window` and their points in `store`.

    It starts from `calibration`, and `prior` is what was known of that before these keyframes. It iterates once for
    each of `loss_scales`, which multiply the scale of the robust loss.
    """

    def __init__(
        self,
        window: SlidingWindow,
        store: SubmapStore,
        calibration: Calibration,
        prior: Calibration,
        tilt_sigma: float,
        loss_scales: tuple[float, ...],
    ) -> None:
        self._window, self._store, self._camera = window, store, calibration.nominal_camera
        self._keyframes = list(window.keyframes)
        self._problem, self._point_ids, self._points = build_problem(self._keyframes, store, calibration, tilt_sigma)
        is_fixed = self._points["is_fixed"]
        self._points["prior_information"][~is_fixed] = 0
        if is_fixed.any():
            self._problem.first_pose_information = TRACKED_POSE_SIGMA**-2
        self._problem.calibration_prior = prior.values, np.linalg.inv(prior.covariance)
        executor = ThreadPoolExecutor(1)
        self._future = executor.submit(self._solve, loss_scales)
        executor.shutdown(wait=False)

    def apply(self, graph: FactorGraph) -> Calibration:
        """Wait for the solve, write it to the store, the keyframes and `graph`, and return the calibration."""
        linearisation, problem, points, store = self._future.result(), self._problem, self._points, self._store
        old_submaps = [replace(submap, keyframe_poses=list(submap.keyframe_poses)) for submap in store.submaps]
        # Each submap follows its last adjusted keyframe, so that keyframes and points added since stay consistent.
        corrections = {
            keyframe.submap: SE2(*pose[:3].tolist()) @ keyframe.T_map_camera.inverse()
            for keyframe, pose in zip(self._keyframes, problem.poses, strict=True)
        }
        last_submap = self._keyframes[-1].submap
        corrections |= dict.fromkeys(store.submaps[last_submap.index + 1 :], corrections[last_submap])
        for submap, correction in corrections.items():
            store.move_submap(submap, correction @ submap.pose)
        for keyframe, pose in zip(self._keyframes, problem.poses, strict=True):
            keyframe.set_pose(pose)

        add_to_priors(points, problem, linearisation, self._window.start)
        points["mean"], points["covariance"] = problem.points, linearisation.point_covariances
        points["observation_count"] = store.points["observation_count"][self._point_ids]
        store.write_points(self._point_ids[~points["is_fixed"]], points[~points["is_fixed"]])
        store.update_scale_sigma(problem.lens.height_m)

        def correct_pose(submap_index: int, T_submap_camera: SE2) -> SE2:
            old_submap, submap = old_submaps[submap_index], store.submaps[submap_index]
            nearest = old_submap.find_nearest_keyframe(T_submap_camera)
            T_keyframe_camera = old_submap.keyframe_poses[nearest].inverse() @ T_submap_camera
            return submap.pose @ submap.keyframe_poses[nearest] @ T_keyframe_camera

        graph.replace_submap_sightings([submap.pose for submap in store.submaps], correct_pose)
        return Calibration(self._camera, problem.calibration, linearisation.calibration_covariance)

    def _solve(self, loss_scales: tuple[float, ...]) -> Linearisation:
        problem, linearisation = self._problem, None
        prior_informations, is_free = problem.prior_informations, ~self._points["is_fixed"]
        problem.prior_means = problem.prior_means * ~is_free[:, None]
        for loss_scale in loss_scales:
            if linearisation:  # The first iteration leaves the scale to the wheels.
                floor_informations = compute_floor_informations(
                    problem.points, linearisation.point_covariances, problem.first_keyframes, problem.lens.height_m
                )
                problem.prior_informations = prior_informations + is_free[:, None, None] * floor_informations
            self._points["mean"] = problem.points
            linearisation = iterate(problem, ROBUST_CHI2 * loss_scale)
        assert linearisation
        return linearisation
