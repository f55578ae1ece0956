import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares

from benchmarks.validation.reference_curves import FRAMES, K1, K2PRIME, K4, noisy, tissue
from bids_petquant.core import threads
from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.core.models import MODELS
from bids_petquant.kinetics.convolution import FramedCurve
from bids_petquant.kinetics.curves import BLOCK, Blood
from bids_petquant.kinetics.fit import Status
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.graphical import logan_plot
from bids_petquant.kinetics.models.suv import suv

pytestmark = pytest.mark.filterwarnings("error")

REFERENCE = tissue()
BINDING = ["LSCLogan", "LoganRef", "MRTM1", "MRTM2", "SRTM", "SRTM2"]
ALL = [*BINDING, "PatlakRef", "SUVR"]


def run(label, tacs, reference=REFERENCE, frames=FRAMES, **keywords):
    model = MODELS[label]
    settings = {"k2prime": K2PRIME, "window": (40, 70), "t_star": 0 if "MRTM" in label else 30}
    options = {name: settings[name] for name in model.options if name in settings}
    return model.load()(frames, tacs, reference, **(options | keywords))


def one_tissue(r1, binding):
    return tissue(r1 * K1, r1 * K2PRIME / (1 + binding))


@pytest.mark.parametrize("label", BINDING)
def test_one_tissue_kinetics_are_recovered(label):
    r1, binding = np.array([1.2, 0.5, 1.0, 0.8]), np.array([0.5, 0.2, 4.0, 2.0])
    tacs = np.array([one_tissue(*pair) for pair in zip(r1, binding, strict=True)])
    fit = run(label, tacs, fitted=True)
    truth = {"BPND": binding, "DVR": binding + 1, "R1": r1, "k2": r1 * K2PRIME, "k2prime": K2PRIME}
    for name in fit.keys() & truth.keys():
        assert_allclose(fit[name], truth[name], rtol=0.01)
    assert (fit.status == Status.OK).all()
    assert_allclose(fit.fitted[:, -8:], tacs[:, -8:], rtol=0.002)
    assert (fit.quality["residual"] < 0.002).all()
    json.dumps(fit.info, allow_nan=False)


@pytest.mark.parametrize("label", BINDING)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_reference_region_has_no_binding(label, dtype):
    fit = run(label, REFERENCE.astype(dtype), errors=True, fitted=True)
    assert fit["BPND"] == pytest.approx(0, abs=1e-6)
    assert fit.se["BPND"] < 1e-6
    assert_allclose(fit.fitted[-8:], REFERENCE[-8:], rtol=1e-5)
    if "k2prime" in fit:
        assert fit.status == Status.NOT_IDENTIFIABLE
        assert np.isnan(fit["k2prime"])


@pytest.mark.parametrize("label", ["LSCLogan", "LoganRef"])
def test_a_straight_plot_through_the_origin_without_k2prime(label):
    fit = run(label, 2.5 * REFERENCE, k2prime=None, fitted=True)
    assert fit["DVR"] == pytest.approx(2.5)
    assert fit.fitted[-1] == pytest.approx(2.5 * REFERENCE[-1])


def test_ordinary_logan_and_mrtm_equal_plain_regressions():
    tac = noisy(tissue(k3=K4), 0.1, 1, np.random.default_rng(0))[0]
    area, reference_area = FRAMES.integrate([tac, REFERENCE])
    top, late = reference_area + REFERENCE / K2PRIME, FRAMES.past(30)
    root = np.sqrt(FRAMES.weights("counts"))
    slope = np.polyfit((top / tac)[late], (area / tac)[late], 1, w=root[late])[0]
    assert run("LoganRef", tac, weights="counts")["DVR"] == pytest.approx(slope)
    for label, columns in {"MRTM1": [reference_area, REFERENCE], "MRTM2": [top]}.items():
        c = np.linalg.lstsq(np.transpose([*columns, area] * root), tac * root)[0]
        assert run(label, tac)["DVR"] == pytest.approx(-c[0] / c[-1])


@pytest.mark.parametrize("label", ["SRTM", "SRTM2"])
def test_basis_functions_find_the_least_squares_optimum(label):
    curve = FramedCurve.of(FRAMES, *FRAMES.interpolate(REFERENCE))
    root = np.sqrt(FRAMES.weights("counts"))

    def residuals(p, tac):
        r1, dvr, k2 = *p[:2], p[2] if label == "SRTM" else p[0] * K2PRIME
        return root * (r1 * REFERENCE + (k2 - r1 * k2 / dvr) * curve.convolve(k2 / dvr)[0] - tac)

    for tac in noisy(tissue(k3=2 * K4), 0.1, 10, np.random.default_rng(1)):
        start = [1, 3, 0.1][: 3 if label == "SRTM" else 2]
        best = least_squares(residuals, start, args=(tac,), xtol=1e-13, ftol=1e-13).x
        fit = run(label, tac)
        assert_allclose([fit["R1"], fit["DVR"]], best[:2], rtol=1e-4)


def test_reference_patlak_recovers_a_trapping_rate():
    k3 = 0.05
    fit = run("PatlakRef", tissue(k3=k3, k4=0))
    assert fit["Ki"] == pytest.approx(K2PRIME * k3 / (K2PRIME + k3), rel=0.01)


def test_window_means_weigh_frames_by_their_overlap():
    frames, tac = Frames([40, 50, 55], [10, 5, 15]), np.array([1.0, 2.0, 4.0])
    mean = (5 * 1 + 5 * 2 + 10 * 4) / 20
    assert run("SUVR", tac, [2, 2, 2], frames, window=(45, 65))["SUVR"] == pytest.approx(mean / 2)
    assert suv(frames, tac, 5.0)["SUV"] == pytest.approx((10 + 10 + 60) / 30 / 5)


def test_a_static_scan_has_an_suvr_without_an_error():
    fit = run("SUVR", [[3.0], [4.0]], [2.0], Frames([50], [20]), window=None, errors=True)
    assert_allclose(fit["SUVR"], [1.5, 2])
    assert np.isnan(fit.se["SUVR"]).all()
    assert fit.info["Window"] == [50, 70]


def test_blood_is_removed_before_the_plot_and_restored_in_the_fitted_curve():
    blood, tac = Blood(0.05, 30 * np.exp(-FRAMES.mid / 20)), one_tissue(1, 1)
    measured = 0.95 * tac + 0.05 * blood.curve
    top = FRAMES.integrate(REFERENCE) + REFERENCE / K2PRIME
    fit = logan_plot(
        FRAMES, measured, top, lambda c: {"V": c[0]}, t_star=30, blood=blood, fitted=True
    )
    assert fit["V"] == pytest.approx(2, rel=0.002)
    assert fit.fitted[-1] == pytest.approx(measured[-1], rel=0.002)


@pytest.mark.parametrize("label", ALL)
def test_layout_unit_and_threads_do_not_change_the_result(label, monkeypatch):
    tacs = noisy(tissue(k3=K4), 0.1, 2 * BLOCK + 2, np.random.default_rng(2)).astype(np.float32)
    outcome = MODELS[label].outcome
    monkeypatch.setattr(threads, "_count", 1)
    table = run(label, tacs, errors=True, fitted=True)
    monkeypatch.setattr(threads, "_count", 3)
    assert_array_equal(run(label, tacs)[outcome], table[outcome])
    image = run(label, np.asfortranarray(tacs.reshape(2, -1, len(FRAMES))), fitted=True)
    assert_allclose(image[outcome].ravel(), table[outcome], rtol=1e-8)
    assert_allclose(image.fitted.reshape(tacs.shape), table.fitted, rtol=1e-6)
    for scale in (1e-6, 1e6):
        one = run(label, scale * tacs[-1].astype(float), scale * REFERENCE, errors=True)
        assert one[outcome].shape == ()
        assert one[outcome] == pytest.approx(table[outcome][-1])
        assert one.se[outcome] == pytest.approx(table.se[outcome][-1])
    assert run(label, tacs[:0], errors=True)[outcome].shape == (0,)


@pytest.mark.parametrize("label", ALL)
def test_curves_without_a_fit_are_nan_with_the_reason(label):
    good = tissue(k3=K4)
    tacs = [good, 0 * good, -good, np.where(FRAMES.mid > 60, np.nan, good), good + np.inf]
    fit = run(label, tacs, errors=True, fitted=True)
    assert fit.status.tolist() == [Status.OK, *[Status.NO_SIGNAL] * 2, *[Status.NOT_FINITE] * 2]
    for values in (*fit.values(), *fit.se.values(), fit.fitted[:, -1]):
        assert np.isnan(values).tolist() == [False, True, True, True, True]


@pytest.mark.parametrize("label", ["LSCLogan", "MRTM1", "SRTM"])
def test_trapping_is_not_reported_as_a_binding_potential(label):
    fit = run(label, 0.5 * REFERENCE + 0.05 * FRAMES.integrate(REFERENCE) * (1 + FRAMES.mid / 200))
    assert fit.status == Status.IMPLAUSIBLE
    assert np.isnan(fit["BPND"])


def test_pure_noise_gives_a_value_or_a_reason():
    tacs = np.random.default_rng(3).normal(0.2, 1, (2000, len(FRAMES))).round()
    for label in ALL:
        fit = run(label, tacs, errors=True, fitted=True)
        assert_array_equal(np.isfinite(fit[MODELS[label].outcome]), fit.status < Status.NO_SIGNAL)


@pytest.mark.parametrize(
    ("label", "keywords", "error", "message"),
    [
        ("LSCLogan", {"t_star": 60}, DataError, "earlier --t-star"),
        ("LoganRef", {"t_star": -1}, UsageError, "--t-star"),
        ("LSCLogan", {"k2prime": 0}, UsageError, "--k2prime"),
        ("MRTM2", {"k2prime": None}, UsageError, "--k2prime"),
        ("SRTM", {"weights": np.eye(33)[0]}, DataError, "needs 4 frames"),
        ("SRTM2", {"reference": REFERENCE[1:]}, UsageError, "33 frames"),
        ("MRTM1", {"reference": 0 * REFERENCE}, DataError, "reference curve"),
        ("MRTM1", {"tacs": np.ones((33, 2))}, UsageError, "must end in the 33 frames"),
        ("SUVR", {"window": (60, 90)}, DataError, "--window"),
        ("SUVR", {"window": (60, 50)}, UsageError, "--window"),
    ],
)
def test_bad_arguments_say_what_to_change(label, keywords, error, message):
    with pytest.raises(error, match=message):
        run(label, **{"tacs": REFERENCE, **keywords})


def test_a_late_start_is_refused():
    with pytest.raises(DataError, match="tracer's arrival"):
        run("LSCLogan", REFERENCE[-8:], REFERENCE[-8:], FRAMES[-8:])


@pytest.mark.parametrize("label", ALL)
@pytest.mark.parametrize("counts", [True, False])
def test_intervals_cover_the_noise_free_value(label, counts):
    clean = tissue(k3=1.5 * K4)
    tacs = noisy(clean, 0.1, 3000, np.random.default_rng(4), counts=counts)
    truth, fit = run(label, clean), run(label, tacs, errors=True)
    for name in MODELS[label].maps if counts else [MODELS[label].outcome]:
        covered = np.abs(fit[name] - truth[name]) < 1.96 * fit.se[name]
        assert 0.9 < covered.mean() < (0.98 if counts else 0.995)


def test_errors_hold_the_noise_of_the_reference_too():
    clean, rng = tissue(k3=K4), np.random.default_rng(5)
    fits = [run("SRTM2", clean, curve, errors=True) for curve in noisy(REFERENCE, 0.02, 60, rng)]
    scatter = np.std([fit["BPND"] for fit in fits])
    assert scatter < np.mean([fit.se["BPND"] for fit in fits]) < 2 * scatter
