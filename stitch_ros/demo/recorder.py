"""Records a demo, and writes its metrics, trajectories and images."""

import json
import time
from collections import defaultdict, deque
from dataclasses import asdict
from pathlib import Path

import numpy as np

from stitch_ros.demo.alignment import compute_aligned_rmse
from stitch_ros.demo.goal_metrics import GoalRun, summarise_goal_runs
from stitch_ros.geometry.grid import Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import Estimate
from stitch_ros.interfaces.sighting import ObjectClass
from stitch_ros.interfaces.tum import format_tum
from stitch_ros.io.files import check_writable, write_atomically, write_image
from stitch_ros.simulation.simulator import START_TIME_S, Simulator
from stitch_ros.visualisation.map_image import MapView, draw_demo_frame, draw_map

FRAME_BUFFER_SIZE = 200_000  # Nearly four hours at 15 Hz.
MAX_GIF_FRAME_COUNT, RESULT_FRAME_COUNT = 200, 10
MAX_MAP_IMAGE_SIZE_PX = (1200, 900)
OUTPUT_FILE_NAMES = ("map.png", "run.gif", "report.json", "estimate.tum", "truth.tum")


class DemoRecorder:
    """Records a demo in `simulator`. It writes to `output_directory`, if given, only in `write_results`.

    The caller keeps `runs` up to date, and `objects`, `grid` and `map_points` (N, 2), which are in the map frame.
    """

    def __init__(self, simulator: Simulator, output_directory: Path | None) -> None:
        self._simulator, self._output_directory = simulator, output_directory
        self._T_map_world = simulator.T_world_start.inverse()
        self.runs: list[GoalRun] = []
        self.objects: dict[int, tuple[ObjectClass, SE2]] = {}
        self.grid: Grid | None = None
        self.map_points: np.ndarray | None = None
        self._ground_truth: deque[tuple[float, SE2]] = deque(maxlen=FRAME_BUFFER_SIZE)
        self._estimates: deque[Estimate] = deque(maxlen=FRAME_BUFFER_SIZE)
        self._goals: list[SE2] = []
        self._goal_image: np.ndarray | None = None
        self._first_goal_time_s = 0.0
        self._first_pose_unix_s: float | None = None
        self._gif_frames: list[np.ndarray] = []
        self._gif_stride = 4
        if output_directory:
            for file_name in OUTPUT_FILE_NAMES:
                check_writable(output_directory / file_name)
        self.record_ground_truth()

    def record_ground_truth(self) -> None:
        """Record the base's true pose at the simulator's current frame."""
        self._ground_truth.append((self._simulator.time_s, self._simulator.cart.T_world_base))

    def record_estimate(self, estimate: Estimate) -> None:
        """Record `estimate`, unless it is no newer than the previous one."""
        self._first_pose_unix_s = self._first_pose_unix_s or time.time()
        if not self._estimates or estimate.time_s > self._estimates[-1].time_s:
            self._estimates.append(estimate)

    def record_goal(self, T_world_base: SE2) -> None:
        """Record that navigation to the goal `T_world_base` starts now."""
        self._first_goal_time_s = self._first_goal_time_s or self._simulator.time_s
        self._goals.append(self._T_map_world @ T_world_base)
        self._goal_image = self._simulator.render_with_labels(T_world_base)[0]

    @property
    def is_overlay_due(self) -> bool:
        """Whether the current frame belongs in the animation."""
        return self._simulator.frame_index % self._gif_stride == 0

    def record_overlay(self, overlay: np.ndarray, task_text: str, is_result: bool = False) -> None:
        """Add the encoder's RGB `overlay` and `task_text` to the animation, whose frame rate halves when it is full.

        If `is_result`, the frame shows how a goal has ended, and the animation pauses on it.
        """
        state = self._estimates[-1].state if self._estimates else "starting"
        caption = f"{self._simulator.time_s - START_TIME_S:.1f} s  |  {state}  |  {task_text}"
        frame = draw_demo_frame(overlay, self._goal_image, self._create_map_view(), caption)
        self._gif_frames += [frame] * (RESULT_FRAME_COUNT if is_result else 1)
        if len(self._gif_frames) > MAX_GIF_FRAME_COUNT:
            self._gif_frames, self._gif_stride = self._gif_frames[::2], 2 * self._gif_stride

    def write_results(self) -> str:
        """Write the output files, and return the metrics as a table. Without any estimate, nothing is written."""
        if not self._estimates:
            return "the demo ended before its first pose"
        metrics = self._compute_metrics()
        lines = [
            "",
            *(f"{name:<18}{value:>8.{0 if isinstance(value, int) else 2}f}" for name, value in metrics.items()),
        ]
        if self._output_directory:
            self._write_files(self._output_directory, metrics)
            *first_names, last_name = OUTPUT_FILE_NAMES
            lines += ["", f"{', '.join(first_names)} and {last_name} are in {self._output_directory}"]
        return "\n".join(lines)

    def _compute_metrics(self) -> dict[str, float]:
        simulator = self._simulator
        metrics = {
            "objects_mapped": len(self.objects),
            **({} if self.map_points is None else {"points_mapped": len(self.map_points)}),
            **summarise_goal_runs(self.runs),
            "collisions": simulator.cart.collision_count,
        }
        poses_by_time = {round(time_s, 4): pose for time_s, pose in self._ground_truth}
        position_pairs: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        for estimate in self._estimates:
            if pose := poses_by_time.get(round(estimate.time_s, 4)):
                name = "pose_rmse_cm" if estimate.time_s >= self._first_goal_time_s else "mapping_rmse_cm"
                position_pairs[name].append((estimate.pose.position, pose.position))
        for name, pairs in position_pairs.items():
            metrics[name] = 100 * compute_aligned_rmse(*np.swapaxes(pairs, 0, 1))
        elapsed_s = time.time() - (self._first_pose_unix_s or 0)
        metrics["realtime_factor"] = simulator.frame_index / simulator.config.rate_hz / elapsed_s
        metrics["encoded_pct"] = min(100.0, 100 * len(self._estimates) / max(len(self._ground_truth) - 1, 1))
        return metrics

    def _create_map_view(self) -> MapView:
        simulator, bounds = self._simulator, self._simulator.scene.drivable_bounds
        outlines = simulator.world.compute_world_footprints()
        if building := simulator.world.building:
            outlines = [self._T_map_world.apply(points) for points in (*outlines, *building.floor_plan.contours)]
            points = np.vstack(outlines)
            bounds = (*points.min(axis=0), *points.max(axis=0))
        return MapView(bounds, self.grid, self.objects, self._estimates, self._goals, outlines, self.map_points)

    def _write_files(self, directory: Path, metrics: dict[str, float]) -> None:
        report = {
            **metrics,
            "first_pose_unix_s": self._first_pose_unix_s,
            "goals": [asdict(run) for run in self.runs],
            "settings": self._simulator.config.model_dump(),
        }
        map_image = draw_map(self._create_map_view(), *MAX_MAP_IMAGE_SIZE_PX)
        estimate_text = format_tum((estimate.time_s, estimate.pose) for estimate in self._estimates)
        write_atomically(directory / "report.json", json.dumps(report, indent=2).encode() + b"\n")
        write_atomically(directory / "estimate.tum", estimate_text.encode())
        write_atomically(directory / "truth.tum", format_tum(self._ground_truth).encode())
        write_image(directory / "map.png", map_image)
        if self._gif_frames:
            write_image(directory / "run.gif", *self._gif_frames)
