"""Nested settings as dotted names, the process pool's errors, and optional dependencies."""

import signal
import sys

import pytest
from pydantic import Field

from stitch_ros.config import Settings, flatten_settings, list_setting_names, validate_flat_settings
from stitch_ros.errors import InputError
from stitch_ros.extras import require_extra
from stitch_ros.parallel import run_in_parallel


class FilterConfig(Settings):
    gate: float = Field(9.0, gt=0, description="The gate")
    count: int = 1


class RootConfig(Settings):
    speed: float = 0.5
    filter: FilterConfig = FilterConfig(count=3)


def test_a_dotted_name_overrides_one_leaf_and_round_trips():
    config = validate_flat_settings(RootConfig, {"filter.gate": 4}, "test")
    leaves = flatten_settings(config)
    assert leaves == {"speed": (0.5, ""), "filter.gate": (4.0, "The gate"), "filter.count": (3, "")}
    assert list(leaves) == list_setting_names(RootConfig)
    assert validate_flat_settings(RootConfig, {name: leaf.value for name, leaf in leaves.items()}, "test") == config


@pytest.mark.parametrize(
    "values, cause",
    [
        ({"filter.gate": -1}, "filter.gate: Input should be greater than 0, got -1"),
        ({"filter.gat": 1}, "did you mean 'filter.gate'"),
        ({"gate": 1}, "did you mean 'filter.gate'"),
        ({"speed.x": 1}, "unknown name 'speed.x'"),
        ({"speed": True}, "speed: Input should be a number"),
        ({"speed": float("nan")}, "finite"),
        ({"filter": 1, "filter.gate": 1}, "filter is a group"),
    ],
)
def test_an_invalid_setting_is_named(values, cause):
    with pytest.raises(InputError, match=cause):
        validate_flat_settings(RootConfig, values, "test")


def test_a_killed_worker_raises_an_input_error():
    with pytest.raises(InputError, match="training: a worker process crashed or was killed"):
        list(run_in_parallel(signal.raise_signal, [(signal.SIGKILL,)] * 2, "training"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "trimesh", None)
    with pytest.raises(InputError, match=r"pip install '\.\[sim\]'"):
        require_extra("sim")
