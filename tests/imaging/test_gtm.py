import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.imaging.gtm import gtm_curves
from bids_petquant.imaging.regions import region_curves
from bids_petquant.simulation import Design, simulate

pytestmark = pytest.mark.filterwarnings("error")

SIZE, FWHM = np.array([2.0, 2.0, 3.0]), np.array([4.0, 5.0, 7.0])


def blurred(values):
    sigma = [*(FWHM / np.sqrt(8 * np.log(2)) / SIZE), 0]
    return ndimage.gaussian_filter(values.astype(np.float32), sigma, mode="nearest")


def test_hundreds_of_labels_that_fill_the_field_of_view_are_recovered_exactly():
    rng = np.random.default_rng(0)
    labels = np.kron(rng.permutation(343).reshape(7, 7, 7) + 1, np.ones((4, 3, 3), int))
    truth = rng.uniform(1, 5, (344, 2))
    curves, record = gtm_curves(blurred(truth[labels]), labels, [9, 343, 1, 999], SIZE, FWHM)
    assert_allclose(curves[:3], truth[[9, 343, 1]], rtol=1e-3)
    assert np.isnan(curves[3]).all()
    assert record["EffectiveFWHM"] == FWHM.tolist()
    json.dumps(record, allow_nan=False)


def test_unlabelled_neighbours_are_not_taken_for_empty_or_uniform():
    labels, values = np.zeros((40, 40, 24), int), np.ones((40, 40, 24, 1))
    values[:18], values[:, 30:] = 9, 0
    labels[18:22, 14:26, 8:16], values[18:22, 14:26, 8:16] = 5, 2
    image = blurred(values)
    assert region_curves(image, labels, [5])[0] > 2.3
    assert gtm_curves(image, labels, [5], SIZE, FWHM)[0] == pytest.approx(2, rel=0.03)


def test_a_simulated_heads_true_curves_are_recovered():
    scan = simulate(Design(tracer="fdg", noise=0, seed=201))
    design, tissue = scan.design, scan.parameters["K1"] > 0
    curves, _ = gtm_curves(
        scan.image, scan.labels, list(scan.names), design.voxel_size, design.fwhm
    )
    late = scan.frames.duration * scan.frames.past(10)
    assert_allclose(curves[tissue] @ late, scan.curves[tissue] @ late, rtol=0.03)


def test_a_region_far_below_the_resolution_has_no_value():
    labels = np.ones((20, 20, 20), int)
    labels[10, 10, 10] = 2
    curves, _ = gtm_curves(np.ones((20, 20, 20, 1), np.float32), labels, [1, 2], [1, 1, 1], 6)
    assert_allclose(curves[:, 0], [1, np.nan], rtol=1e-4)


def test_bad_input_says_what_is_wrong():
    image, labels = np.ones((5, 5, 5, 2), np.float32), np.ones((5, 5, 5), int)
    with pytest.raises(UsageError, match="--psf-fwhm"):
        gtm_curves(image, labels, [1], SIZE, 0)
    with pytest.raises(DataError, match="no label"):
        gtm_curves(image, 0 * labels, [1], SIZE, FWHM)
