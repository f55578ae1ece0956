import json

import numpy as np
import pytest
from scipy.optimize import least_squares

from benchmarks.validation import blood_kinfitr as kinfitr
from benchmarks.validation import blood_simulated as sim
from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.core.models import MODELS
from bids_petquant.kinetics.exponentials import decay, fit_decay
from bids_petquant.kinetics.fit import Status
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.glucose import with_cmrglc
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.logan import logan
from bids_petquant.kinetics.models.one_tcm import one_tcm
from bids_petquant.kinetics.models.two_tcm import two_tcm
from bids_petquant.kinetics.models.two_tcm3k import irreversible_rates, two_tcm3k

FRAMES = sim.scan_frames()
BLOOD, FDG = sim.true_input(), sim.true_input(metabolites=False)
COMPARTMENTS = ["1TCM", "2TCM", "2TCM3k"]


def run(label, tacs, blood=None, **options):
    rates, defaults = sim.CASES[label]
    blood = blood or (FDG if rates is sim.TRAPPED else BLOOD)
    return MODELS[label].load()(FRAMES, tacs, blood, **defaults | options)


@pytest.mark.parametrize("label", sim.CASES)
@pytest.mark.parametrize("delay", [-0.2, 0.3])
def test_noise_free_truth_is_recovered(label, delay):
    rates = sim.CASES[label][0]
    fit = run(label, sim.tissue(**rates, vb=0.08, delay=delay), vb=0.08, delay=delay)
    true = sim.truth(**rates)
    assert fit.status == Status.OK and MODELS[label].outcome in fit
    for name in true.keys() & fit.keys():
        assert fit[name] == pytest.approx(true[name], rel=1e-3 if label in COMPARTMENTS else 1e-2)
    assert json.loads(json.dumps(fit.info))["Delay"] == delay


@pytest.mark.parametrize("label", COMPARTMENTS)
def test_blood_volume_is_fitted(label):
    rates = sim.CASES[label][0]
    tac = sim.tissue(**rates, vb=0.12)
    fit = run(label, tac, vb=None, fitted=True)
    assert dict(fit) == pytest.approx(sim.truth(**rates) | {"vB": 0.12}, rel=1e-3)
    np.testing.assert_allclose(fit.fitted, tac, atol=1e-3 * tac.max())


@pytest.mark.parametrize("label", sim.CASES)
def test_layout_and_unit_do_not_matter_and_bad_curves_have_no_fit(label):
    rates = sim.CASES[label][0]
    tacs = sim.noisy(FRAMES, sim.tissue(**rates), 0.03, 6, np.random.default_rng(0))
    tacs[0], tacs[1, 3], tacs[2] = 0, np.nan, -tacs[2]
    blood, outcome = sim.true_input(rates is not sim.TRAPPED), MODELS[label].outcome
    scaled = InputFunction(blood.time, blood.plasma * 1e-9, blood.whole_blood * 1e-9)
    image = np.asfortranarray(tacs.reshape(2, 3, -1) * 1e-9, dtype=np.float32)
    fit, one = run(label, image, scaled, errors=True), run(label, tacs[5], errors=True)
    assert fit.status[0].tolist() == [Status.NO_SIGNAL, Status.NOT_FINITE, Status.NO_SIGNAL]
    assert np.isnan(fit[outcome][0]).all()
    assert fit[outcome][1, 2] == pytest.approx(one[outcome], rel=1e-4)
    assert fit.se[outcome][1, 2] == pytest.approx(one.se[outcome], rel=1e-3)


@pytest.mark.parametrize("level", [0.02, 0.1])
@pytest.mark.parametrize("label", sim.CASES)
def test_intervals_cover_the_truth(label, level):
    assert 90 <= sim.coverage(label, level, n=1000)[MODELS[label].outcome] <= 98


def test_two_tissue_fit_is_no_worse_than_a_general_optimiser_started_at_the_truth():
    rng, weights = np.random.default_rng(2), FRAMES.weights("counts")
    blood = InputFunction(BLOOD.time[::12], BLOOD.plasma[::12])
    for _ in range(20):
        rates = np.exp(rng.uniform(np.log([0.05, 0.03, 0.01, 0.01]), np.log([0.6, 0.5, 0.3, 0.2])))
        tac = sim.noisy(FRAMES, kinfitr.model_curve(FRAMES, blood, *rates), 0.05, 1, rng)[0]

        def residuals(rates, tac=tac):
            return np.sqrt(weights) * (kinfitr.model_curve(FRAMES, blood, *rates) - tac)

        general = least_squares(residuals, rates, bounds=(2e-3, 1))
        ours = two_tcm(FRAMES, tac, blood, vb=0, fitted=True).fitted
        assert weights @ (ours - tac) ** 2 <= 2 * general.cost * 1.0001


def test_aic_chooses_the_model_that_made_the_curves():
    for rates, best in ((sim.ONE_TISSUE, 0), (sim.TWO_TISSUES, 1)):
        tacs = sim.noisy(FRAMES, sim.tissue(**rates), 0.03, 100, np.random.default_rng(0))
        aic = [run(label, tacs, fitted=True).quality["AIC"] for label in ("1TCM", "2TCM")]
        assert np.mean(np.argmin(aic, axis=0) == best) > 0.75


def test_a_fit_on_a_bound_is_flagged():
    fit = one_tcm(FRAMES, sim.tissue(**sim.ONE_TISSUE, vb=-0.01), BLOOD, vb=None)
    assert fit["vB"] == 0 and fit.status == Status.ON_BOUND


def test_a_trapped_tracer_has_no_volume():
    tacs = sim.noisy(FRAMES, sim.tissue(**sim.TRAPPED), 0.02, 50, np.random.default_rng(0))
    fit = two_tcm(FRAMES, tacs, FDG)
    assert np.mean(fit.status == Status.NOT_IDENTIFIABLE) > 0.9
    assert np.isnan(fit["VT"]).any()
    assert np.median(fit["K1"]) == pytest.approx(0.1, rel=0.02)


def test_a_voxel_of_blood_has_no_fit():
    fit = one_tcm(FRAMES, sim.tissue(**sim.ONE_TISSUE, vb=0.95), BLOOD, vb=None)
    assert fit.status == Status.IMPLAUSIBLE and np.isnan(fit["K1"])


def test_lsc_logan_resists_the_noise_that_biases_ols():
    tacs = sim.noisy(FRAMES, sim.tissue(**sim.ONE_TISSUE), 0.2, 2000, np.random.default_rng(0))
    true = sim.truth(**sim.ONE_TISSUE)["VT"]
    lsc, ols = (np.nanmedian(run("Logan", tacs, regression=r)["VT"]) / true for r in ("lsc", "ols"))
    assert abs(lsc - 1) < abs(ols - 1) / 2


def test_many_inputs_give_the_rates_of_single_fits():
    tacs = sim.noisy(FRAMES, sim.tissue(**sim.TRAPPED, vb=0), 0.03, 3, np.random.default_rng(0))
    plasmas = np.array([0 * FDG.plasma, FDG.plasma])
    rates = irreversible_rates(FRAMES, tacs, FDG.time, plasmas, FRAMES.duration)
    fit = two_tcm3k(FRAMES, tacs, FDG, vb=0, weights="duration")
    assert np.isnan(rates[0]).all()
    np.testing.assert_allclose(rates[1].T, [fit[k] for k in ("K1", "k2", "k3", "Ki")], rtol=1e-5)


def test_three_exponentials_are_recovered():
    amplitudes, rates = (
        np.array([[1.0, 2, 8], [3, 1, 20]]),
        np.array([[0.01, 0.2, 3], [0.02, 0.5, 6]]),
    )
    found = fit_decay(FRAMES.start + 1, decay(FRAMES.start, amplitudes, rates))
    np.testing.assert_allclose(found, [amplitudes, rates], rtol=1e-3)


def test_cmrglc():
    fit = run("2TCM3k", sim.tissue(**sim.TRAPPED), errors=True)
    glucose = with_cmrglc(fit, 5.0, 0.8)
    assert glucose["CMRglc"] == pytest.approx(19.74, rel=1e-3)
    assert glucose.se["CMRglc"] / glucose["CMRglc"] == pytest.approx(fit.se["Ki"] / fit["Ki"])
    assert glucose.info["LumpedConstant"] == 0.8
    with pytest.raises(DataError, match="Units"):
        with_cmrglc(fit, 90)


def test_bad_arguments_are_refused():
    tac = sim.tissue(**sim.ONE_TISSUE)
    with pytest.raises(UsageError, match="InputFunction"):
        one_tcm(FRAMES, tac, tac)
    with pytest.raises(UsageError, match="--vb"):
        one_tcm(FRAMES, tac, BLOOD, vb=5)
    with pytest.raises(UsageError, match="only compartment models"):
        logan(FRAMES, tac, BLOOD, t_star=30, vb=None)
    with pytest.raises(DataError, match="blood ends at 60 min"):
        one_tcm(FRAMES, tac, InputFunction([0, 1, 60], [0, 9, 1]))
    with pytest.raises(DataError, match="needs 6 frames"):
        two_tcm(Frames([0, 1, 2, 3], [1, 1, 1, 1]), tac[:4], BLOOD)


def test_real_curves_agree_with_kinfitr(real_data):
    for table, n in ((kinfitr.compare_pbr28(real_data), 240), (kinfitr.compare_fdg(real_data), 10)):
        graphical = table.model.isin(["logan", "ma1", "patlak"])
        assert len(table) == n
        assert ((table.ratio - 1).abs() <= np.where(graphical, 0.01, 0.02)).all()
        assert (table.cost[~graphical] <= 1).all()
