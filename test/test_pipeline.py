"""The frame loop: odometry lookup, clock offsets and the schedule of grid updates."""

import numpy as np
import pytest
from stitching_fixture import create_row

from stitch_ros.geometry.grid import Grid
from stitch_ros.geometry.se2 import SE2
from stitch_ros.interfaces.estimate import EstimateState
from stitch_ros.pipeline import GRID_PERIOD_FRAMES, SlamPipeline
from stitch_ros.stitching.mapping.occupancy_map import OccupancyMap

FRAME_PERIOD_NS = 100_000_000
START_NS = 1_000_000_000_000


def compute_pose(time_ns):
    """A trajectory with varying velocity, without which a time offset is unobservable."""
    time_s = (time_ns - START_NS) / 1e9
    return SE2(0.2 * np.sin(0.7 * time_s), 0.6 * (1 - np.cos(0.4 * time_s)), 0.3 * np.sin(1.1 * time_s))


def run_with_offset(run, offset_ns, frame_count):
    """Process frames whose odometry is stamped `offset_ns` late. It arrives 0.4 s ahead of each frame."""
    pipeline, results = SlamPipeline(run.stitcher), []
    for index in range(-30, frame_count):
        time_ns = START_NS + index * FRAME_PERIOD_NS
        lead_time_ns = time_ns + 4 * FRAME_PERIOD_NS
        pipeline.odometry.add_pose(lead_time_ns + offset_ns, compute_pose(lead_time_ns))
        if index >= 0:
            results.append(pipeline.process_frame(time_ns, run.generate_sightings(compute_pose(time_ns)), run.camera))
    return pipeline, results


def test_small_time_offset_is_compensated_and_reported(rng):
    pipeline, results = run_with_offset(create_row(rng), 100_000_000, 150)
    assert pipeline.odometry.time_offset_ns == pytest.approx(100_000_000, abs=10_000_000)
    assert any("+0.10 s" in warning for result in results for warning in result.warnings)
    assert results[-1].estimate.state is not EstimateState.LOST
    names = [landmark.object_class.name for landmark in pipeline.localiser.landmarks]
    assert len(names) == len(set(names)) >= 2


@pytest.mark.parametrize("offset_s", [-1.0, 1.0, 1.7, 86400.0])
def test_large_time_offset_is_lost_with_a_message_about_clocks(rng, offset_s):
    pipeline, results = run_with_offset(create_row(rng), round(offset_s * 1e9), 150)
    for result in results[-80:]:
        assert result.estimate.state is EstimateState.LOST and "clock" in result.estimate.reason
        assert result.odometry_error == result.estimate.reason and not result.events
    names = [landmark.object_class.name for landmark in pipeline.localiser.landmarks]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("grid_size, expected", [(100, [True] * 4), (600, [True, False] * 2)])
def test_large_grid_alternates_complete_and_local_updates(rng, grid_size, expected):
    run, updates = create_row(rng), []
    run.stitcher.map.occupancy = OccupancyMap(Grid(np.zeros((grid_size,) * 2, np.int8), np.full(2, -grid_size // 2)))
    pipeline = SlamPipeline(run.stitcher)
    for time_ns in range(0, 4 * GRID_PERIOD_FRAMES * FRAME_PERIOD_NS, FRAME_PERIOD_NS):
        pipeline.odometry.add_pose(START_NS + time_ns, SE2())
        pipeline.process_frame(START_NS + time_ns, [], run.camera)
        updates.append(pipeline.get_grid_update())
    due = updates[::GRID_PERIOD_FRAMES]
    assert [update.is_complete for update in due] == expected and updates.count(None) == len(updates) - len(due)
    for update in due:
        window = pipeline.get_occupancy_grid().crop(update.grid.origin_cell, update.grid.size, fill_value=-1)
        np.testing.assert_array_equal(update.grid.cells, window.cells)
