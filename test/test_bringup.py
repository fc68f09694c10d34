"""The presets, the rviz configuration and the doctor's navigation checks, without starting a node process."""

from pathlib import Path

import pytest
import yaml
from geometry_msgs.msg import Twist
from lifecycle_msgs.msg import State
from lifecycle_msgs.srv import GetState
from nav2_fixture import FakeNav2Server
from system_fixture import TIMEOUT_S, start_nodes_in_process

from stitch_ros.ros.launching.processes import build_robot_node_specs
from stitch_ros.ros.launching.rviz_config import build_rviz_config
from stitch_ros.ros.parameter_checks import check_parameter_file
from stitch_ros.ros.parameter_registry import validate_node_parameters
from stitch_ros.ros.tools import graph_sample
from stitch_ros.ros.tools.navigation_checks import check_navigation


@pytest.mark.parametrize("preset", [Path("turtlebot3"), Path("turtlebot4")])
@pytest.mark.parametrize(
    "arguments, expected_topic",
    [
        ({"final_approach": True}, "cmd_vel_nav"),
        ({"driver": "alone"}, "cmd_vel"),
        ({"driver": "alone", "cmd_vel_topic": "mux"}, "mux"),
    ],
)
def test_watchdog_commands_the_same_topic_as_the_planner(preset, arguments, expected_topic):
    check_parameter_file(preset, "")
    node_specs = build_robot_node_specs(preset, **arguments)
    configs = {name: validate_node_parameters(name, values) for name, values in node_specs}
    for name in ("planner", "base_watchdog"):
        assert configs[name].velocity_topic == expected_topic and configs[name].enable_stamped_cmd_vel


@pytest.mark.parametrize(
    "arguments, expected_frame, expected_initial_pose_topic",
    [
        ({}, "map", "initialpose"),
        ({"driver": "alone"}, "stitch_map", "slam/initialpose"),
        ({"tf_broadcast": True, "global_frame_id": "world"}, "world", "initialpose"),
    ],
)
def test_rviz_configuration_follows_the_parameters(arguments, expected_frame, expected_initial_pose_topic):
    node_specs = build_robot_node_specs(Path("turtlebot3"), topic_prefix="slam", goal_pose_topic="goal", **arguments)
    manager = yaml.safe_load(yaml.safe_dump(build_rviz_config(node_specs)))["Visualization Manager"]
    display_topics = {display["Name"]: display["Topic"]["Value"] for display in manager["Displays"]}
    assert (display_topics["Camera"], display_topics["Map points"]) == (
        "camera/image_raw/compressed",
        "slam/map_points",
    )
    assert [tool["Topic"]["Value"] for tool in manager["Tools"][1:]] == [expected_initial_pose_topic, "goal"]
    assert manager["Global Options"]["Fixed Frame"] == expected_frame


def test_doctor_reports_an_inactive_nav2_and_a_smoother_that_takes_twist(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_sample, "SAMPLE_DURATION_S", 0.0)
    (tmp_path / "robot.yaml").write_text("planner: {ros__parameters: {final_approach: true}}")
    with start_nodes_in_process([]) as (recorder, _):
        client, state = recorder.client, State(id=State.PRIMARY_STATE_INACTIVE, label="inactive")
        FakeNav2Server(client)
        client.create_subscription(Twist, "cmd_vel_nav", print, 1)
        client.create_service(GetState, "~/get_state", lambda *_: GetState.Response(current_state=state))
        sample = graph_sample.GraphSample(client, tmp_path / "robot.yaml")

        def get_results():
            return {result.subject: str(result) for result in check_navigation(sample)}

        assert client.spin_until(lambda: "is inactive" in get_results()["Nav2"], TIMEOUT_S)
        assert get_results()["commands"].startswith("PROBLEM") and "enable_stamped_cmd_vel" in get_results()["commands"]
        state.id = State.PRIMARY_STATE_ACTIVE
        assert get_results()["Nav2"].startswith("ok")
