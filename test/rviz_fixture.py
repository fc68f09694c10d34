"""Compares an rviz configuration with the live ROS graph."""

from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

MESSAGE_TYPES_BY_CLASS = {
    "Map": "nav_msgs/msg/OccupancyGrid",
    "MarkerArray": "visualization_msgs/msg/MarkerArray",
    "PointCloud2": "sensor_msgs/msg/PointCloud2",
    "LaserScan": "sensor_msgs/msg/LaserScan",
    "PoseWithCovariance": "geometry_msgs/msg/PoseWithCovarianceStamped",
    "Odometry": "nav_msgs/msg/Odometry",
    "Path": "nav_msgs/msg/Path",
    "Polygon": "geometry_msgs/msg/PolygonStamped",
    "Image": "sensor_msgs/msg/Image",
    "SetInitialPose": "geometry_msgs/msg/PoseWithCovarianceStamped",
    "SetGoal": "geometry_msgs/msg/PoseStamped",
}


def assert_rviz_config_matches_graph(config, client):
    """Each display must have a compatible publisher, and each tool a subscriber."""
    manager = config["Visualization Manager"]
    for key, get_endpoints in (
        ("Displays", client.get_publishers_info_by_topic),
        ("Tools", client.get_subscriptions_info_by_topic),
    ):
        for item in manager[key]:
            if topic := item.get("Topic"):
                client.wait_until(lambda: get_endpoints(topic["Value"]), topic["Value"])  # noqa: B023
                endpoint = get_endpoints(topic["Value"])[0]
                assert endpoint.topic_type == MESSAGE_TYPES_BY_CLASS[item["Class"].partition("/")[2]]
                is_reliable = endpoint.qos_profile.reliability == ReliabilityPolicy.RELIABLE
                assert is_reliable or topic["Reliability Policy"] != "Reliable"
                is_latched = endpoint.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
                assert is_latched == (topic["Durability Policy"] == "Transient Local")
