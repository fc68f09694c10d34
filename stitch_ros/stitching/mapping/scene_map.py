"""Everything that a map consists of."""

from dataclasses import dataclass, field
from typing import Self
from uuid import uuid4

from stitch_ros.geometry.se2 import SE2
from stitch_ros.stitching.backend.factor_graph import FactorGraph
from stitch_ros.stitching.mapping.landmarks import Landmarks
from stitch_ros.stitching.mapping.occupancy_map import OccupancyMap
from stitch_ros.stitching.mapping.places import Places
from stitch_ros.stitching.submaps.calibration import Calibration
from stitch_ros.stitching.submaps.store import Submap, SubmapStore


@dataclass(eq=False)
class SceneMap:
    """The landmarks, the graph that determines their poses, and the occupancy grid, in one frame."""

    landmarks: Landmarks
    graph: FactorGraph
    occupancy: OccupancyMap
    id: str  # Poses in maps with different ids cannot be compared.
    submaps: SubmapStore = field(default_factory=SubmapStore)
    calibration: Calibration | None = None  # Of the camera that last extended the submaps.
    places: Places = field(default_factory=Places)
    revision: int = 0  # Incremented when the landmarks, the graph or the places change. It is not stored.

    @classmethod
    def create_empty(cls) -> Self:
        """Return an empty map with a new id."""
        return cls(Landmarks(), FactorGraph(), OccupancyMap(), uuid4().hex)

    @property
    def is_empty(self) -> bool:
        """Whether the map contains nothing to localise by."""
        return not (len(self.landmarks) or self.submaps.has_geometry)

    def get_anchor_submaps(self) -> list[Submap]:
        """Return the submaps that are in the graph. Only those are saved and never removed."""
        return self.submaps.submaps[: self.graph.count_rows("submaps")]

    def get_place_poses(self) -> dict[str, SE2]:
        """Return T_map_base of each named place."""
        return {name: place.pose.get_map_pose(self.submaps) for name, place in self.places.items()}
