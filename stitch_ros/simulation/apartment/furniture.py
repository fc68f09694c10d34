"""Furniture models. Each is centred on x = 0, has its back at y = 0 and faces +y. Lengths are in metres."""

from itertools import pairwise, product

import numpy as np

from stitch_ros.simulation.apartment.assembly import Assembly, Interval


def _add_legs(assembly: Assembly, material: str, width: float, depth: float, height: float) -> None:
    for x, y in product((0.05 - width / 2, width / 2 - 0.05), (0.05, depth - 0.05)):
        assembly.add_box(material, (x - 0.02, x + 0.02), (y - 0.02, y + 0.02), (0, height))


def build_table(material: str, width: float, depth: float, height: float) -> Assembly:
    """Return a four-legged table of `material` with the given dimensions."""
    table = Assembly()
    table.add_box(material, (-width / 2, width / 2), (0, depth), (height - 0.04, height))
    _add_legs(table, material, width, depth, height - 0.04)
    return table


def build_chair(material: str) -> Assembly:
    """Return a dining chair of `material`, with a slatted back."""
    chair = build_table(material, 0.44, 0.44, 0.44)
    chair.add_box("ochre_fabric", (-0.19, 0.19), (0.06, 0.42), (0.44, 0.47))
    for x in (-0.19, -0.06, 0.06, 0.19):
        chair.add_box(material, (x - 0.02, x + 0.02), (0.01, 0.04), (0.44, 0.82))
    chair.add_box(material, (-0.22, 0.22), (0, 0.05), (0.82, 0.9))
    return chair


def build_sofa(fabric: str, seat_count: int) -> Assembly:
    """Return a sofa, or an armchair if `seat_count` is 1, upholstered in `fabric`."""
    sofa, half_width = Assembly(), 0.3 * seat_count
    for left, right in pairwise(np.linspace(-half_width, half_width, seat_count + 1)):
        sofa.add_box(fabric, (left + 0.01, right - 0.01), (0.3, 0.86), (0.31, 0.45))
        sofa.add_box(fabric, (left + 0.01, right - 0.01), (0.14, 0.3), (0.31, 0.86))
    sofa.add_box(fabric, (-half_width, half_width), (0.14, 0.8), (0.12, 0.3))
    sofa.add_box(fabric, (-half_width, half_width), (0, 0.14), (0.12, 0.75))
    for sign in (-1, 1):
        sofa.add_box(fabric, (sign * half_width, sign * (half_width + 0.14)), (0, 0.84), (0.12, 0.6))
    _add_legs(sofa, "walnut", 2 * half_width + 0.24, 0.82, 0.12)
    return sofa


def build_cabinet(material: str, size: tuple[float, float, float], column_count: int, row_count: int = 1) -> Assembly:
    """Return a cabinet of `material` and `size` (width, depth, height), with a grid of doors or drawers."""
    cabinet, (width, depth, height) = Assembly(), size
    cabinet.add_box("black", (0.03 - width / 2, width / 2 - 0.03), (0.03, depth - 0.05), (0, 0.09))
    cabinet.add_box(material, (-width / 2, width / 2), (0, depth), (0.09, height))
    columns, rows = np.linspace(-width / 2, width / 2, column_count + 1), np.linspace(0.09, height, row_count + 1)
    for x, z in product(pairwise(columns), pairwise(rows)):
        cabinet.add_box(f"{material}_door", x, (depth, depth + 0.015), z, is_stretched=True)
        handle_x, handle_z = sum(x) / 2, min(z[1] - 0.07, max(1.0, z[0] + 0.1))
        handle_y = depth + 0.015, depth + 0.04
        cabinet.add_box("black", (handle_x - 0.05, handle_x + 0.05), handle_y, (handle_z, handle_z + 0.015))
    return cabinet


def build_kitchen_counter(width: float) -> Assembly:
    """Return floor cabinets of `width`, with a worktop, a tiled wall, pots and wall cabinets."""
    column_count, x = round(width / 0.6), (-width / 2, width / 2)
    counter = build_cabinet("white", (width, 0.58, 0.86), column_count)
    counter.add_box("walnut", x, (0, 0.62), (0.86, 0.9))
    counter.add_box("blue_tiles", x, (0, 0.01), (0.9, 1.45))
    for interval in pairwise(np.linspace(*x, column_count + 1)):
        counter.add_box("white_door", interval, (0, 0.33), (1.45, 2.15), is_stretched=True)
    counter.add_cone("steel", -0.6, 0.4, (0.9, 1.08), (0.12, 0.12))
    counter.add_cone("terracotta", 0.9, 0.42, (0.9, 1.0), (0.07, 0.14))
    return counter


def build_television_stand() -> Assembly:
    """Return a low cabinet with a television on it."""
    stand = build_cabinet("walnut", (1.6, 0.4, 0.45), 3)
    stand.add_box("steel", (-0.1, 0.1), (0.15, 0.19), (0.45, 0.55))
    stand.add_box("black", (-0.55, 0.55), (0.15, 0.2), (0.55, 1.18))
    return stand


def build_bookcase(material: str, rng: np.random.Generator) -> Assembly:
    """Return a bookcase of `material`, with rows of books drawn from `rng`."""
    bookcase, heights = Assembly(), np.linspace(0.06, 1.8, 6)
    for sign in (-1, 1):
        bookcase.add_box(material, (sign * 0.43, sign * 0.45), (0, 0.3), (0, 1.83))
    for height in heights:
        bookcase.add_box(material, (-0.43, 0.43), (0, 0.29), (height, height + 0.03))
    for (bottom, top), index in zip(pairwise(heights), rng.permutation(7)):
        bookcase.add_box(f"books{index}", (-0.43, 0.43), (0, 0.22), (bottom + 0.03, top), is_stretched=True)
    return bookcase


def build_bed() -> Assembly:
    """Return a double bed."""
    bed = Assembly()
    bed.add_box("walnut", (-0.82, 0.82), (0, 0.05), (0, 1.0))
    bed.add_box("walnut", (-0.82, 0.82), (0.05, 2.05), (0.14, 0.3))
    bed.add_box("white", (-0.78, 0.78), (0.05, 2.0), (0.3, 0.5))
    bed.add_box("rug2", (-0.84, 0.84), (0.7, 1.9), (0.24, 0.54), is_stretched=True)
    for sign in (-1, 1):
        bed.add_box("white", (sign * 0.1, sign * 0.7), (0.1, 0.5), (0.5, 0.62))
    _add_legs(bed, "walnut", 1.62, 2.04, 0.14)
    return bed


def build_bathtub() -> Assembly:
    """Return a tiled bathtub with a shower curtain."""
    bathtub = Assembly()
    bathtub.add_box("blue_tiles", (-0.9, 0.9), (0, 0.75), (0, 0.52))
    bathtub.add_box("white", (-0.92, 0.92), (0, 0.77), (0.52, 0.56))
    bathtub.add_box("curtain", (0.3, 0.9), (0.7, 0.72), (0.56, 2.2), is_stretched=True)
    return bathtub


def build_bin(material: str) -> Assembly:
    """Return a waste bin of `material`."""
    waste_bin = Assembly()
    waste_bin.add_cone(material, 0, 0, (0, 0.34), (0.11, 0.14))
    waste_bin.add_cone("black", 0, 0, (0.34, 0.37), (0.145, 0.13))
    return waste_bin


def build_lamp() -> Assembly:
    """Return a floor lamp."""
    lamp = Assembly()
    lamp.add_cone("black", 0, 0, (0, 0.1), (0.15, 0.03))
    lamp.add_cone("black", 0, 0, (0.1, 1.35), (0.012, 0.012))
    lamp.add_cone("white", 0, 0, (1.35, 1.65), (0.22, 0.14))
    return lamp


def build_plant(rng: np.random.Generator) -> Assembly:
    """Return a potted plant with leaves drawn from `rng`."""
    plant, base = Assembly(), np.array([0, 0, 0.28])
    plant.add_cone("terracotta", 0, 0, (0, 0.3), (0.12, 0.17))
    for azimuth, spread, length in rng.uniform((0, 0.05, 0.4), (2 * np.pi, 0.35, 0.9), (22, 3)):
        axis = np.array([spread * np.cos(azimuth), spread * np.sin(azimuth), length])
        lateral = 0.04 * np.array([-np.sin(azimuth), np.cos(azimuth), 0])
        corners = np.array([base, base + 0.6 * axis + lateral, base + axis, base + 0.6 * axis - lateral])
        plant.add_quad("foliage", corners)
        plant.add_quad("foliage", corners[::-1])
    return plant


def build_wall_art(material: str, width: float, z: Interval, frame_material: str = "black") -> Assembly:
    """Return the image `material`, `width` wide and spanning the heights `z`, in a frame of `frame_material`."""
    art = Assembly()
    art.add_box(material, (-width / 2, width / 2), (0.02, 0.03), z, is_stretched=True)
    art.add_box(frame_material, (-width / 2 - 0.04, width / 2 + 0.04), (0, 0.02), (z[0] - 0.04, z[1] + 0.04))
    return art


def build_window() -> Assembly:
    """Return a window with curtains and a radiator."""
    window = build_wall_art("window", 1.4, (0.9, 2.15), "white")
    for sign in (-1, 1):
        window.add_box("curtain", (sign * 0.65, sign * 1.1), (0.05, 0.1), (0.06, 2.3), is_stretched=True)
    for x in np.arange(-0.48, 0.45, 0.08):
        window.add_box("white", (x, x + 0.055), (0.03, 0.12), (0.15, 0.7))
    window.add_box("steel", (-0.48, 0.45), (0, 0.04), (0.18, 0.67))
    return window


def build_rug(material: str, width: float, depth: float) -> Assembly:
    """Return a rug of `material`, `width` by `depth`."""
    rug = Assembly()
    rug.add_box(material, (-width / 2, width / 2), (0, depth), (0, 0.008), is_stretched=True)
    return rug
