"""Loading scene files."""

import pytest

from stitch_ros.errors import InputError
from stitch_ros.simulation.scene import load_scene

SCENE = "objects:\n  - {object: chair, x: 1.5, y: -0.5, yaw_deg: 30}  # Küche\n"


@pytest.mark.parametrize("name, object_count", [("three", 3), ("row", 9), ("room", 12), ("twins", 5)])
def test_shipped_scenes_load(name, object_count):
    assert len(load_scene(name).objects) == object_count


@pytest.mark.parametrize(
    "data",
    [
        SCENE.replace("\n", "\r\n").encode(),
        SCENE.encode("utf-8-sig"),
        SCENE.encode("utf-16"),
        f"---\n\n{SCENE}\n\n".encode(),
        SCENE.replace("1.5", '"1.5"').replace("30", "3e1").encode(),
        SCENE.replace("30", "030").encode(),
    ],
    ids=["crlf", "bom", "utf16", "document_marker", "quoted_and_exponent", "leading_zero"],
)
def test_encoding_and_number_format_do_not_change_a_scene(tmp_path, data):
    (tmp_path / "scene.yaml").write_bytes(data)
    (placement,) = load_scene(str(tmp_path / "scene.yaml")).objects
    assert (placement.object, placement.x, placement.y, placement.yaw_deg) == ("chair", 1.5, -0.5, 30)


@pytest.mark.parametrize(
    "text, cause",
    [
        (SCENE.replace("chair", "chiar"), "'chiar' is neither"),
        (SCENE.replace("yaw_deg", "yaw"), "objects.0.yaw"),
        (SCENE.replace("1.5", ".nan"), "objects.0.x"),
        (SCENE.replace("1.5", "1,5"), "objects.0"),
        (SCENE + SCENE, "given twice"),
        (SCENE + "bounds: [1, 1, 2, 2]", "robot's start"),
        ("", "scene.yaml"),
    ],
    ids=range(7),
)
def test_an_invalid_scene_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "scene.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_scene(str(tmp_path / "scene.yaml"))
