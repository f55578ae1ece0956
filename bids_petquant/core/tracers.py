"""The table of tracers, with the usual way to quantify each, and radionuclides' half-lives."""

import re
from typing import NamedTuple
from unicodedata import normalize

from bids_petquant.core.anatomy import plain

# In seconds.
HALF_LIVES = {
    "C11": 1221.8,
    "N13": 597.9,
    "O15": 122.24,
    "F18": 6586.2,
    "Cu64": 45_724.0,
    "Ga68": 4062.6,
    "Rb82": 75.45,
    "Zr89": 282_280.0,
    "I124": 360_800.0,
}
_ELEMENTS = {"carbon": "c", "nitrogen": "n", "oxygen": "o", "fluorine": "f", "gallium": "ga"}
_ISOTOPE = re.compile(r"(?<![a-z0-9])(11[- ]?c|18[- ]?f|c[- ]?11|f[- ]?18)")


class Tracer(NamedTuple):
    """What is usual for one tracer. Times are in minutes and rates per minute."""

    name: str
    aliases: str = ""
    reference: str | None = None
    """The anatomical name of its reference region."""
    models: tuple[str, ...] = ("LSCLogan",)
    """What a dynamic scan gets without blood."""
    t_star: float | None = None
    k2prime: float | None = None
    """A published value, for scans in which nothing binds."""
    window: tuple[float, float] | None = None
    """For SUVR and SUV."""
    shortest: float = 30
    """The shortest scan that gets kinetic models by default."""
    one_tissue: bool = False
    irreversible: bool = False
    metabolites: bool = True
    plasma_to_blood: float | None = None
    glucose: bool = False
    """Whether its Ki gives CMRglc."""

    @property
    def blood_models(self) -> tuple[str, ...]:
        """What a dynamic scan gets with arterial blood."""
        if self.irreversible:
            return ("2TCM3k", "Patlak")
        return ("1TCM" if self.one_tissue else "2TCM", "Logan", "MA1")


_CEREBELLUM = "cerebellar-cortex"

# fmt: off
TRACERS = (
    Tracer("FDG", "18fdg fluorodeoxyglucose fludeoxyglucose 2fluoro2deoxydglucose "
           "2deoxy2fluorodglucose",
           _CEREBELLUM, ("STARE",), window=(30, 60), irreversible=True, metabolites=False,
           plasma_to_blood=1.1, glucose=True),
    Tracer("FDOPA", "fluorodopa dopa 6fluoroldopa", "occipital-cortex", ("PatlakRef",),
           irreversible=True),
    Tracer("PiB", "pittsburghcompoundb", _CEREBELLUM, t_star=30, k2prime=0.149,
           window=(50, 70), shortest=50),
    Tracer("florbetapir", "av45 fbp amyvid", _CEREBELLUM, window=(50, 70), shortest=50),
    Tracer("florbetaben", "fbb av1 neuraceq", _CEREBELLUM, window=(90, 110), shortest=50),
    Tracer("flutemetamol", "vizamyl", _CEREBELLUM, window=(90, 110), shortest=50),
    Tracer("NAV4694", "azd4694 flutafuranol", _CEREBELLUM, window=(50, 70), shortest=50),
    Tracer("flortaucipir", "av1451 t807 ftp tauvid", _CEREBELLUM, window=(80, 100), shortest=50),
    Tracer("MK-6240", "florquinitau", _CEREBELLUM, window=(90, 110), shortest=50),
    Tracer("carfentanil", "cfn", "occipital-cortex", t_star=30, k2prime=0.115),
    Tracer("raclopride", "rac", _CEREBELLUM, one_tissue=True),
    Tracer("fallypride", "", _CEREBELLUM, shortest=90),
    Tracer("PHNO", "", _CEREBELLUM),
    Tracer("SCH23390", "", _CEREBELLUM),
    Tracer("PE2I", "", _CEREBELLUM),
    Tracer("FE-PE2I", "fluoroethylpe2i", _CEREBELLUM),
    Tracer("DASB", "", _CEREBELLUM, one_tissue=True),
    Tracer("MADAM", "", _CEREBELLUM),
    Tracer("AZ10419369", "", _CEREBELLUM),
    Tracer("Cimbi-36", "", _CEREBELLUM),
    Tracer("SB207145", "", _CEREBELLUM),
    Tracer("flumazenil", "fmz", "pons", one_tissue=True),
    Tracer("UCB-J", models=(), one_tissue=True),
    Tracer("SynVesT-1", "sdm8", models=(), one_tissue=True),
    Tracer("PBR28", models=()),
)
# fmt: on
_BY_NAME = {name: t for t in TRACERS for name in (plain(t.name), *t.aliases.split())}


def find_tracer(name: str) -> Tracer:
    """The row for a name as sidecars spell it, or a row with no defaults.

    >>> [find_tracer(name).name for name in ("[18F]FDG", "11CPIB", "AV-45 florbetapir", "[11C]X1")]
    ['FDG', 'PiB', 'florbetapir', 'x1']
    """
    bare = _ISOTOPE.sub("", normalize("NFKC", name).casefold())
    if known := _BY_NAME.get(plain(name)) or _BY_NAME.get(plain(bare)):
        return known
    words = {_BY_NAME.get(plain(word)) for word in bare.split() if re.search(r"\w", word)}
    return (len(words) == 1 and words.pop()) or Tracer(plain(bare), models=())


def find_half_life(radionuclide: str) -> float | None:
    """In seconds, for any of ``C11``, ``11C``, ``[11C]``, ``C-11`` and ``Carbon-11``."""
    letters, digits = (re.sub(drop, "", plain(radionuclide)) for drop in (r"\d", r"\D"))
    return HALF_LIVES.get(_ELEMENTS.get(letters, letters).capitalize() + digits)
