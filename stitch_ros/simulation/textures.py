"""Floor and wall textures of `realistic` mode.

They share no code with the backgrounds on which segmenters are trained, so that tests on them are independent.
"""

from typing import NamedTuple

import cv2
import numpy as np

from stitch_ros.simulation.scene import Bounds

TEXTURE_SIZE_PX = 256
WALL_MARGIN_M = 1.6  # From the drivable bounds to the walls; clutter is placed in this margin.


class RoomTextures(NamedTuple):
    """A rectangular room. Each RGB texture repeats every two metres."""

    floor: np.ndarray
    walls: list[np.ndarray]
    corners: np.ndarray  # (2, 2): the minimum x and y of the walls, then the maximum.

    @staticmethod
    def sample_random(bounds: Bounds, rng: np.random.Generator) -> "RoomTextures":
        """Return a room around the drivable `bounds`, with textures drawn from `rng`."""
        floor = (_draw_planks, _draw_tiles, _draw_carpet)[rng.integers(3)](rng)
        walls = [_add_posters((_draw_bricks, _draw_tiles, _draw_carpet)[rng.integers(3)](rng), rng) for _ in range(4)]
        return RoomTextures(floor, walls, np.reshape(bounds, (2, 2)) + np.array([[-WALL_MARGIN_M], [WALL_MARGIN_M]]))


def _draw_blocks(
    rgb: np.ndarray, column_count: int, row_count: int, row_offset: float, rng: np.random.Generator
) -> np.ndarray:
    """Return rows of blocks with random shades of `rgb`, joints and grain. `row_offset` is in block lengths."""
    y, x = np.mgrid[:TEXTURE_SIZE_PX, :TEXTURE_SIZE_PX] / TEXTURE_SIZE_PX
    row = y * row_count
    column = (x * column_count + row_offset * np.floor(row)) % column_count
    shade = rng.uniform(0.8, 1.15, (row_count, column_count))[row.astype(int), column.astype(int)]
    is_joint = (row % 1 * TEXTURE_SIZE_PX < row_count) | (column % 1 * TEXTURE_SIZE_PX < column_count)
    grain = cv2.resize(rng.normal(1, 0.05, (TEXTURE_SIZE_PX // 2, 24)), (TEXTURE_SIZE_PX, TEXTURE_SIZE_PX))
    return np.clip(rgb * (np.where(is_joint, 0.55, shade) * grain)[..., None], 0, 255).astype(np.uint8)


def _draw_planks(rng: np.random.Generator) -> np.ndarray:
    return _draw_blocks(np.array([190, 145, 95]) * rng.uniform(0.6, 1.2), 2, 14, 0.37, rng)


def _draw_bricks(rng: np.random.Generator) -> np.ndarray:
    return _draw_blocks(np.array([175, 105, 85]) * rng.uniform(0.8, 1.2), 9, 26, 0.5, rng)


def _draw_tiles(rng: np.random.Generator) -> np.ndarray:
    return _draw_blocks(rng.uniform(120, 220) + rng.normal(0, 15, 3), 6, 6, 0.0, rng)


def _draw_carpet(rng: np.random.Generator) -> np.ndarray:
    speckle = cv2.resize(rng.normal(1, 0.12, (96, 96)), (TEXTURE_SIZE_PX, TEXTURE_SIZE_PX))
    return np.clip((rng.uniform(90, 200) + rng.normal(0, 25, 3)) * speckle[..., None], 0, 255).astype(np.uint8)


def _add_posters(wall: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for x, y in rng.integers(TEXTURE_SIZE_PX - 50, size=(2, 2)):
        wall[y : y + 50, x : x + 40] = cv2.resize(rng.integers(256, size=(4, 3, 3), dtype=np.uint8), (40, 50))
    return wall
