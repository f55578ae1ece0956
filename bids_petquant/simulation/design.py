"""Everything that decides a simulated scan."""

from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import UsageError
from bids_petquant.core.tracers import HALF_LIVES
from bids_petquant.kinetics.frames import Frames
from bids_petquant.simulation.anatomy import Anatomy
from bids_petquant.simulation.tracers import TRACERS

Triple = tuple[float, float, float]

_POSITIVE = ("shape", "voxel_size", "fwhm", "uptake", "head_size", "t1w_voxel_size")
_NOT_NEGATIVE = (
    "seed", "noise", "end_slice_noise", "blur_growth", "ringing", "scalp_uptake", "venous_delay",
    "venous_dispersion", "warp", "pose", "motion", "t1w_offset",
)  # fmt: skip
_FRACTIONS = ("tails", "blood_volume", "heterogeneity", "atrophy")


@dataclass(frozen=True)
class Design:
    """A subject, a tracer and a scanner. Lengths are mm.

    Each random part has its own stream from `seed`, so changing one field, such as `motion` or
    `noise`, leaves everything else as it was.
    """

    tracer: str = "carfentanil"
    """Or ``pib``, ``pib-negative``, ``raclopride``, ``dasb``, ``fdg``."""
    seed: int = 0

    shape: tuple[int, int, int] = (128, 128, 63)
    voxel_size: Triple = (2.0, 2.0, 2.4)
    centre: Triple = (0.0, -18.0, 8.0)
    """The point of the head, in MNI coordinates, at the middle of the field of view."""
    durations: tuple[float, ...] | None = None
    """Of the frames, in seconds; None is the tracer's usual schedule."""
    scan_start: float = 0.0
    """Seconds after injection."""

    fwhm: float | Triple = 5.0
    """Of the point spread function at the centre, whatever its shape, before voxels average it."""
    stated_fwhm: float | Triple | None = None
    """What the user believes `fwhm` to be; it does not change the image."""
    tails: float = 0.0
    """Share of the counts in a halo three times as wide as the core."""
    ringing: float = 0.0
    """Weight of a negative side lobe, as resolution modelling gives; 0.5 is strong."""
    blur_growth: float = 0.0
    """Fraction by which the radial width has grown 100 mm from the scanner's axis."""

    noise: float = 0.1
    """Voxel SD over the mean, in grey matter, over the second half of the scan."""
    end_slice_noise: float = 1.0
    """Noise in the first and last slice, relative to the middle one."""
    positive_noise: bool = False
    """Skewed noise that never goes below zero, like OSEM's; otherwise Gaussian, like FBP's."""

    uptake: float = 1.0
    """Scales k3 throughout the brain; 0.6 is a hypometabolic patient."""
    blood_volume: float = 0.05
    """In grey matter; white matter has half."""
    heterogeneity: float = 0.0
    """Relative SD of smooth variation in uptake within each region."""
    scalp_uptake: float = 1.0
    lesions: bool = False
    """Add spheres 10 mm across to the cortex, labelled ``Hot-Spot`` and ``Cold-Spot``."""

    plasma: tuple[ArrayLike, ArrayLike] | None = None
    """Sampled arterial plasma (minutes, Bq/mL); None draws a curve of Feng's form."""
    plasma_to_blood: float | None = None
    """The ratio at equilibrium; None is the tracer's."""
    vessels: bool = True
    venous_delay: float = 5.0
    """Seconds from the arteries to the sagittal sinus."""
    venous_dispersion: float = 5.0
    """Time constant, in seconds."""
    venous_extraction: bool = True
    """Whether veins lack what the brain has taken up."""

    anatomy: Anatomy | None = None
    """None is the head built around nilearn's MNI152 template."""
    warp: float = 0.0
    """Root-mean-square length of a smooth random displacement; 3 is like a real subject."""
    head_size: float = 1.0
    atrophy: float = 0.0
    """From 0 to 1: how far CSF has eaten into the brain."""
    pose: tuple[float, float] = (0.0, 0.0)
    """How far the head lies from the template's position: mm and degrees."""
    motion: tuple[float, float] = (0.0, 0.0)
    """The largest shift and turn from the first frame: mm and degrees."""

    t1w: bool = False
    t1w_voxel_size: int = 1
    t1w_bias: float = 0.2
    """The bias field's largest departure from one, roughly."""
    t1w_offset: tuple[float, float] = (0.0, 0.0)
    """How far the T1w's header puts the head from where the PET's does: mm and degrees."""
    defaced: bool = False

    def __post_init__(self) -> None:
        if self.tracer not in TRACERS:
            raise UsageError(f"cannot simulate {self.tracer!r}; choose from {', '.join(TRACERS)}")
        for names, rule, holds in (
            (_POSITIVE, "above zero", lambda value: value > 0),
            (_NOT_NEGATIVE, "zero or more", lambda value: value >= 0),
            (_FRACTIONS, "from 0 to 1", lambda value: (value >= 0) & (value <= 1)),
        ):
            for name in names:
                if not holds(np.asarray(getattr(self, name))).all():
                    raise UsageError(f"{name} must be {rule}, not {getattr(self, name)}")

    @property
    def frames(self) -> Frames:
        tracer = TRACERS[self.tracer]
        durations = np.array(tracer.durations if self.durations is None else self.durations, float)
        start = self.scan_start + np.cumsum(durations) - durations
        return Frames.from_seconds(start, durations, HALF_LIVES[tracer.radionuclide])

    @property
    def psf_fwhm(self) -> Triple:
        """The resolution to give to ``--psf-fwhm``."""
        x, y, z = np.broadcast_to(self.stated_fwhm or self.fwhm, 3).tolist()
        return x, y, z

    def random(self, part: str) -> np.random.Generator:
        """The random stream of one part of the simulation."""
        return np.random.default_rng([self.seed, crc32(part.encode())])


def small_design(tracer: str = "carfentanil", **fields: Any) -> Design:
    """A whole head in 4 mm voxels, quick enough for tests; `fields` are those of `Design`."""
    small: dict[str, Any] = {"shape": (48, 56, 42), "voxel_size": (4.0, 4.0, 4.0), "fwhm": 6.0}
    return Design(tracer, **(small | fields))
