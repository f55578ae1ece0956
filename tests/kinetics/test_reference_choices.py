import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.validation.reference_curves import (
    FRAMES,
    K1,
    K2PRIME,
    K4,
    default_choices,
    noisy,
    tissue,
)
from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.k2prime import estimate_k2prime, voxelwise_k2prime
from bids_petquant.kinetics.models.lsc_logan import lsc_logan
from bids_petquant.kinetics.models.patlak_ref import patlak_ref
from bids_petquant.kinetics.t_star import choose_t_star, pool_regions, sensitivity

pytestmark = pytest.mark.filterwarnings("error")

REFERENCE = tissue()


def regions(*bindings, noise=0.01):
    rng = np.random.default_rng(0)
    return np.array([noisy(tissue(K1, K2PRIME / (1 + b)), noise, 1, rng)[0] for b in bindings])


def test_k2prime_comes_from_the_highest_binding_regions():
    tacs = np.vstack([regions(0, 2.5, 0.3, 3), np.full(len(FRAMES), np.nan)])
    choice = estimate_k2prime(FRAMES, tacs, REFERENCE, names="abcde", published=0.5)
    assert choice.value == pytest.approx(K2PRIME, rel=0.05)
    assert choice.record["Regions"] == ["d", "b"]
    json.dumps(choice.record, allow_nan=False)


def test_pools_weigh_by_volume_and_leave_out_ineligible_regions():
    tacs = regions(9, 3, 2.8, 2.6, 2.4, 2.2, 20)
    volumes, eligible = np.array([0.1, 4, 4, 4, 4, 4, 50]), np.arange(7) < 6
    pools = pool_regions(FRAMES, tacs, volumes, eligible, REFERENCE @ FRAMES.duration)
    assert pools.members.tolist() == [0, 1, 2, 3, 4]
    assert_allclose(pools.highest, np.average(tacs[:5], axis=0, weights=volumes[:5]))
    with pytest.raises(DataError, match="no region"):
        pool_regions(FRAMES, tacs, eligible=np.zeros(7, bool))


@pytest.mark.parametrize("published", [0.149, None])
@pytest.mark.parametrize("tacs", [regions(0, 0.05, 0.1), REFERENCE[None]])
def test_a_scan_in_which_nothing_binds_gets_the_published_value(tacs, published):
    choice = estimate_k2prime(FRAMES, tacs, REFERENCE, published=published)
    assert choice.value == published
    assert "nothing binds" in choice.record["Reason"]
    json.dumps(choice.record, allow_nan=False)


def test_the_papers_recipe_is_the_mean_of_slices_of_absolute_estimates():
    voxels = noisy(REFERENCE, 0.2, 6, np.random.default_rng(1))
    rates = []
    for tac in voxels:
        design = np.transpose([FRAMES.integrate(REFERENCE), REFERENCE, FRAMES.integrate(tac)])
        c = np.linalg.lstsq(design, tac)[0]
        rates.append(abs(c[0] / c[1]))
    choice = voxelwise_k2prime(FRAMES, voxels, REFERENCE, [4, 4, 4, 4, 7, 7], t_star=0)
    assert choice.value == pytest.approx((np.mean(rates[:4]) + np.mean(rates[4:])) / 2)


def test_slower_binding_gets_a_later_t_star():
    fast, slow = (
        default_choices(FRAMES, [tissue(k3=2 * k4, k4=k4)], REFERENCE)["t_star"] for k4 in (1, 0.03)
    )
    assert fast == FRAMES.start[FRAMES.start >= 70 / 6][0]
    assert 20 < slow <= 35


def test_the_chosen_t_star_makes_a_patlak_plot_accurate():
    tacs = [tissue(k3=0.03, k4=0)]

    def fit(curves, t_star, **keywords):
        return patlak_ref(FRAMES, curves, REFERENCE, t_star=t_star, **keywords)

    choice = choose_t_star(FRAMES, tacs, fit, "Ki")
    assert choice.record["Stable"]
    assert fit(tacs, choice.value)["Ki"] == pytest.approx(1 / (1 / 0.03 + 1 / K2PRIME), rel=0.03)
    with pytest.raises(DataError, match="--t-star"):
        choose_t_star(FRAMES[:3], [[1, 2, 3]], fit, "Ki")


def test_sensitivity_is_the_change_under_nearby_choices():
    tacs = [tissue(k3=K4), tissue(k3=3 * K4)]

    def fit(k2prime=0.1, t_star=30):
        return lsc_logan(FRAMES, tacs, REFERENCE, k2prime=k2prime, t_star=t_star)

    columns, record = sensitivity(FRAMES, fit, "BPND", t_star=30, k2prime=0.1)
    assert [entry["Value"] for entry in record.values()] == pytest.approx([20, 40, 0.075, 0.125])
    lower = fit(k2prime=0.075)["BPND"] - fit()["BPND"]
    assert_allclose(columns["BPND-change-k2prime-lower"], lower)
    assert record["LowerK2Prime"]["LargestChange"] == pytest.approx(lower[1])
    assert list(sensitivity(FRAMES, fit, "BPND", t_star=50)[1]) == ["EarlierTStar"]


def test_noise_does_not_hide_a_plot_that_keeps_bending():
    rng = np.random.default_rng(2)
    for tac in noisy(tissue(k3=0.03, k4=0.015), 0.02, 10, rng):

        def fit(curves, t_star, **keywords):
            return lsc_logan(FRAMES, curves, REFERENCE, k2prime=K2PRIME, t_star=t_star, **keywords)

        assert choose_t_star(FRAMES, [tac], fit, "BPND").value > 15
