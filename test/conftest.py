import os

import pytest
from hypothesis import settings

from stitch_ros.threads import SINGLE_THREAD_ENVIRONMENT

# Before DDS starts: restrict it to loopback, in a domain for this process.
os.environ.update(
    SINGLE_THREAD_ENVIRONMENT, ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID=str(1 + os.getpid() % 100)
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# These start first, so that no worker is left running one of them after the others have finished.
SLOW_MODULES = "commands paper training map_selector nodes robot_guide training_from_bag real_robot node_faults"


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOW_MODULES.split())}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_directories(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    os.environ.update(XDG_DATA_HOME=str(home), XDG_CACHE_HOME=str(home), ROS_LOG_DIR=str(home))


@pytest.fixture
def rng():
    import numpy as np  # After the thread limits are set.

    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def models():
    from stitch_ros.perception.library import load_library

    return {model.kind.name: model for model in load_library()}
