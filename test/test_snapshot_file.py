"""The PNG files of `stitch snapshot`."""

import numpy as np
import pytest
from PIL import Image

from stitch_ros.geometry.camera import Camera
from stitch_ros.sensors.snapshot import Snapshot, load_snapshot, save_snapshot


@pytest.mark.parametrize("mask_dtype", [np.uint8, np.uint16])
def test_a_snapshot_is_a_png_that_preserves_its_mask_and_intrinsics(tmp_path, rng, mask_dtype):
    image = rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
    mask = rng.integers(np.iinfo(mask_dtype).max, size=(48, 64), dtype=mask_dtype)
    saved = Snapshot(image, mask, Camera.from_fov(64, 48))
    save_snapshot(saved, tmp_path / "goal.png")
    loaded = load_snapshot(tmp_path / "goal.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "goal.png"), image)
    np.testing.assert_array_equal(loaded.mask, saved.mask, strict=True)
    np.testing.assert_array_equal(loaded.camera.K, saved.camera.K)


def test_a_plain_png_loads_without_mask_or_intrinsics(tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "plain.png")
    loaded = load_snapshot(tmp_path / "plain.png")
    assert (loaded.mask, loaded.camera) == (None, None)
