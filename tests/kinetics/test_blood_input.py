import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.validation import blood_kinfitr as kinfitr
from benchmarks.validation import blood_simulated as sim
from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.blood import Recording, build_input, covered_frames, fit_delay
from bids_petquant.kinetics.blood.parent import fit_parent
from bids_petquant.kinetics.blood.recordings import Samples
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.two_tcm import two_tcm

FRAMES = sim.scan_frames()
CHECKED = np.array([2, 10, 30, 90])
FDG = sim.true_input(metabolites=False)
(BY_HAND,) = sim.sampled("manual", 0, np.random.default_rng(0))
AUTO, MANUAL = sim.sampled("autosampler", 0, np.random.default_rng(0))


def build(*recordings, **options):
    """Without metabolites, so that the truth is `FDG`."""
    plain = [replace(recording, parent_fraction=None) for recording in recordings]
    return build_input(plain, **{"scan_end": 90, "metabolites": False} | options)


def rows(recording, keep):
    columns = ("time", "plasma", "whole_blood", "parent_fraction")
    present = (c for c in columns if getattr(recording, c) is not None)
    return replace(recording, **{c: getattr(recording, c)[keep] for c in present})


def assert_true_area(built, rtol=0.02):
    np.testing.assert_allclose(built.function.integral(CHECKED), FDG.integral(CHECKED), rtol=rtol)


@pytest.mark.parametrize("model", ["auto", "exponentials", "interpolation"])
def test_manual_samples_give_the_true_input(model):
    built = build(BY_HAND, curve_model=model)
    assert_true_area(built)
    np.testing.assert_allclose(
        built.function.blood_means(FRAMES)[-14:], FDG.blood_means(FRAMES)[-14:], rtol=0.03
    )
    assert json.loads(json.dumps(built.info, allow_nan=False))["ExtrapolatedMinutes"] == 0


def test_the_autosampler_is_calibrated_and_undispersed():
    built = build(AUTO, MANUAL)
    assert_true_area(built)
    assert built.info["AutosamplerCalibration"] == pytest.approx(1.25, rel=0.005)
    assert built.function.plasma.max() == pytest.approx(FDG.plasma.max(), rel=0.03)
    assert (
        build(replace(AUTO, dispersion=0), MANUAL).function.plasma.max() < 0.97 * FDG.plasma.max()
    )


def test_whole_blood_may_come_from_the_autosampler_alone():
    assert_true_area(build(AUTO, replace(MANUAL, whole_blood=None)))


def test_whole_blood_alone_needs_a_ratio():
    blood = replace(BY_HAND, plasma=None, whole_blood=BY_HAND.plasma / 1.1)
    assert_true_area(build(blood, plasma_to_blood=1.1))
    with pytest.raises(DataError, match="--plasma-to-blood"):
        build(blood)


def test_missing_cells_are_filled_by_the_ratio_and_a_late_zero_is_missing():
    plasma, blood = BY_HAND.plasma.copy(), BY_HAND.whole_blood.copy()
    plasma[2::3], blood[3::3] = np.nan, np.nan
    plasma[-4] = blood[-4] = 0
    assert_true_area(build(replace(BY_HAND, plasma=plasma, whole_blood=blood)))


def test_exponentials_smooth_noise_but_not_a_second_bolus():
    noise = 1 + 0.02 * (-1) ** np.arange(len(sim.BY_HAND))
    built = build(Recording("manual", sim.BY_HAND, BY_HAND.plasma * noise))
    assert built.info["PlasmaCurve"]["Model"] == "exponentials"
    twice = BY_HAND.plasma + 0.5 * sim.total_plasma(sim.BY_HAND - 25)
    built = build(Recording("manual", sim.BY_HAND, twice))
    assert built.info["PlasmaCurve"]["Model"] == "interpolation"
    found = np.interp(sim.MANUAL, built.function.time, built.function.plasma)
    np.testing.assert_allclose(found, twice[-len(sim.MANUAL) :], rtol=1e-3)


def test_an_infusion_needs_no_fast_sampling():
    time = np.arange(0, 91, 10.0)
    infusion = Recording("manual", time, 1 - np.exp(-time / 40))
    area = build(infusion, bolus=False).function.integral(90)
    assert area == pytest.approx(90 - 40 * (1 - np.exp(-90 / 40)), rel=0.01)
    with pytest.raises(DataError, match="missed the peak"):
        build(infusion)


@pytest.mark.parametrize(
    ("model", "function"),
    [
        ("hill", lambda t: 1 - 0.9 * t**1.6 / (t**1.6 + 80)),
        ("sigmoid", lambda t: 0.95 * ((1 - t**3 / (t**3 + 100)) ** 0.2 + 0.05) / 1.05),
        ("exponential", lambda t: 0.6 * np.exp(-0.3 * t) + 0.4 * np.exp(-0.02 * t)),
    ],
)
def test_each_parent_fraction_is_recognised_and_applied(model, function):
    built = build_input([replace(BY_HAND, parent_fraction=function(sim.BY_HAND))], scan_end=90)
    assert built.info["ParentFractionModel"] == model
    true = InputFunction(FDG.time, FDG.plasma * function(FDG.time))
    np.testing.assert_allclose(built.function.integral(CHECKED), true.integral(CHECKED), rtol=0.025)
    fraction = built.curves["metabolite_parent_fraction"]
    np.testing.assert_allclose(fraction, function(built.function.time), atol=1e-3)


def test_three_parent_fractions_are_enough():
    curve, _ = fit_parent(Samples(np.array([5, 20, 60.0]), np.array([0.8, 0.5, 0.25])))
    np.testing.assert_allclose(curve(np.array([0, 5, 20, 60])), [1, 0.8, 0.5, 0.25], atol=0.02)


@pytest.mark.parametrize("protocol", ["manual", "autosampler"])
def test_noisy_samples_give_the_true_volume(protocol):
    errors = sim.from_samples(protocol, 0.03, n=10).mean().abs()
    assert errors.VT < 3 and errors.K1 < 4 and errors.delay < 3


@pytest.mark.parametrize(
    ("recordings", "message"),
    [
        ([MANUAL], "missed the peak"),
        ([rows(BY_HAND, sim.BY_HAND > 0.45)], "missed the peak"),
        ([rows(AUTO, AUTO.time < 0.4), rows(MANUAL, sim.MANUAL > 4)], "missed the peak"),
        ([replace(BY_HAND, time=sim.BY_HAND - 2)], "before the injection"),
        ([replace(BY_HAND, parent_fraction=None)], "--no-metabolites"),
        ([replace(BY_HAND, parent_fraction=100 * BY_HAND.parent_fraction)], "percentages"),
        ([rows(BY_HAND, sim.BY_HAND < 6)], "too few"),
        ([replace(BY_HAND, parent_fraction=0.5 + 0.4 * (-1) ** np.arange(23))], "scatter"),
        ([replace(BY_HAND, plasma=1000 * BY_HAND.plasma)], "Units of both columns"),
        ([replace(AUTO, whole_blood=AUTO.whole_blood / 1000), MANUAL], "Units in both"),
        (
            [rows(replace(AUTO, whole_blood=AUTO.whole_blood * 1000), AUTO.time < 2), MANUAL],
            "Units",
        ),
        ([replace(AUTO, dispersion=5), MANUAL], "dispersion"),
        ([Recording("manual", sim.MANUAL, np.full(10, np.nan))], "no plasma or whole-blood"),
        ([], "no plasma or whole-blood"),
    ],
)
def test_blood_that_cannot_be_right_is_refused(recordings, message):
    with pytest.raises(DataError, match=message):
        build_input(recordings, scan_end=90)


def test_blood_that_ends_early_limits_the_frames():
    built = build(rows(BY_HAND, sim.BY_HAND <= 75))
    assert FRAMES[covered_frames(FRAMES, built.function)].end[-1] == 80
    assert built.info["ExtrapolatedMinutes"] == 15
    true = 1 - FDG.integral(75) / FDG.integral(90)
    assert built.info["ExtrapolatedAreaFraction"] == pytest.approx(true, rel=0.05)
    with pytest.raises(DataError, match="covers only"):
        covered_frames(FRAMES, build(rows(BY_HAND, sim.BY_HAND <= 10)).function)


def test_a_parent_fraction_that_ends_early_limits_them_too():
    early = np.where(sim.BY_HAND <= 30, BY_HAND.parent_fraction, np.nan)
    built = build_input([replace(BY_HAND, parent_fraction=early)], scan_end=90)
    assert built.function.measured_until == 45


@pytest.mark.parametrize("rates", [sim.ONE_TISSUE, sim.TWO_TISSUES, sim.TRAPPED])
@pytest.mark.parametrize(("delay", "vb"), [(-0.2, 0.0), (0.0, 0.05), (0.37, 0.1), (2.2, 0.03)])
def test_the_delay_is_found(rates, delay, vb):
    blood = sim.true_input(metabolites=rates is not sim.TRAPPED)
    blood = InputFunction(blood.time[:2400:2], blood.plasma[:2400:2], blood.whole_blood[:2400:2])
    found, record = fit_delay(FRAMES, sim.tissue(**rates, vb=vb, delay=delay), blood)
    assert found == pytest.approx(delay, abs=0.5 / 60) and record["DelayFitted"]


def test_long_frames_do_not_invent_a_delay():
    frames, blood = Frames(np.arange(0, 90, 10), np.full(9, 10)), build(BY_HAND).function
    tac = kinfitr.model_curve(frames, blood, 0.1, 0.13, 0.06, vb=0.05)
    delay, record = fit_delay(
        frames, sim.noisy(frames, tac, 0.01, 1, np.random.default_rng(0))[0], blood
    )
    assert delay == 0 and not record["DelayFitted"]


def test_blood_on_another_clock_or_in_another_unit_is_refused():
    tac, blood = sim.tissue(**sim.TRAPPED), build(BY_HAND).function
    for delay in (-5, 5, 15):
        with pytest.raises(DataError, match="TimeZero"):
            fit_delay(FRAMES, tac, blood.shifted(delay))
    for factor in (1e-3, 1e3):
        with pytest.raises(DataError, match="Units"):
            fit_delay(FRAMES, tac * factor, blood)


def test_real_delays_agree_with_kinfitr(real_data):
    table = kinfitr.compare_delays(real_data).query("at_bound == 'none'")
    assert len(table) == 8 and (table.ours - table.delay_s).abs().max() < 3


def test_real_mc1_scans_are_followed_by_two_tissues(real_data):
    paths = sorted((real_data / "mc1").glob("sub-*/ses-*/pet/*_blood.tsv"))
    assert len(paths) == 12
    for path in paths:
        table = pd.read_csv(path, sep="\t").groupby("time").mean()
        activity = (
            1000 * table[f"{c}_radioactivity"].to_numpy() for c in ("plasma", "whole_blood")
        )
        fraction = table.metabolite_parent_fraction.to_numpy()
        recording = Recording("manual", table.index.to_numpy() / 60, *activity, fraction)
        folder = real_data / "mc1/derivatives/petprep" / path.parent.relative_to(real_data / "mc1")
        tacs = pd.read_csv(next(folder.glob("*gtm_tacs.tsv")), sep="\t")
        frames = Frames.from_seconds(tacs.iloc[:, 0], tacs.iloc[:, 1] - tacs.iloc[:, 0], 1222)
        cortex = tacs.filter(like="ctx").mean(axis=1).to_numpy()
        blood = build_input([recording], scan_end=frames.end[-1]).function
        keep, (delay, _) = covered_frames(frames, blood), fit_delay(frames, cortex, blood)
        fit = two_tcm(frames[keep], cortex[keep], blood, vb=None, delay=delay, fitted=True)
        assert abs(delay) < 0.5 and fit.quality["residual"] < 0.05


def test_activity_just_before_the_stated_injection_is_kept():
    built = build(replace(BY_HAND, time=sim.BY_HAND - 0.45))
    assert built.function.integral(10 - 0.45) == pytest.approx(FDG.integral(10), rel=0.02)


@pytest.mark.filterwarnings("error")
def test_tables_with_any_holes_give_a_sound_input_or_a_clear_error():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(120):
        recordings = []
        for full in sim.sampled(rng.choice(["manual", "autosampler"]), 0.05, rng):
            columns = {
                name: np.where(rng.random(len(full.time)) < rng.choice([0, 0.3, 1]), np.nan, values)
                for name in ("plasma", "whole_blood", "parent_fraction")
                if (values := getattr(full, name)) is not None
            }
            recordings.append(
                rows(replace(full, **columns), full.time < rng.choice([1, 8, 99, 99]))
            )
        try:
            built = build_input(recordings, scan_end=90, metabolites=False, plasma_to_blood=1.2)
            covered_frames(FRAMES, built.function)
        except DataError:
            continue
        json.dumps(built.info, allow_nan=False)
        total = InputFunction(built.function.time, built.curves["plasma_radioactivity"])
        outcomes.append(total.integral(30) / FDG.integral(30))
    assert len(outcomes) > 20
    np.testing.assert_allclose(outcomes, 1, atol=0.25)
