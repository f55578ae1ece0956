import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.validation.denoising import HEAD, measure
from benchmarks.validation.reference_curves import FRAMES, K4, tissue
from bids_petquant.core import threads
from bids_petquant.imaging.denoise import denoise

pytestmark = pytest.mark.filterwarnings("error")

SHAPE, SIZE = (30, 28, 20), (2.0, 2.0, 2.0)
MASK = np.ones(SHAPE, bool)
SPOT = ((np.indices(SHAPE).T - [15, 14, 10]).T ** 2).sum(axis=0) <= 2.5**2


def block(spot_curve, level):
    """A uniform block with one unblurred 10 mm spot: the image, and the same with white noise."""
    clean = np.where(SPOT[..., None], spot_curve, tissue(k3=K4)).astype(np.float32)
    sd = level * tissue(k3=K4)[-1] * np.linspace(2, 1, len(FRAMES))
    noise = sd * np.random.default_rng(0).standard_normal(clean.shape)
    return clean, np.asfortranarray(clean + noise, np.float32)


def test_a_carfentanil_head_loses_half_its_error_and_keeps_its_spots():
    plain, denoised = measure(replace(HEAD, seed=201))
    assert denoised[0] <= 0.48 * plain[0]
    assert abs(denoised[1]) < 0.02
    assert np.abs(denoised[2:]).max() < 0.1


@pytest.mark.parametrize("spot_curve", [tissue(k3=2.5 * K4), tissue(k3=0)])
def test_a_lone_spot_in_uniform_tissue_survives(spot_curve):
    clean, image = block(spot_curve, 0.2)
    curves, record = denoise(image, MASK, FRAMES, SIZE)
    assert (curves - clean[MASK]).std() < 0.2 * (image - clean).std()
    assert_allclose(curves[SPOT[MASK]].mean(axis=0)[-8:].sum(), spot_curve[-8:].sum(), rtol=0.1)
    assert_allclose(record["FrameNoiseSD"], (image - clean).std(axis=(0, 1, 2)), rtol=0.1)
    json.dumps(record, allow_nan=False)


def test_a_curve_unlike_any_other_survives():
    clean, image = block(tissue(k3=2.5 * K4), 0.02)
    # More kinds of curve than there are components, each in a few voxels.
    shapes = 0.3 * clean.max() * np.cos(np.outer(np.arange(3, 11), np.linspace(0, np.pi, 33)))
    places = [
        (slice(x, x + 2), slice(y, y + 2), slice(3, 5)) for x in (3, 23) for y in (2, 9, 16, 23)
    ]
    for place, shape in zip(places, shapes, strict=True):
        image[place] += shape
        clean[place] += shape
    result = denoise(image, MASK, FRAMES, SIZE)[0].reshape(image.shape)
    for place, shape in zip(places, shapes, strict=True):
        assert (result - clean)[place].std() < 0.2 * shape.std()


def test_an_image_without_noise_is_unchanged():
    clean, _ = block(tissue(k3=3 * K4), 0)
    assert_allclose(denoise(clean, MASK, FRAMES, SIZE)[0], clean[MASK], atol=1e-3 * clean.max())


def test_unit_layout_and_threads_do_not_change_the_result(monkeypatch):
    _, image = block(tissue(k3=3 * K4), 0.2)
    mask = MASK & (np.arange(20) > 4)
    monkeypatch.setattr(threads, "_count", 1)
    curves = denoise(image, mask, FRAMES, SIZE)[0]
    monkeypatch.setattr(threads, "_count", 3)
    assert_array_equal(denoise(image, mask, FRAMES, SIZE)[0], curves)
    scaled = denoise(np.ascontiguousarray(image * 37_000), mask, FRAMES, SIZE)[0]
    assert_allclose(scaled / 37_000, curves, atol=1e-3 * curves.max())


def test_empty_frames_and_voxels_outside_the_field_of_view_stay_empty():
    clean, image = block(tissue(k3=3 * K4), 0.2)
    for array in clean, image:
        array[..., 0] = array[:, :, :4] = 0
    result = denoise(image, MASK, FRAMES, SIZE)[0].reshape(image.shape)
    assert not result[..., 0].any()
    assert not result[:, :, :4].any()
    assert (result - clean).std() < 0.3 * (image - clean).std()


def test_a_single_slice_is_denoised():
    clean, image = (np.tile(a[:, :, 10:11], (2, 1, 1, 1)) for a in block(tissue(k3=3 * K4), 0.2))
    curves, record = denoise(image, np.ones(image.shape[:3], bool), FRAMES, SIZE)
    assert record["Applied"]
    assert (curves.reshape(clean.shape) - clean).std() < 0.3 * (image - clean).std()


def test_a_scan_with_few_frames_is_left_alone():
    image = block(tissue(), 0.2)[1][..., -4:]
    curves, record = denoise(image, MASK, FRAMES[-4:], SIZE)
    assert not record["Applied"]
    assert_array_equal(curves, image[MASK])
