"""The checks of `stitch doctor` that use the ROS graph."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import QoSCompatibility, qos_check_compatible

from stitch_ros.errors import InputError
from stitch_ros.geometry.camera import Camera, Mount
from stitch_ros.perception.encoder import Encoder
from stitch_ros.perception.library import load_library
from stitch_ros.ros import topics
from stitch_ros.ros.launching.processes import ROBOT_NODES
from stitch_ros.ros.live_odometry import MAX_ODOMETRY_LEAD_NS
from stitch_ros.ros.parameter_checks import check_parameter_file
from stitch_ros.ros.tools.check_result import CheckLevel, CheckResult, run_check
from stitch_ros.ros.tools.client import DISCOVERY_TIME_S, connect_client
from stitch_ros.ros.tools.graph_sample import SAMPLE_DURATION_S, GraphSample
from stitch_ros.ros.tools.navigation_checks import check_navigation
from stitch_ros.ros.transforms import TF_STATIC
from stitch_ros.sensors.camera_info import camera_from_msg, is_rectified_topic
from stitch_ros.sensors.images import image_from_msg
from stitch_ros.sensors.messages import NS_PER_S, Message, stamp_to_ns
from stitch_ros.sensors.mount import resolve_mount
from stitch_ros.sensors.odometry_buffer import format_duration
from stitch_ros.sensors.time_offset import CLOCK_ADVICE
from stitch_ros.sensors.transform_buffer import normalise_frame_id

MIN_RATE_HZ = 5.0
LARGE_IMAGE_ADVICE = "; if large images are lost, compress them, or give the driver config/fastdds.xml"
OAKD_NAMESPACE = "/oakd/"
OAKD_MIN_SQUARE_FOCAL_RATIO = 1.0  # The focal length over the width: 1.42 for a square crop, and 0.8 as reported.
BASE_FRAME_TOLERANCE = 0.005  # Metres and radians.
# Topics of this package that have the message type of a sensor input.
_NON_SENSOR_TOPICS = (
    *(topics.OVERLAY, topics.IMAGINED, topics.MASK, topics.GROUND_TRUTH),
    *(topics.GOAL_IMAGE, topics.GOAL_MASK, topics.GOAL_CAMERA_INFO),
)


def run_graph_checks(params_file: Path | None, namespace: str | None) -> Iterator[CheckResult]:
    """Yield the results for the system in `namespace`. `params_file` configures the nodes that are not running."""
    with connect_client(namespace, topics.KINDS, is_system_required=False) as client:
        if namespace is None:
            check_parameter_file(params_file, client.get_namespace())
        else:
            client.spin_for(DISCOVERY_TIME_S)
        yield from check_graph(GraphSample(client, params_file))


def check_graph(sample: GraphSample) -> Iterator[CheckResult]:
    """Yield the result of every check that `sample` has the data for."""
    yield run_check("models", lambda: f"{len(load_library(sample.encoder_config.library_path))} loaded")
    yield run_check("image", lambda: _check_input(sample, sample.image_topic, "image_topic", MIN_RATE_HZ))
    yield run_check("camera info", lambda: _check_input(sample, sample.info_topic, "camera_info_topic", 0))
    yield run_check("odometry", lambda: _check_input(sample, sample.odometry_topic, "odom_topic", MIN_RATE_HZ))
    if all(map(sample.get_messages, (sample.image_topic, sample.info_topic, sample.odometry_topic))):
        yield (calibration := run_check("calibration", lambda: _check_calibration(sample)))
        yield (frames := run_check("frames", lambda: _check_frames(sample)))
        yield run_check("clocks", lambda: _check_clocks(sample))
        if calibration.level is frames.level is CheckLevel.OK and sample.encoder_config.method == "ours":
            yield run_check("camera", lambda: _check_model_compatibility(sample), CheckLevel.NOTE)
        if calibration.level is CheckLevel.OK:
            yield from _check_focal_length(sample)
    yield run_check("scan", lambda: _check_scan(sample), CheckLevel.NOTE)
    yield run_check("QoS", lambda: _check_qos(sample))
    yield from check_navigation(sample)
    statuses = {status.name: status for array in sample.get_messages(topics.DIAGNOSTICS) for status in array.status}
    for node_name in ROBOT_NODES:
        if status := statuses.get(sample.client.resolve_name(node_name)):
            level = CheckLevel.PROBLEM if status.level == DiagnosticStatus.ERROR else CheckLevel.OK
            yield CheckResult(node_name, status.message, level)


def _check_input(sample: GraphSample, topic: topics.Topic, parameter_name: str, min_rate_hz: float) -> str:
    name, type_name = sample.client.resolve_name(topic.name), topic.message_type.__name__
    undock_advice = "; undock a TurtleBot 4, which stops its camera while docked" if OAKD_NAMESPACE in name else ""
    loss_advice = LARGE_IMAGE_ADVICE if type_name == "Image" else ""
    if not sample.client.has_publisher(name):
        candidates = _find_sensor_topics(sample, type_name.removeprefix("Compressed"))
        source = "odometry source" if topic is sample.odometry_topic else "camera driver"
        advice = f"start the {source}, and check ROS_DOMAIN_ID"
        if candidates:
            advice = f"set {parameter_name} to one of {', '.join(candidates)}"
        raise InputError(f"nothing publishes {name}: {advice}{undock_advice}")
    if not (times_s := sample.get_arrival_times(topic)):
        raise InputError(
            f"no {type_name} on {name} in {SAMPLE_DURATION_S:g} s: check its type, driver and network"
            + undock_advice
            + loss_advice
        )
    rate_hz = (len(times_s) - 1) / max(times_s[-1] - times_s[0], 1e-3)
    if rate_hz < min_rate_hz:
        raise InputError(f"{name} arrives at {rate_hz:.1f} Hz, below {min_rate_hz:g}: raise its rate{loss_advice}")
    return f"{name} at {rate_hz:.0f} Hz"


def _find_sensor_topics(sample: GraphSample, type_suffix: str) -> list[str]:
    """Return the published topics whose type ends in `type_suffix`, except masks, goals and this package's outputs.

    Node names exclude remapped outputs. Topic names exclude renamed nodes' outputs, and image_transport's copies.
    """
    excluded_names = [sample.encoder_config.mask_topic.strip("/"), *(topic.name for topic in _NON_SENSOR_TOPICS)]
    return [
        name
        for name, type_names in sample.client.get_topic_names_and_types()
        if any(type_name.endswith(type_suffix) for type_name in type_names)
        and not any(f"/{excluded_name}/" in f"{name}/" for excluded_name in excluded_names)
        and any(source.node_name not in ROBOT_NODES for source in sample.client.get_publishers_info_by_topic(name))
    ]


def _convert_latest[Value](sample: GraphSample, topic: topics.Topic, convert: Callable[[Message], Value]) -> Value:
    """Return `convert` of the latest valid message on `topic`. If none is valid, raise the error of the oldest."""
    oldest, *others = sample.get_messages(topic)
    for message in reversed(others):
        try:
            return convert(message)
        except InputError:
            continue
    return convert(oldest)


def _build_camera(sample: GraphSample, mount: Mount) -> Camera:
    is_rectified = is_rectified_topic(sample.image_topic.name)
    return _convert_latest(sample, sample.info_topic, lambda info: camera_from_msg(info, mount, is_rectified))


def _resolve_mount(sample: GraphSample) -> Mount:
    config = sample.encoder_config
    return _convert_latest(
        sample,
        sample.info_topic,
        lambda info: resolve_mount(config, sample.transforms, config.base_frame_id, info.header.frame_id),
    )


def _check_calibration(sample: GraphSample) -> str:
    camera = _build_camera(sample, Mount())
    camera.check_image_size(_convert_latest(sample, sample.image_topic, image_from_msg))
    return f"{camera.width}x{camera.height}, {np.degrees(2 * camera.half_fov):.0f} degrees wide"


def _check_focal_length(sample: GraphSample) -> Iterator[CheckResult]:
    camera = _build_camera(sample, Mount())
    is_square_preview = (
        OAKD_NAMESPACE in sample.client.resolve_name(sample.image_topic.name) and camera.width == camera.height
    )
    if is_square_preview and camera.K[0, 0] / camera.width < OAKD_MIN_SQUARE_FOCAL_RATIO:
        text = (
            "the OAK-D's square preview reports 9/16 of its focal length, which the stitcher corrects as the robot "
            "turns; i_preview_width 448 and i_preview_height 252 give correct intrinsics and a wider view"
        )
        yield CheckResult("focal length", text, CheckLevel.NOTE)


def _check_scan(sample: GraphSample) -> str:
    name = sample.stitcher_config.scan_topic
    if not (name and sample.client.has_publisher(name)):
        raise InputError("scan_topic has no publisher, so driver:=alone stays on floor that is known to be free")
    return f"{sample.client.resolve_name(name)} is published"


def _check_frames(sample: GraphSample) -> str:
    odometry, config = sample.get_messages(sample.odometry_topic)[-1], sample.stitcher_config
    if normalise_frame_id(odometry.header.frame_id) != normalise_frame_id(config.odom_frame_id):
        raise InputError(f"the odometry frame is {odometry.header.frame_id!r}: set odom_frame_id to that")
    child_frame_id, transforms = odometry.child_frame_id or config.base_frame_id, sample.transforms
    if (
        not transforms.can_transform(child_frame_id, config.base_frame_id)
        or np.abs(transforms.lookup_planar_transform(child_frame_id, config.base_frame_id)).max() > BASE_FRAME_TOLERANCE
    ):
        raise InputError(f"the odometry's child frame is {child_frame_id!r}: set base_frame_id to that")
    return f"the camera is {_resolve_mount(sample).height_m:.3f} m above the floor"


def _measure_latency(sample: GraphSample, topic: topics.Topic) -> float:
    """Return the median of monotonic arrival time minus stamp on `topic`, in seconds. Outlying stamps are ignored."""
    stamps_s = [stamp_to_ns(message.header.stamp) / NS_PER_S for message in sample.get_messages(topic)]
    return float(np.median(np.subtract(sample.get_arrival_times(topic)[-len(stamps_s) :], stamps_s)))


def _get_median_stamp(sample: GraphSample, topic: topics.Topic) -> float:
    """Return the median of the last three stamps on `topic` in seconds, so that one wrong stamp has no effect."""
    messages = list(sample.get_messages(topic))[-3:]
    return float(np.median([stamp_to_ns(message.header.stamp) for message in messages])) / NS_PER_S


def _check_clocks(sample: GraphSample) -> str:
    if clock_messages := sample.get_messages(topics.CLOCK):
        # Simulated time has its own rate, so the latest stamps are compared, and arrival times are not used.
        image_time_s = _get_median_stamp(sample, sample.image_topic)
        offset_s = _get_median_stamp(sample, sample.odometry_topic) - image_time_s
        age_s = stamp_to_ns(clock_messages[-1].clock) / NS_PER_S - image_time_s
    else:
        image_latency_s = _measure_latency(sample, sample.image_topic)
        offset_s = image_latency_s - _measure_latency(sample, sample.odometry_topic)
        age_s = image_latency_s + time.time() - time.monotonic()
    if abs(offset_s) * NS_PER_S > MAX_ODOMETRY_LEAD_NS:
        raise InputError(f"odometry and image stamps differ by {format_duration(offset_s * NS_PER_S)}: {CLOCK_ADVICE}")
    if abs(age_s) > sample.planner_config.most_delay_s:
        raise InputError(
            f"image stamps and this host's time differ by {format_duration(age_s * NS_PER_S)}: "
            "synchronise the hosts with chrony"
        )
    return f"images are {1000 * age_s:.0f} ms old" + (" by /clock, which needs use_sim_time" if clock_messages else "")


def _check_model_compatibility(sample: GraphSample) -> str:
    config, warnings = sample.encoder_config, list[str]()
    encoder = Encoder(load_library(config.library_path), config.encoding, warnings.append)
    image = _convert_latest(sample, sample.image_topic, image_from_msg)
    sightings = encoder.encode(image, None, _build_camera(sample, _resolve_mount(sample)))
    compatible_count = len(encoder.models) - len(encoder.incompatible_models)
    if warnings and compatible_count == 0:
        raise InputError(f"only keypoints will be used: {warnings[0]}")
    descriptions = ", ".join(f"{sighting.kind} ({sighting.verdict.text})" for sighting in sightings) or "none"
    return f"{compatible_count} compatible models; in view: {descriptions}"


def _check_qos(sample: GraphSample) -> str:
    client = sample.client
    for topic in (TF_STATIC, topics.GOAL_IMAGE, topics.GOAL_MASK):
        for publisher in client.get_publishers_info_by_topic(client.get_topic_name(topic)):
            if qos_check_compatible(publisher.qos_profile, topic.qos)[0] == QoSCompatibility.ERROR:
                required_qos = "reliable and transient-local" if topic is TF_STATIC else "reliable"
                raise InputError(f"{publisher.node_name} must publish {topic.name} as {required_qos}")
    return "all publishers are compatible"
