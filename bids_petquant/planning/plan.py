"""What will run on one scan. Each step of the graph is given only the part that it depends on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from bids_petquant.core.errors import PetQuantError
from bids_petquant.core.settings import ScanSettings
from bids_petquant.dataset.acquisition import Acquisition
from bids_petquant.dataset.atlas import AtlasFiles
from bids_petquant.dataset.curve_tables import CurveTable
from bids_petquant.dataset.names import Entities, format_entities
from bids_petquant.dataset.problems import Problems
from bids_petquant.dataset.records import Record

if TYPE_CHECKING:
    from bids_petquant.kinetics.blood import Recording
    from bids_petquant.kinetics.input_function import InputFunction

AUTO = "auto"
"""A setting that the data will decide."""


@dataclass(frozen=True)
class Pet:
    """The measurements, with one entry for each run."""

    files: tuple[Path, ...]
    acquisitions: tuple[Acquisition, ...]
    tables: tuple[CurveTable, ...] = ()
    """The curves, where `files` are tables rather than images."""
    exclude: tuple[int, ...] = ()
    space: str | None = None
    preprocessed: bool = False
    brain_mask: Path | None = None


@dataclass(frozen=True)
class Labels:
    seg: str | None
    names: dict[int, str]
    image: Path | None = None
    lies_on: Literal["pet", "T1w", "template"] = "pet"
    volumes: dict[str, float] = field(default_factory=dict)
    """In mL by name, for tables of curves."""


@dataclass(frozen=True)
class Anatomy:
    """How the PET, the T1w and the template are aligned, as far as this run needs to know."""

    t1w: Path | None = None
    to_t1w: Path | Literal["aligned", "register"] | None = None
    atlas: AtlasFiles | None = None
    atlas_names: dict[int, str] = field(default_factory=dict)
    spaces: tuple[str, ...] = ()
    """The spaces that maps are also written in."""
    transforms: dict[str, tuple[Path, Path]] = field(default_factory=dict)
    """PETPrep's transform from the T1w to each of those spaces, and an image on its grid."""


@dataclass(frozen=True)
class Reference:
    regions: tuple[str, ...]
    mask: Path | None = None
    erosion: float = 0.0


@dataclass(frozen=True)
class Blood:
    files: tuple[Path, ...]
    recordings: "tuple[Recording, ...]"
    finished: "InputFunction | None"
    metabolites: bool
    plasma_to_blood: float | None
    bolus: bool
    delay: float | None
    """In seconds, if it is not to be fitted."""


@dataclass(frozen=True)
class Stare:
    fwhm: tuple[float, ...]
    regions: tuple[str, ...]
    variant: str
    mask: Path | None
    vb: float
    plasma_to_blood: float
    blood_flow: float | None
    blood_sample: tuple[float, float] | None
    seed: int


@dataclass(frozen=True)
class Glucose:
    value: float
    """In mmol/L."""
    source: str
    lumped_constant: float


@dataclass(frozen=True)
class Job:
    """One model to fit."""

    label: str
    settings: dict[str, Any]
    """By the name of the model's option; ``auto`` where the data will decide."""
    optional: bool = False
    """If it fails while another model succeeds, it is recorded as skipped."""
    glucose: Glucose | None = None
    stop_at_step: bool = False
    """Whether the frames after a sudden step are left out."""


@dataclass(frozen=True)
class Plan:
    settings: ScanSettings
    tracer: str
    pet: Pet
    labels: Labels
    anatomy: Anatomy
    jobs: tuple[Job, ...]
    skipped: dict[str, str]
    reference: Reference | None
    published_k2prime: float | None
    blood: Blood | None
    stare: Stare | None
    dose: float | None
    """Injected activity for each gram of the body, in Bq."""
    sources: tuple[Path, ...]
    """The files that all of the scan's results rest on."""

    @property
    def corrects_motion(self) -> bool:
        moving = sum(len(run.start) for run in self.pet.acquisitions) > 1
        return self.settings.motion_correction and moving and not self.pet.preprocessed

    @property
    def maps(self) -> bool:
        return not self.settings.regions_only

    @property
    def view(self) -> str:
        """Tables of different views stand side by side."""
        return format_entities({"pvc": self.settings.pvc, "seg": self.labels.seg})

    def asked(self, kind: str) -> dict[str, Any]:
        """The settings, beyond a model's options, that shape results from this `kind` of input."""
        names = {
            "reference": ("ref_erosion",),
            "plasma": ("delay",),
            "vessels": ("stare_variant", "psf_fwhm"),
        }
        fields = {name: getattr(self.settings, name) for name in names.get(kind, ())}
        if kind == "reference" and self.reference:
            fields["ref_region"] = self.reference.regions or "mask"
        if kind == "vessels" and self.stare:
            fields |= {
                "stare_regions": self.stare.regions or None,
                "plasma_to_blood": self.stare.plasma_to_blood,
                "blood_flow": self.stare.blood_flow or False,
                "vessel_mask": bool(self.stare.mask),
                "blood_sample": bool(self.stare.blood_sample),
            }
        if kind in ("plasma", "vessels") and self.settings.lumped_constant:
            fields["lumped_constant"] = self.settings.lumped_constant
        fields["motion_correction"] = self.corrects_motion
        return {name: AUTO if value is None else value for name, value in fields.items()}


@dataclass
class Scan:
    """A scan with its plan or, if it has none, the problems that stop it."""

    entities: Entities
    raw_scans: list[str]
    problems: Problems = field(default_factory=Problems)
    tracer: str | None = None
    plan: Plan | None = None

    @property
    def name(self) -> str:
        return format_entities(self.entities)

    def record(self, errors: list[PetQuantError] | None = None, **fields: Any) -> Record:
        return Record(
            scan=self.name,
            entities=self.entities,
            raw_scans=self.raw_scans,
            tracer=self.tracer,
            errors=[str(error) for error in errors or []],
            **fields,
        )
