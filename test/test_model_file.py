"""Stored models and their names."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stitch_ros.errors import InputError
from stitch_ros.io.files import get_share_path
from stitch_ros.perception.library import load_library, load_model, save_model
from stitch_ros.perception.library_paths import find_models, get_model_path
from stitch_ros.perception.networks.segmentation import SegmentationModule
from stitch_ros.perception.networks.viewpoint import ViewpointModule
from stitch_ros.simulation.scene import list_builtin_objects


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_any_truncation_or_bit_flip_is_detected(tmp_path_factory, fraction, truncate):
    data = bytearray(get_share_path("sim/models/chair.safetensors").read_bytes())
    index = int(fraction**4 * len(data))  # Usually in the header.
    data[index] ^= 1
    path = tmp_path_factory.getbasetemp() / "chair.safetensors"
    path.write_bytes(data[:index] if truncate else data)
    with pytest.raises(InputError, match=r"chair\.safetensors"):
        load_model(path)


def test_every_built_in_object_has_a_small_model_that_round_trips(models, tmp_path):
    assert sorted(models) == list_builtin_objects() and len(models) >= 12
    assert all(path.stat().st_size < 2**20 for path in find_models())
    save_model(models["duck"], tmp_path)
    (reloaded,) = load_library(tmp_path)
    assert reloaded.metadata == models["duck"].metadata
    torch.testing.assert_close(reloaded.network.weights, models["duck"].network.weights, rtol=0, atol=0)


def test_numpy_inference_equals_that_of_the_trainable_modules(models, rng):
    model, images = models["chair"], rng.random((2, 24, 40, 3), np.float32)
    crop, features = rng.integers(0, 256, (32, 32, 4), np.uint8), rng.standard_normal(3, np.float32)
    viewpoint_module, segmentation_module = ViewpointModule(), SegmentationModule()
    for module, network in ((viewpoint_module, model.network), (segmentation_module, model.segmenter)):
        module.load_state_dict({name: torch.tensor(value) for name, value in network.weights.items()})
    with torch.inference_mode():
        outputs = viewpoint_module(torch.tensor(crop) / 255, torch.tensor(features[None]))
        cell_logits, pixel_logits = segmentation_module(torch.tensor(images))
    for estimated, expected in zip(model.network.compute_outputs(crop, features), outputs, strict=True):
        np.testing.assert_allclose(estimated, expected[0].numpy(), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(model.segmenter.predict_cell_logits(images[0]), cell_logits[0].numpy(), atol=1e-3)
    np.testing.assert_allclose(
        model.segmenter.predict_pixel_probabilities(images), pixel_logits.sigmoid().numpy(), atol=1e-4
    )


@pytest.mark.parametrize("network, name", [("network", "whole.weight"), ("segmenter", "merge.weight")])
def test_a_misshapen_tensor_is_refused(models, tmp_path, network, name):
    original = getattr(models["duck"], network)
    misshapen = type(original)({**original.weights, name: original.weights[name][:, 1:]})
    with pytest.raises(InputError, match="is damaged"):
        load_model(save_model(replace(models["duck"], **{network: misshapen}), tmp_path))


@pytest.mark.parametrize("name", ["../escape", "a/b", ".hidden", ""])
def test_a_model_name_cannot_escape_the_library(tmp_path, name):
    with pytest.raises(InputError, match="name"):
        get_model_path(tmp_path, name)
