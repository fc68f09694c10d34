"""The rectangle of the map in which the robot may drive."""

from typing import Annotated

from pydantic import AfterValidator

MAX_BOUNDS_SIZE_M = 100.0
MAX_COORDINATE_M = 1e7  # Large enough for UTM coordinates, and far from overflowing a cell index.


def _validate_bounds(bounds: tuple[float, ...]) -> tuple[float, ...]:
    """Return `bounds`, or raise ValueError if the rectangle is empty, not finite, too large or too distant."""
    x_min, y_min, x_max, y_max = bounds
    if not (0 < x_max - x_min <= MAX_BOUNDS_SIZE_M and 0 < y_max - y_min <= MAX_BOUNDS_SIZE_M):
        raise ValueError(
            f"must be [x min, y min, x max, y max] with sides of at most {MAX_BOUNDS_SIZE_M:g} m, got {list(bounds)}"
        )
    if max(map(abs, bounds)) > MAX_COORDINATE_M:
        raise ValueError(f"must be within {MAX_COORDINATE_M:g} m of the map's origin, got {list(bounds)}")
    return bounds


# x min, y min, x max, y max, in metres.
Bounds = Annotated[tuple[float, float, float, float], AfterValidator(_validate_bounds)]
