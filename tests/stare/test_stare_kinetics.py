import json
import pickle

import numpy as np
import pytest
from scipy.optimize import dual_annealing
from scipy.special import ndtri

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.fit import Status
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.stare import stare
from bids_petquant.kinetics.models.two_tcm3k import two_tcm3k
from bids_petquant.kinetics.stare import VesselCurve, solve_stare
from bids_petquant.kinetics.stare.anchoring import half_maximum, published_anchoring
from bids_petquant.kinetics.stare.solution import costs, stare_weights
from bids_petquant.kinetics.stare.transfer import SourceToTarget, minimise, net_influx
from bids_petquant.kinetics.stare.vessel_curve import arrival

SECONDS = np.repeat([15, 30, 60, 300, 600], [8, 6, 5, 4, 3])
FRAMES = Frames.from_seconds(np.cumsum(SECONDS) - SECONDS, SECONDS, 6586)
TIME = np.arange(3601) / 60
_T = np.maximum(TIME - 0.3, 0)
PLASMA = 1e3 * (
    (851 * _T - 42.7) * np.exp(-4.13 * _T) + 21.9 * np.exp(-0.119 * _T) + 20.8 * np.exp(-0.01 * _T)
)
INPUT = InputFunction(TIME, PLASMA)
BLOOD = INPUT.blood_means(FRAMES)
RATES = np.array(
    [
        [0.12, 0.17, 0.045],
        [0.10, 0.12, 0.070],
        [0.08, 0.13, 0.040],
        [0.10, 0.11, 0.065],
        [0.11, 0.14, 0.080],
        [0.07, 0.12, 0.050],
    ]
)
VARIANTS = ["robust", "published"]


def tissue(rates, vb=0.05):
    """Frame means of the compartment equations, convolved second by second."""
    curves = []
    for k1, k2, k3 in np.atleast_2d(rates):
        response = k1 * (k3 + k2 * np.exp(-(k2 + k3) * TIME)) / (k2 + k3)
        response[0] /= 2
        curve = (1 - vb) * np.convolve(PLASMA, response)[: len(TIME)] / 60 + vb * PLASMA
        curves.append(InputFunction(TIME, curve).plasma_means(FRAMES))
    return np.array(curves)


def noisy(curves, level, seed=0):
    sd = level * np.sqrt(np.abs(curves) * curves.max() / FRAMES.weights("counts"))
    return curves + sd * np.random.default_rng(seed).standard_normal(curves.shape)


REGIONS = noisy(tissue(RATES), 0.005)


@pytest.fixture(scope="module")
def solution():
    return solve_stare(FRAMES, REGIONS, BLOOD)


@pytest.mark.parametrize("target", [[0.07, 0.2, 0.04], [0.05, 0.03, 0.04], [0.1, 0.12, 0.07]])
def test_the_model_gives_a_directly_simulated_target(target):
    """The second target's k2 + k3 is the source's k3, where the paper's form is singular."""
    source, expected = tissue([RATES[1], target], vb=0)
    curves = SourceToTarget(FRAMES, source)(RATES[1], np.array([target]))[0]
    np.testing.assert_allclose(curves[0], expected, atol=1e-3 * expected.max())


def test_the_derivatives_are_those_of_the_model():
    model = SourceToTarget(FRAMES, REGIONS[0] / 1e4)
    curves, by_source, by_target = model(RATES[0], RATES[1:])
    for index, step in enumerate(1e-7 * np.eye(3)):
        for moved, slope in (
            (model(RATES[0] + step, RATES[1:]), by_source),
            (model(RATES[0], RATES[1:] + step), by_target),
        ):
            np.testing.assert_allclose((moved[0] - curves) / 1e-7, slope[..., index], atol=1e-3)


@pytest.mark.parametrize("source", [0, 2])
def test_the_minimum_is_no_higher_than_annealing_finds(source):
    vessels = VesselCurve(BLOOD + 0.1 * REGIONS[0], spread=0.4 * BLOOD)
    anchoring = published_anchoring(FRAMES, REGIONS[:4], vessels, stare_weights(FRAMES), 0.05, 0)
    cost, lower, upper = costs(FRAMES, anchoring)[source], anchoring.lower, anchoring.upper
    found = minimise(cost, lower, upper)
    bounds = list(zip(lower.ravel(), upper.ravel(), strict=True))
    annealed = dual_annealing(lambda x: cost(x.reshape(-1, 3)), bounds, maxfun=6000, seed=0)
    assert ((lower <= found) & (found <= upper)).all()
    assert cost(found) <= annealed.fun * (1 + 1e-6)


def test_the_bounds_of_a_normal_density_are_its_half_maximum():
    samples = 10 + ndtri((np.arange(5000) + 0.5) / 5000)
    np.testing.assert_allclose(half_maximum(samples), [10 - 1.177, 10, 10 + 1.177], atol=0.05)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_true_input_gives_the_two_tissue_fit(variant):
    expected = two_tcm3k(FRAMES, REGIONS, INPUT, weights=stare_weights(FRAMES))["Ki"]
    fit = stare(FRAMES, REGIONS, BLOOD, variant=variant)
    np.testing.assert_allclose(fit["Ki"], expected, rtol=0.02)
    np.testing.assert_allclose(fit["Ki"], np.mean(fit.info["KiByRotation"], axis=0))


@pytest.mark.parametrize("variant", VARIANTS)
def test_runs_agree_whatever_the_unit(variant):
    first, second, kilo = (
        stare(FRAMES, REGIONS[:3] * unit, BLOOD * unit, variant=variant)["Ki"]
        for unit in (1, 1, 1e-3)
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(kilo, first, rtol=1e-5)


def test_the_seed_hardly_matters(solution):
    other = solve_stare(FRAMES, REGIONS, BLOOD, seed=1)
    np.testing.assert_allclose(other.rates[:, 3], solution.rates[:, 3], rtol=0.003)


def test_plasma_richer_than_blood_divides_ki(solution):
    richer = solve_stare(FRAMES, REGIONS, BLOOD, plasma_to_blood=1.1)
    curves = np.vstack([REGIONS, tissue([0.05, 0.11, 0.045])])
    ratio = stare(FRAMES, curves, solution)["Ki"] / stare(FRAMES, curves, richer)["Ki"]
    np.testing.assert_allclose(ratio, 1.1)
    np.testing.assert_allclose(richer.plasma, 1.1 * solution.plasma, atol=1e-6)


def test_a_late_venous_curve_is_moved_back():
    late = solve_stare(FRAMES, REGIONS, INPUT.shifted(10 / 60).blood_means(FRAMES))
    assert late.info["InputDelay"] == pytest.approx(-10, abs=2.1)
    np.testing.assert_allclose(late.rates[:, 3], net_influx(RATES), rtol=0.03)


def test_other_curves_get_their_own_rates(solution):
    others = np.array([[0.054, 0.109, 0.045], [0.15, 0.2, 0.1], [0.06, 0.15, 0.02]])
    fit = stare(FRAMES, np.vstack([tissue(others), np.zeros(len(FRAMES))]), solution, fitted=True)
    np.testing.assert_allclose(fit["Ki"][:3], net_influx(others), rtol=0.03)
    np.testing.assert_allclose(fit["K1"][:3], others[:, 0], rtol=0.1)
    np.testing.assert_allclose(fit.fitted[:3, -8:], tissue(others)[:, -8:], rtol=0.02)
    assert fit.status[3] == Status.NO_SIGNAL


def test_noisy_voxels_are_unbiased_and_their_intervals_cover_the_truth(solution):
    voxels = np.asfortranarray(noisy(np.repeat(tissue(RATES[1]), 4000, axis=0), 0.15), np.float32)
    fit = stare(FRAMES, voxels, solution, errors=True)
    assert fit["Ki"].mean() == pytest.approx(stare(FRAMES, voxels.mean(0), solution)["Ki"], 1e-4)
    assert fit["Ki"].mean() == pytest.approx(net_influx(RATES[1]), rel=0.02)
    covered = np.abs(fit["Ki"] - net_influx(RATES[1])) < 1.96 * fit.se["Ki"]
    assert covered.mean() == pytest.approx(0.95, abs=0.03)


def test_the_error_of_the_anchor_reaches_ki():
    curve = VesselCurve(BLOOD, covariance=np.outer(BLOOD, BLOOD) * 0.08**2)
    fit = stare(FRAMES, REGIONS, curve, errors=True)
    np.testing.assert_allclose(fit.se["Ki"] / fit["Ki"], 0.08, rtol=0.2)


@pytest.mark.parametrize("fault", ["size", "tail", "size, with no covariance"])
def test_a_blood_sample_mends_the_curve(fault):
    error = 0.08 * REGIONS.mean(axis=0) if fault == "tail" else 0.25 * BLOOD
    covariance = None if "no" in fault else np.outer(error, error)
    curve, sample = VesselCurve(BLOOD + error, covariance=covariance), np.interp(45, TIME, PLASMA)
    mended = solve_stare(FRAMES, REGIONS, curve, blood_sample=(45, sample))
    np.testing.assert_allclose(mended.rates[:, 3], net_influx(RATES), rtol=0.03)


def test_the_solution_can_be_stored(solution):
    assert json.loads(json.dumps(solution.info))["Variant"] == "robust"
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(solution)).blood, solution.blood)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("curve", "reason"),
    [
        (REGIONS[0], "long after"),
        (BLOOD - REGIONS[0], "below zero"),
        (np.minimum(BLOOD, 20e3), "stays at"),
        (BLOOD * np.nan, "not finite"),
        (BLOOD / 50, "irreversible uptake"),
    ],
)
def test_a_curve_that_is_not_blood_is_refused(curve, reason, variant):
    with pytest.raises(DataError, match=f"{reason}.*--vessel-mask"):
        stare(FRAMES, REGIONS[:2], curve, variant=variant, vb=0)


@pytest.mark.parametrize("clock_is_right", [True, False])
def test_a_missed_bolus_is_refused(clock_is_right):
    frames = FRAMES[6:]
    if not clock_is_right:
        frames = Frames(frames.start - frames.start[0], frames.duration)
    with pytest.raises(DataError, match=r"miss\w+ the"):
        stare(frames, REGIONS[:, 6:], BLOOD[6:])


def test_a_sharp_bolus_within_a_long_first_frame_is_not_missed():
    tissue = np.append(0.35, np.linspace(0.3, 1, len(FRAMES) - 9))
    assert arrival(Frames(FRAMES.start[8:] - 2, FRAMES.duration[8:]), tissue) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "new"}, "robust, published"),
        ({"vb": 1}, "--vb"),
        ({"regions": REGIONS[:1]}, "--stare-regions"),
        ({"blood_sample": (2, 1e4)}, "blood sample"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        stare(FRAMES, REGIONS, BLOOD, **options)


def test_a_blood_sample_in_the_wrong_unit_is_refused():
    with pytest.raises(DataError, match="unit"):
        stare(FRAMES, REGIONS, BLOOD, blood_sample=(45, 13.0))
