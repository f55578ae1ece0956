"""The kinetics given to each tracer and kind of tissue.

Carfentanil has the rates of Shigwedha et al. (BMC Med Imaging 2020, doi:10.1186/s12880-020-0421-6).
The rest are round values of the usual size, not measurements to cite.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from bids_petquant.core.anatomy import plain

# The first group with a word in a label's name is the label's, so the order matters.
_GROUP_WORDS = {
    "csf": ("ventricle", "csf"),
    "white": ("white", "chiasm", "callosum"),
    "cerebellum": ("cerebell", "vermal", "vermis"),
    "brainstem": ("brainstem", "ventraldc", "diencephalon"),
    "thalamus": ("thalamus",),
    "striatum": ("caudate", "putamen", "accumbens"),
    "pallidum": ("pallidum", "forebrain"),
    "amygdala": ("amygdala",),
    "limbic": ("hippocamp", "entorhinal"),
    "cingulate": ("cingulate", "precuneus", "insula"),
    "occipital": ("occipital", "cuneus", "lingual", "calcarine"),
    "central": ("central",),
    "parietal": ("parietal", "supramarginal"),
    "temporal": ("temporal", "fusiform", "bankssts"),
}


def tissue_group(name: str) -> str:
    """The kinetic group of a label; a name that is not recognised counts as frontal cortex.

    Examples
    --------
    >>> tissue_group("ctx-lh-precuneus"), tissue_group("Cerebellum Gray Matter")
    ('cingulate', 'cerebellum')
    """
    letters = plain(name)
    for group, words in _GROUP_WORDS.items():
        if any(word in letters for word in words):
            return group
    return "frontal"


def schedule(*blocks: tuple[int, float]) -> tuple[float, ...]:
    """Frame durations from (count, seconds) pairs."""
    return tuple(float(seconds) for count, seconds in blocks for _ in range(count))


def _by_group(**values: float) -> dict[str, float]:
    """A value for every group; those left out take the frontal one."""
    return dict.fromkeys(_GROUP_WORDS, values["frontal"]) | values


@dataclass(frozen=True)
class Tracer:
    """Rates are per minute, and are those of typical grey matter."""

    name: str
    radionuclide: str
    durations: tuple[float, ...]
    K1: float
    k2: float
    k4: float
    binding: Mapping[str, float]
    """For each group, BP_ND; or k3, where `k4` is zero."""
    reference: str | None
    tail: float
    """Height of the plasma curve's slow terms, relative to FDG's."""
    half_metabolised: float | None
    """Minutes until half of what will be metabolised has been."""
    plasma_to_blood: float


_PIB = Tracer(
    "PIB", "C11", schedule((6, 20), (3, 60), (2, 150), (12, 300)), 0.28, 0.10, 0.05,
    _by_group(
        frontal=0.9, cingulate=1.05, parietal=0.85, temporal=0.75, central=0.55, occipital=0.45,
        striatum=0.8, thalamus=0.4, pallidum=0.4, limbic=0.2, amygdala=0.25, brainstem=0.4,
        white=0.4, cerebellum=0,
    ),
    "cerebellum", 0.3, 7, 1.3,
)  # fmt: skip

TRACERS = {
    "carfentanil": Tracer(
        "carfentanil", "C11", _PIB.durations, 0.1835, 0.1835 / 1.59, 0.115,
        _by_group(
            frontal=1.1, cingulate=1.3, parietal=0.8, temporal=1.0, central=0.6, occipital=0,
            striatum=2.2, thalamus=2.6, pallidum=1.2, limbic=0.5, amygdala=1.9, brainstem=0.7,
            white=0.1, cerebellum=0.7,
        ),
        "occipital", 0.3, 22, 1.2,
    ),
    "pib": _PIB,
    "pib-negative": replace(
        _PIB, binding=_by_group(frontal=0.03, brainstem=0.4, white=0.4, cerebellum=0)
    ),
    "raclopride": Tracer(
        "raclopride", "C11", schedule((6, 20), (3, 60), (2, 150), (10, 300)), 0.12, 0.32, 0.12,
        _by_group(frontal=0.12, striatum=3.0, pallidum=1.3, thalamus=0.4, white=0.05, cerebellum=0),
        "cerebellum", 0.35, 70, 1.6,
    ),
    "dasb": Tracer(
        "DASB", "C11", schedule((6, 20), (3, 60), (2, 150), (4, 300), (6, 600)), 0.55, 0.055, 0.3,
        _by_group(
            frontal=0.25, cingulate=0.45, striatum=1.3, pallidum=1.2, thalamus=1.4, amygdala=1.3,
            limbic=0.55, brainstem=1.6, white=0.1, cerebellum=0,
        ),
        "cerebellum", 0.35, 25, 0.9,
    ),
    "fdg": Tracer(
        "FDG", "F18", schedule((8, 15), (6, 30), (5, 60), (4, 300), (3, 600)), 0.10, 0.14, 0,
        _by_group(
            frontal=0.068, cingulate=0.072, parietal=0.066, temporal=0.06, occipital=0.065,
            striatum=0.072, thalamus=0.06, pallidum=0.045, limbic=0.045, amygdala=0.042,
            brainstem=0.036, white=0.04, cerebellum=0.042,
        ),
        None, 1, None, 1.1,
    ),
}  # fmt: skip

DELIVERY = _by_group(
    frontal=1, occipital=1.05, cerebellum=1.08, striatum=1.08, thalamus=1.1, temporal=0.92,
    pallidum=0.8, limbic=0.78, amygdala=0.78, brainstem=0.85, white=0.4, csf=0,
)  # fmt: skip
"""K1 of each group, relative to the tracer's."""
