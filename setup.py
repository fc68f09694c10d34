from glob import glob

from setuptools import find_packages, setup

NAME = "stitch_ros"
NODES = ["simulator", "encoder", "stitcher", "planner", "base_watchdog"]
SHARE_DIRECTORIES = ["launch", "config", "sim/objects", "sim/scenes", "sim/models", "sim/models/paper"]
RCLPY_REQUIREMENTS = ["ros-rclpy[fastrtps]==9.1.2", "ros-common-interfaces==5.5.1"]
SIM_REQUIREMENTS = ["mujoco>=4.2", "trimesh>=5.3"]
SAM_REQUIREMENTS = ["transformers>=5.27"]
TAGS_REQUIREMENTS = ["pupil-apriltags"]
COLMAP_REQUIREMENTS = ["pycolmap>=4.2"]

setup(
    name=NAME,
    version="0.1.0",
    description="Mapping, localisation and image-goal navigation with ordinary objects as landmarks",
    license="Apache-2.0",
    python_requires=">=3.12,<3.15",  # rclpy and GTSAM have no wheels for 3.15.
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        *((f"share/{NAME}/{directory}", sorted(glob(f"{directory}/*.*"))) for directory in SHARE_DIRECTORIES),
    ],
    install_requires=[
        "gtsam>=4.3",
        "matplotlib>=3.11",
        "mcap>=1.7",
        "numpy>=2.5",
        "opencv-python-headless>=5.1",
        "pillow>=13",
        "platformdirs>=4.16",
        "pydantic>=2.14",
        "pyyaml>=6",
        "rosbags>=0.11.11",
        "safetensors>=0.8",
        "scipy>=1.18",
        "torch>=2.16",
        "tqdm>=4.70",
        "typer>=0.37",
        "zstandard>=0.26",
    ],
    extras_require={
        "rclpy": RCLPY_REQUIREMENTS,
        "sim": SIM_REQUIREMENTS,
        "ros": RCLPY_REQUIREMENTS + SIM_REQUIREMENTS,  # Everything that `stitch demo` needs without a ROS installation.
        "sam": SAM_REQUIREMENTS,
        "tags": TAGS_REQUIREMENTS,
        "colmap": COLMAP_REQUIREMENTS,
        "test": [
            *SIM_REQUIREMENTS,
            *SAM_REQUIREMENTS,
            *TAGS_REQUIREMENTS,
            *COLMAP_REQUIREMENTS,
            "evo",
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-xdist>=3.8",
            "ruff",
            "types-PyYAML",
        ],
    },
    entry_points={
        "console_scripts": [
            "stitch = stitch_ros.cli:main",
            *(f"{node} = stitch_ros.ros.launching.entry_points:run_{node}" for node in NODES),
        ]
    },
)
