"""Random scene layouts."""

from collections.abc import Sequence

import numpy as np

from stitch_ros.simulation.scene import Placement, Scene, Shape

ROW_SPACING_M = 1.2
MIN_OBJECT_SPACING_M = 1.1
BOUNDS_MARGIN_M = 1.2
CLUTTER_GAP_M = 0.8


def create_placement(shape: Shape, x: float, y: float, rng: np.random.Generator) -> Placement:
    """Return `shape` at (`x`, `y`) in metres, with a yaw drawn from `rng`."""
    return Placement(**shape.model_dump(), x=x, y=y, yaw_deg=rng.uniform(-180, 180))


def create_row_scene(shapes: Sequence[Shape], rng: np.random.Generator) -> Scene:
    """Return `shapes` in a row, with yaws drawn from `rng`. The robot starts at one end, facing the first object."""
    return Scene(
        objects=tuple(create_placement(shape, 1.5, ROW_SPACING_M * index, rng) for index, shape in enumerate(shapes))
    )


def create_random_scene(shapes: Sequence[Shape], rng: np.random.Generator, clutter: Sequence[Shape] = ()) -> Scene:
    """Return `shapes` and then the untrained `clutter` at poses drawn from `rng`, around the robot's start."""
    trained_count, shapes = len(shapes), [*shapes, *clutter]
    half_size_m = 0.9 + 0.5 * np.sqrt(len(shapes))
    points = [np.zeros(2)]
    while len(points) <= len(shapes):
        point = rng.uniform(-half_size_m, half_size_m, 2)
        if np.linalg.norm(np.array(points) - point, axis=1).min() > MIN_OBJECT_SPACING_M:
            points.append(point)
        half_size_m += 1e-4  # Guarantees termination if the first points leave no free position.
    objects = tuple(
        create_placement(shape, x, y, rng).model_copy(update={"clutter": index >= trained_count})
        for index, (shape, (x, y)) in enumerate(zip(shapes, points[1:]))
    )
    limit_m = half_size_m + BOUNDS_MARGIN_M
    return Scene(objects=objects, bounds=(-limit_m, -limit_m, limit_m, limit_m))


def add_clutter(scene: Scene, shapes: Sequence[Shape], rng: np.random.Generator) -> Scene:
    """Return `scene` with `shapes` as untrained objects outside its bounds, on each side in sequence, using `rng`."""
    lower, upper = np.reshape(scene.drivable_bounds, (2, 2))
    clutter = []
    for index, shape in enumerate(shapes):
        point = rng.uniform(lower, upper, 2)
        point[index % 2] = (lower - CLUTTER_GAP_M, upper + CLUTTER_GAP_M)[index // 2 % 2][index % 2]
        clutter.append(create_placement(shape, point[0], point[1], rng).model_copy(update={"clutter": True}))
    return Scene(objects=(*scene.objects, *clutter), bounds=scene.drivable_bounds)
