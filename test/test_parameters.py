"""Parameter files: section selection, precedence and validation."""

from pathlib import Path

import pytest
import rclpy
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from stitch_ros.errors import InputError
from stitch_ros.io.parameter_file import read_parameter_sections, select_node_values
from stitch_ros.ros.launching.processes import build_demo_node_specs, build_robot_node_specs
from stitch_ros.ros.parameter_checks import check_node_parameter_files, check_parameter_file, load_node_parameters
from stitch_ros.ros.parameter_registry import NODE_PARAMETER_NAMES, validate_node_parameters
from stitch_ros.ros.planner_parameters import PlannerParameters

FLEET = """
/robot1/planner: {ros__parameters: {max_speed_m_s: 0.1}}
robot2:
  planner: {ros__parameters: {max_speed_m_s: 0.9, driver: alone}}
"""
NAV2 = """
amcl: {ros__parameters: {alpha1: 0.2, base_frame_id: other, address: 0x68, plugins: [], created: 2026-13-01}}
local_costmap:
  local_costmap:
    ros__parameters: {plugins: [a, b], inflation_layer: {radius_m: 9}}
planner_server: {ros__parameters: {radius_m: 9}}
decoder: {ros__parameters: {image_topic: other, codec: h264}}
/other_robot/planner: {ros__parameters: {unrelated: 1}}
"""


@pytest.fixture
def write_parameters(tmp_path):
    def write(text):
        (tmp_path / "parameters.yaml").write_text(text)
        return tmp_path / "parameters.yaml"

    return write


def load_robot_parameters(path, namespace=""):
    check_parameter_file(path, namespace)
    return {name: validate_node_parameters(name, values) for name, values in build_robot_node_specs(path, namespace)}


@settings(max_examples=25)
@given(
    st.lists(
        st.builds(
            lambda namespace, node: "/".join(["", *namespace, node]),
            st.lists(st.sampled_from(["a", "b", "*", "**"]), max_size=3),
            st.sampled_from(["planner", "encoder", "*", "**"]),
        ),
        min_size=8,
        max_size=20,
        unique=True,
    ),
    st.sampled_from(["/", "/a", "/a/b"]),
)
def test_selection_and_precedence_agree_with_rcl(tmp_path_factory, patterns, namespace):
    path = tmp_path_factory.getbasetemp() / "parameters.yaml"
    sections = {
        pattern: {"ros__parameters": {"test": {"last_index": index, f"section_{index}": True}}}
        for index, pattern in enumerate(patterns)
    }
    path.write_text(yaml.safe_dump(sections, sort_keys=False))
    context = rclpy.Context()
    context.init(["--ros-args", "--params-file", str(path)])
    try:
        options = {"automatically_declare_parameters_from_overrides": True, "start_parameter_services": False}
        node = rclpy.create_node("planner", namespace=namespace, context=context, **options)
        expected = {f"test.{name}": item.value for name, item in node.get_parameters_by_prefix("test").items()}
        node.destroy_node()
    finally:
        context.shutdown()
    assert select_node_values(read_parameter_sections(path), namespace, "planner") == expected


@pytest.mark.parametrize(
    "namespace, speed_m_s, driver", [("robot1", 0.1, "nav2"), ("/robot2", 0.9, "alone"), ("robot3", 0.5, "nav2")]
)
def test_each_robot_gets_its_own_section(write_parameters, caplog, namespace, speed_m_s, driver):
    planner = load_robot_parameters(write_parameters(FLEET), namespace)["planner"]
    assert (planner.max_speed_m_s, planner.driver) == (speed_m_s, driver)
    assert ("ignoring /robot1/planner, robot2/planner" in caplog.text) == (namespace == "robot3")


def test_other_nodes_sections_are_ignored(write_parameters):
    assert load_robot_parameters(write_parameters(NAV2)) == load_robot_parameters(None)


def test_arguments_override_the_file_and_relative_keys_match_in_the_namespace(write_parameters, tmp_path):
    path = write_parameters(
        "/**: {ros__parameters: {radius_m: 0.2}}\n"
        "planner: {ros__parameters: {radius_m: 0.3, drive: holonomic, bounds: [-1, -1, 1, 1.5]}}\n"
    )
    nodes = dict(build_demo_node_specs(path, tmp_path, drive="differential", seed=None))
    assert (nodes["planner"]["radius_m"], nodes["simulator"]["radius_m"]) == (0.3, 0.2)
    assert nodes["planner"]["drive"] == "differential" and "seed" not in nodes["planner"]
    assert [type(value) for value in nodes["planner"]["bounds"]] == [float] * 4


@pytest.mark.parametrize(
    "text, cause",
    [
        ("stitcher: {ros__parameters: {max_speed_m_s: 0.1}}", "not a parameter of the stitcher: move it to .*planner"),
        ("/**/stitcher: {ros__parameters: {reached_m: 0.1}}", "'reached_m' is not a parameter of the stitcher"),
        ("planner: {ros__parameters: {scene: room}}", "move it to simulator"),
        ("/**: {ros__parameters: {raduis_m: 1}}", "did you mean 'radius_m'"),
        ("planner: {ros__parameters: {radius_m: {x: 1}}}", "unknown name 'radius_m.x'"),
        ("planer: {ros__parameters: {radius_m: 0.1}}", "did you mean 'planner'"),
        ("planner: {radius_m: 1}", "not under a node's ros__parameters"),
        ("planner: {ros_parameters: {radius_m: 1}}", "not under a node's ros__parameters"),
        ("ros__parameters: {radius_m: 1}", "must map node names"),
        ("planner: {ros__parameters: {radius_m: }}", "radius_m must be a number"),
        ("planner: {ros__parameters: {max_speed_m_s: on}}", "max_speed_m_s: Input should be a number"),
        ("planner: {ros__parameters: {a.b: 1, a: {b: 2}}}", "'a.b' is given twice"),
        ("/**" * 100 + ": {ros__parameters: {}}", "longer than 255"),
        ("", "must map node names"),
    ],
    ids=range(14),
)
def test_an_invalid_file_is_refused_with_its_cause(write_parameters, text, cause):
    with pytest.raises(InputError, match=cause):
        load_robot_parameters(write_parameters(text))


def test_a_node_checks_the_users_file_under_ros2_run_and_ros2_launch(write_parameters):
    path = str(write_parameters("stitcher: {ros__parameters: {reached_m: 0.1}}"))
    for values, arguments in [({}, ["--ros-args", "--params-file", path]), ({"params_file": path}, [])]:
        check_node_parameter_files("planner", "/", values, arguments)
        with pytest.raises(InputError, match="reached_m"):
            check_node_parameter_files("stitcher", "/", values, arguments)


def test_offline_loading_needs_the_namespace_of_a_fleet_file(write_parameters):
    path = write_parameters(FLEET)
    planner = load_node_parameters(PlannerParameters, "planner", path, "robot1")
    assert (planner.max_speed_m_s, planner.model_fields_set) == (0.1, {"max_speed_m_s"})
    with pytest.raises(InputError, match="--namespace"):
        load_node_parameters(PlannerParameters, "planner", path, None)


def test_the_listed_simulator_parameters_match_its_declaration():
    from stitch_ros.ros.nodes.simulator import SimulatorParameters

    assert NODE_PARAMETER_NAMES["simulator"] == set(SimulatorParameters.model_fields)


@pytest.mark.parametrize("robot", [None, Path("turtlebot3"), Path("turtlebot4")])
def test_shipped_parameters_do_not_conflict_with_nav2(robot):
    _, stitcher, planner = load_robot_parameters(robot).values()
    assert not stitcher.tf_broadcast and stitcher.global_frame_id != "map" and planner.driver == "nav2"
    assert not planner.final_approach and not {planner.goal_pose_topic, planner.plan_topic} & {"goal_pose", "plan"}
