"""The apartment's floor plan: a living room, a kitchen, a hallway, a bedroom, a study and a bathroom in 12 x 10 m."""

import numpy as np

from stitch_ros.geometry.se2 import SE2
from stitch_ros.simulation.apartment import furniture
from stitch_ros.simulation.apartment.assembly import Assembly, Interval
from stitch_ros.simulation.apartment.textures import create_textures
from stitch_ros.simulation.materials import add_material
from stitch_ros.simulation.opengl import mujoco

CEILING_HEIGHT_M, DOOR_HEIGHT_M, WALL_HALF_THICKNESS_M = 2.5, 2.05, 0.05
EMISSIONS = {"window": 0.6, "plaster": 0.12}  # Plaster's stands for indirect light, which MuJoCo does not compute.
FACING_NORTH, FACING_WEST, FACING_SOUTH, FACING_EAST = 0, 90, 180, -90  # North is +y.

# Material, x interval and y interval.
FLOORS = (
    ("oak_floor", (0, 7), (0, 4.5)),
    ("stone_tiles", (7, 12), (0, 4.5)),
    ("dark_floor", (0, 12), (4.5, 6.1)),
    ("carpet", (0, 4.5), (6.1, 10)),
    ("oak_floor", (4.5, 9), (6.1, 10)),
    ("blue_tiles", (9, 12), (6.1, 10)),
)
# The start pose of the wall's centre line, its length, and the intervals of its doorways along it.
WALLS: tuple[tuple[SE2, float, tuple[Interval, ...]], ...] = (
    (SE2(0, 0), 12, ()),
    (SE2(0, 4.5), 12, ((1.0, 2.2), (9.6, 10.7))),
    (SE2(0, 6.1), 12, ((3.0, 4.0), (5.2, 6.2), (9.6, 10.6))),
    (SE2(0, 10), 12, ()),
    (SE2(0, 0, np.pi / 2), 10, ()),
    (SE2(12, 0, np.pi / 2), 10, ()),
    (SE2(7, 0, np.pi / 2), 4.5, ((1.7, 3.3),)),
    (SE2(4.5, 6.1, np.pi / 2), 3.9, ()),
    (SE2(9, 6.1, np.pi / 2), 3.9, ()),
)


def build_apartment_spec() -> "mujoco.MjSpec":
    """Return the apartment's model specification, which is the same on every call."""
    spec, rng = mujoco.MjSpec(), np.random.default_rng(0)
    for name, image in create_textures(rng).items():
        add_material(spec, name, image, specular=0, emission=EMISSIONS.get(name, 0))
    # Geoms are drawn in this order, so the depth test rejects the hidden parts of the large surfaces early.
    for index, (name, assembly, x, y, yaw_deg) in enumerate(_list_furniture(rng)):
        assembly.add_to_spec(spec, f"{name}_{index}", SE2(x, y, np.radians(yaw_deg)))
    for index, (pose, length_m, doorways) in enumerate(WALLS):
        _build_wall(length_m, doorways).add_to_spec(spec, f"wall_{index}", pose)
    slabs = Assembly()
    for material, x_interval, y_interval in FLOORS:
        slabs.add_box(material, x_interval, y_interval, (-0.05, 0))
    slabs.add_box("plaster", (0, 12), (0, 10), (CEILING_HEIGHT_M, CEILING_HEIGHT_M + 0.05))
    slabs.add_to_spec(spec, "slabs", SE2())
    return spec


def _build_wall(length_m: float, doorways: tuple[Interval, ...]) -> Assembly:
    """Return a wall from x = 0 to `length_m`, with skirting boards and a frame around each of `doorways`."""
    wall, thickness = Assembly(), (-WALL_HALF_THICKNESS_M, WALL_HALF_THICKNESS_M)
    for start, end in np.reshape([0, *np.ravel(doorways), length_m], (-1, 2)):
        wall.add_box("plaster", (start, end), thickness, (0, CEILING_HEIGHT_M))
        wall.add_box("oak", (start, end), (-0.062, 0.062), (0, 0.075))
    for start, end in doorways:
        wall.add_box("plaster", (start, end), thickness, (DOOR_HEIGHT_M, CEILING_HEIGHT_M))
        wall.add_box("oak", (start - 0.07, end + 0.07), (-0.07, 0.07), (DOOR_HEIGHT_M - 0.01, DOOR_HEIGHT_M + 0.07))
        for post in ((start - 0.07, start + 0.01), (end - 0.01, end + 0.07)):
            wall.add_box("oak", post, (-0.07, 0.07), (0, DOOR_HEIGHT_M - 0.01))
    return wall


def _list_furniture(rng: np.random.Generator) -> list[tuple[str, Assembly, float, float, float]]:
    """Return the name, model, x, y and yaw in degrees of each item."""
    window, chair = furniture.build_window(), furniture.build_chair("oak")
    nightstand = furniture.build_cabinet("oak", (0.45, 0.4, 0.52), 1, 2)
    build_art = furniture.build_wall_art
    return [
        # Living room.
        ("sofa", furniture.build_sofa("blue_fabric", 3), 4.3, 4.42, FACING_SOUTH),
        ("table", furniture.build_table("walnut", 1.0, 0.5, 0.4), 4.3, 2.6, FACING_NORTH),
        ("rug", furniture.build_rug("rug0", 2.6, 1.9), 4.3, 1.6, FACING_NORTH),
        ("television", furniture.build_television_stand(), 4.3, 0.07, FACING_NORTH),
        ("armchair", furniture.build_sofa("ochre_fabric", 1), 0.6, 0.6, -45),
        ("bookcase", furniture.build_bookcase("walnut", rng), 0.07, 2.4, FACING_EAST),
        ("bookcase", furniture.build_bookcase("walnut", rng), 0.07, 3.32, FACING_EAST),
        ("window", window, 2.1, 0.06, FACING_NORTH),
        ("plant", furniture.build_plant(rng), 6.5, 0.5, 0),
        ("lamp", furniture.build_lamp(), 5.8, 4.1, 0),
        ("painting", build_art("painting0", 1.3, (1.2, 1.95)), 4.3, 4.45, FACING_SOUTH),
        ("poster", build_art("poster0", 0.6, (1.0, 1.8)), 6.95, 1.0, FACING_WEST),
        # Kitchen.
        ("counter", furniture.build_kitchen_counter(3.0), 11.93, 1.6, FACING_WEST),
        ("refrigerator", furniture.build_cabinet("steel", (0.7, 0.65, 1.85), 1, 2), 11.93, 3.5, FACING_WEST),
        ("table", furniture.build_table("oak", 1.3, 0.8, 0.75), 8.9, 0.85, FACING_NORTH),
        ("chair", chair, 8.6, 0.4, FACING_NORTH),
        ("chair", chair, 9.25, 0.35, 8),
        ("chair", chair, 8.6, 2.05, 170),
        ("chair", chair, 9.25, 2.0, FACING_SOUTH),
        ("window", window, 9.2, 0.06, FACING_NORTH),
        ("sideboard", furniture.build_cabinet("oak", (1.4, 0.4, 0.85), 2, 3), 8.2, 4.43, FACING_SOUTH),
        ("painting", build_art("painting1", 0.8, (1.2, 1.75)), 8.2, 4.45, FACING_SOUTH),
        ("bin", furniture.build_bin("steel"), 11.2, 4.2, 0),
        # Hallway.
        ("door", build_art("walnut_door", 0.9, (0.04, 2.05), "oak"), 0.065, 5.3, FACING_EAST),
        ("cabinet", furniture.build_cabinet("white", (1.0, 0.28, 0.9), 2, 2), 7.6, 6.03, FACING_SOUTH),
        ("rug", furniture.build_rug("rug1", 3.0, 0.8), 4.8, 4.9, FACING_NORTH),
        ("painting", build_art("painting2", 0.7, (1.2, 1.7)), 3.6, 4.55, FACING_NORTH),
        ("poster", build_art("poster1", 0.6, (1.0, 1.8)), 6.6, 4.55, FACING_NORTH),
        ("plant", furniture.build_plant(rng), 11.55, 5.3, 0),
        # Bedroom.
        ("bed", furniture.build_bed(), 0.07, 8.2, FACING_EAST),
        ("nightstand", nightstand, 0.07, 7.05, FACING_EAST),
        ("nightstand", nightstand, 0.07, 9.35, FACING_EAST),
        ("wardrobe", furniture.build_cabinet("white", (1.8, 0.58, 2.1), 3), 4.43, 8.6, FACING_WEST),
        ("window", window, 2.5, 9.94, FACING_SOUTH),
        ("painting", build_art("painting3", 1.0, (1.25, 1.85)), 0.05, 8.2, FACING_EAST),
        ("basket", furniture.build_bin("oak"), 2.3, 6.4, 0),
        # Study.
        ("desk", furniture.build_table("walnut", 1.5, 0.7, 0.74), 6.6, 9.78, FACING_SOUTH),
        ("chair", furniture.build_chair("walnut"), 6.6, 8.7, 12),
        ("window", window, 6.6, 9.94, FACING_SOUTH),
        ("bookcase", furniture.build_bookcase("oak", rng), 8.93, 7.4, FACING_WEST),
        ("bookcase", furniture.build_bookcase("oak", rng), 8.93, 8.32, FACING_WEST),
        ("sofa", furniture.build_sofa("ochre_fabric", 2), 4.57, 8.6, FACING_EAST),
        ("poster", build_art("poster2", 0.6, (1.1, 1.9)), 4.55, 8.6, FACING_EAST),
        ("painting", build_art("painting4", 0.9, (1.1, 1.7)), 7.5, 6.15, FACING_NORTH),
        ("bin", furniture.build_bin("terracotta"), 7.9, 9.5, 0),
        # Bathroom.
        ("bathtub", furniture.build_bathtub(), 11.0, 9.93, FACING_SOUTH),
        ("cabinet", furniture.build_cabinet("oak", (1.0, 0.48, 0.85), 2), 11.93, 7.6, FACING_WEST),
        ("mirror", build_art("steel", 0.8, (1.1, 1.8)), 11.95, 7.6, FACING_WEST),
        ("towel", build_art("blue_fabric", 0.5, (0.6, 1.3), "white"), 9.05, 8.2, FACING_EAST),
        ("bin", furniture.build_bin("steel"), 9.35, 9.6, 0),
    ]
