import numpy as np
import pytest
from scipy.integrate import solve_ivp

from bids_petquant.core.errors import UsageError
from bids_petquant.kinetics.frames import Frames
from bids_petquant.simulation import Design, physiology
from bids_petquant.simulation.parcellation import NAMES
from bids_petquant.simulation.tracers import TRACERS, tissue_group


@pytest.mark.parametrize(
    "rates",
    [(0.1835, 0.1154, 0.345, 0.115), (0.1, 0.14, 0.07, 0), (0.2, 0.115, 0, 0.115)],
    ids=["reversible", "irreversible", "equal roots"],
)
def test_tissue_curves_solve_the_differential_equations(rates):
    blood = physiology.arterial_blood(Design())
    k1, k2, k3, k4 = rates

    def change(time, tissue):
        binding = k3 * tissue[0] - k4 * tissue[1]
        return k1 * np.interp(time, blood.time, plasma) - k2 * tissue[0] - binding, binding

    plasma, at = blood.parent, blood.time[::60]
    solved = solve_ivp(change, (0, 70), (0, 0), t_eval=at, max_step=0.04, rtol=1e-6).y.sum(axis=0)
    ours = physiology.two_tissue(np.array([rates]), plasma)[0, ::60]
    np.testing.assert_allclose(ours, solved, atol=2e-4 * solved.max())


def test_frames_hold_the_mean_of_the_curve():
    frames = Frames.from_seconds([-30, 0, 45.5, 300], [30, 45.5, 60, 300])
    time = np.arange(602) * physiology.STEP
    expected = np.diff(np.maximum([frames.start, frames.end], 0) ** 3, axis=0) / 3 / frames.duration
    np.testing.assert_allclose(physiology.frame_means(time[None] ** 2, frames), expected, rtol=1e-3)


def test_veins_are_late_by_their_delay_and_dispersion():
    design = Design("fdg", venous_delay=6, venous_dispersion=4, venous_extraction=False)
    time = np.arange(600) * physiology.STEP
    bolus = np.exp(-(((time - 1) / 0.1) ** 2))
    veins = physiology.venous_blood(design, physiology.Blood(time, bolus, bolus, bolus), bolus)
    np.testing.assert_allclose(veins.sum(axis=1), bolus.sum(), rtol=1e-6)
    lag = (veins @ time / veins.sum(axis=1) - 1) * 60
    np.testing.assert_allclose(lag, 10 * np.array(physiology.VENOUS_TRANSIT), atol=0.6)


def test_what_the_veins_lack_is_in_the_brain():
    design = Design("fdg", venous_delay=0, venous_dispersion=0)
    blood = physiology.arterial_blood(design)
    brain = physiology.two_tissue(np.array([[0.08, 0.14, 0.06, 0]]), blood.plasma)[0]
    lost = np.trapezoid(
        blood.whole_blood - physiology.venous_blood(design, blood, brain)[0], blood.time
    )
    assert lost * physiology.BRAIN_FLOW == pytest.approx(brain[-1], rel=1e-3)


def test_a_sampled_input_is_followed_and_continued():
    minutes = np.array([0.5, 1, 10, 20, 30])
    values = 1000 * np.exp(-0.02 * minutes)
    blood = physiology.arterial_blood(Design("fdg", plasma=(minutes, values), plasma_to_blood=1.2))
    np.testing.assert_allclose(np.interp(minutes, blood.time, blood.plasma), values)
    assert blood.plasma[3600] == pytest.approx(1000 * np.exp(-1.2))
    assert blood.plasma[-1] / blood.whole_blood[-1] == pytest.approx(1.2)
    with pytest.raises(UsageError, match="increasing times"):
        physiology.arterial_blood(Design(plasma=(minutes[::-1], values)))


@pytest.mark.parametrize("tracer", [name for name in TRACERS if name != "fdg"])
def test_binding_is_what_the_areas_under_the_curves_say(tracer):
    names = [name for name in NAMES.values() if tissue_group(name) != "csf"]
    rates = physiology.regional_rates(Design(tracer, seed=4), names)
    reference = np.array([tissue_group(name) == TRACERS[tracer].reference for name in names])
    time = np.arange(40_000) * physiology.STEP
    areas = physiology.two_tissue(rates[::5], time * np.exp(-time)).sum(axis=1) * physiology.STEP
    truth = physiology.macroparameters(rates, rates[reference][0, 0])
    np.testing.assert_allclose(areas, truth["VT"][::5], rtol=0.01)
    np.testing.assert_allclose(
        truth["VT"] / truth["VT"][reference].mean() - 1, truth["BPND"], 0, 1e-9
    )
    assert (truth["R1"][reference] == 1).all()
