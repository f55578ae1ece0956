"""Every setting, once: the command line, config files and the option reference are built from it.

A default of None means that the tracer or the data decides.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from bids_petquant.core.models import MODELS
from bids_petquant.core.options import (
    Fwhm,
    Label,
    Location,
    Many,
    ModelLabel,
    NamedPaths,
    Option,
    Window,
    label,
    within,
)
from bids_petquant.core.resources import available_memory

SCANS, INPUTS, FITS, REFERENCE = "Choosing scans", "Inputs", "Models", "Reference-tissue models"
BLOOD, STARE, IMAGES = "Blood and glucose", "STARE", "Images and outputs"
GROUP, RUNNING = "Group level", "Running"
GROUPS = (SCANS, INPUTS, FITS, REFERENCE, BLOOD, STARE, IMAGES, GROUP, RUNNING)

_MEMORY = Field(pattern=r"^\d+(\.\d+)?([KMGTkmgt][Bb]?)?$")


class _Frozen(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("is not a switch; give it a value")
        return value


# fmt: off
class ScanSettings(_Frozen):
    """What may differ between tracers and scans."""

    regions_only: Annotated[bool, Option(INPUTS, None,
        "fit regions but no maps; a table of regional curves is then enough")] = False
    seg: Annotated[Annotated[Label, label("seg")] | None, Option(INPUTS, "LABEL",
        "the segmentation to use where there are several; with --atlas, its name")] = None
    atlas: Annotated[Location | None, Option(INPUTS, "PATH",
        "your own label image in place of CerebrA, with a .tsv of the same name")] = None
    template: Annotated[Location | None, Option(INPUTS, "PATH",
        "the T1w template that --atlas is drawn on (default: MNI152NLin2009cSym)")] = None
    exclude_frames: Annotated[Many[PositiveInt] | None, Option(INPUTS, "N",
        "frames to leave out, counted from 1", many=True)] = None
    frame_duration_holds_end_times: bool = False
    sidecar: dict[str, Any] = {}
    """Corrections of the PET sidecar's fields."""
    blood_sidecar: dict[str, Any] = {}
    """Corrections of the blood sidecars' fields."""

    models: Annotated[Many[ModelLabel] | None, Option(FITS, "MODEL",
        f"any of {' '.join(MODELS)} (default: by tracer and by what blood exists)",
        many=True)] = None
    t_star: Annotated[Annotated[float, within(0, 600)] | None, Option(FITS, "MIN",
        "where graphical and multilinear fits start; 0 means all frames "
        "(default: the tracer's, else from the data)")] = None
    weights: Annotated[Literal["uniform", "duration", "counts"] | None, Option(FITS,
        "{uniform,duration,counts}", "frame weights (default: the model's)")] = None
    window: Annotated[Window | None, Option(FITS, "MIN",
        "start and end for SUVR and SUV (default: all of a static scan, else the tracer's, "
        "else the last 20 minutes)", many=True)] = None
    vb: Annotated[Annotated[float, within(0, 0.5)] | Literal["fit"] | None, Option(FITS,
        "FRACTION", "blood volume, or 'fit' (default: 0.05; fitted in compartment "
        "models where whole blood was measured)")] = None

    ref_region: Annotated[Many[str] | None, Option(REFERENCE, "NAME",
        "label names, or an anatomical name such as cerebellar-cortex or occipital-cortex "
        "(default: the tracer's)", many=True)] = None
    ref_mask: Annotated[Location | None, Option(REFERENCE, "PATH",
        "a mask of the reference region, aligned with the PET; {sub} and {ses} stand for "
        "each scan's labels")] = None
    ref_erosion: Annotated[float, within(0, 20), Option(REFERENCE, "MM",
        "erode the reference region by this depth (default: 0)")] = 0.0
    k2prime: Annotated[Annotated[float, within(0.001, 5)] | Literal["paper", "none"] | None,
        Option(REFERENCE, "PER_MIN", "the reference region's efflux rate; 'paper' for the "
        "LSC paper's voxel recipe; 'none' to drop the term from Logan plots "
        "(default: MRTM1 on the highest-binding regions)")] = None

    delay: Annotated[Annotated[float, within(-300, 300)] | None, Option(BLOOD, "SECONDS",
        "shift the blood curves this much later (default: fitted for each scan)")] = None
    regression: Annotated[Literal["lsc", "ols"], Option(BLOOD, "{lsc,ols}",
        "the line fit of the plasma Logan plot (default: lsc)")] = "lsc"
    metabolites: Annotated[bool, Option(BLOOD, None,
        "the tracer has no labelled metabolites in plasma (FDG is known to have none)")] = True
    plasma_to_blood: Annotated[Annotated[float, within(0.2, 5)] | None, Option(BLOOD, "RATIO",
        "for STARE, whose vessel curve is whole blood, and for tables with no plasma "
        "(default: the tracer's)")] = None
    glucose: Annotated[Annotated[float, within(1, 35)] | None, Option(BLOOD, "MMOL_PER_L",
        "plasma glucose for CMRglc (default: from sessions.tsv or participants.tsv)")] = None
    lumped_constant: Annotated[Annotated[float, within(0.1, 2)] | None, Option(BLOOD, "VALUE",
        "for CMRglc (default: the tracer's)")] = None
    body_weight: Annotated[Annotated[float, within(0.01, 500)] | None, Option(BLOOD, "KG",
        "for SUV (default: from the sidecar, sessions.tsv or participants.tsv)")] = None

    psf_fwhm: Annotated[Fwhm | None, Option(STARE, "MM",
        "the reconstructed resolution: one value, or left-right, front-back and axial. "
        "STARE and --pvc need it", many=True)] = None
    stare_regions: Annotated[Many[str] | None, Option(STARE, "NAME",
        "the regions that take turns as the source (default: the paper's six)", many=True)] = None
    stare_variant: Annotated[Literal["robust", "published"], Option(STARE, "{robust,published}",
        "how the vessel curve is measured (default: robust)")] = "robust"
    vessel_mask: Annotated[Location | None, Option(STARE, "PATH",
        "a mask of vessels, aligned with the PET; {sub} and {ses} as for --ref-mask")] = None
    blood_flow: Annotated[Annotated[float, within(0.1, 3)] | None, Option(STARE, "PER_MIN",
        "cerebral blood flow in mL/cm^3/min, such as 0.5: the robust variant then restores what "
        "the brain took from venous blood (default: veins count as arteries)")] = None
    blood_sample: Annotated[tuple[PositiveFloat, PositiveFloat] | None, Option(STARE, "VALUE",
        "scale the vessel curve to one late sample: minutes since injection, then whole blood "
        "in Bq/mL, decay-corrected to injection", many=True)] = None

    motion_correction: Annotated[bool, Option(IMAGES, None, "leave the frames as they are")] = True
    denoise: Annotated[bool, Option(IMAGES, None, "write no desc-denoised maps")] = True
    error_maps: Annotated[bool, Option(IMAGES, None, "write no desc-se maps")] = True
    pvc: Annotated[Literal["gtm"] | None, Option(IMAGES, "{gtm}",
        "correct the regional curves for partial volume")] = None
    output_spaces: Annotated[Many[Label], Option(IMAGES, "SPACE",
        "also write maps in T1w, MNI152NLin2009cSym (or MNI), or a space that PETPrep has a "
        "transform to", many=True)] = ()
    random_seed: Annotated[int, within(0, 2**32 - 1), Option(RUNNING, "N",
        "for STARE's clustering and bootstrap (default: 0)")] = 0


class Settings(ScanSettings):
    """One run. The fields of `ScanSettings` hold for the whole study."""

    bids_dir: Location
    output_dir: Location
    level: Literal["participant", "group"]

    participant_label: Annotated[Many[Annotated[str, label("sub")]], Option(SCANS, "LABEL",
        "only these participants", True, ("--participant_label", "--subject-label"))] = ()
    session_label: Annotated[Many[Annotated[str, label("ses")]], Option(SCANS, "LABEL",
        "only these sessions", True, ("--session_label",))] = ()
    tracer_label: Annotated[Many[Annotated[str, label("trc")]], Option(SCANS, "LABEL",
        "only these trc- labels; a scan with none is matched by its TracerName", True)] = ()
    task_id: Annotated[Many[Annotated[str, label("task")]], Option(SCANS, "LABEL",
        "only these tasks", True, ("--task-label",))] = ()
    rec_label: Annotated[Many[Annotated[str, label("rec")]], Option(SCANS, "LABEL",
        "only these reconstructions", True)] = ()
    run_label: Annotated[Many[Annotated[str, label("run")]], Option(SCANS, "INDEX",
        "only these runs", True)] = ()
    pvc_label: Annotated[Many[Annotated[str, label("pvc")]], Option(SCANS, "LABEL",
        "only derivatives with these pvc- labels", True)] = ()
    bids_filter_file: Annotated[Location | None, Option(SCANS, "FILE",
        "JSON with entities to match under 'pet', 't1w', 'dseg' and 'tacs'")] = None

    derivatives: Annotated[NamedPaths, Option(INPUTS, "NAME=PATH",
        "PETPrep or bloodstream output, or any derivative with label images or regional curves",
        True, ("-d",))] = {}
    fs_subjects_dir: Annotated[Location | None, Option(INPUTS, "PATH",
        "take labels from FreeSurfer's aparc+aseg.mgz")] = None
    report: Annotated[bool, Option(IMAGES, None, "write no HTML report")] = True
    reports_only: Annotated[bool, Option(IMAGES, None,
        "redraw the reports from the results that exist")] = False

    formula: Annotated[str | None, Option(GROUP, "TERMS",
        "a linear model on columns of participants.tsv and sessions.tsv, such as "
        "'group + age'")] = None
    contrasts: Annotated[Many[str], Option(GROUP, "CONTRAST",
        "what to test, each in quotes: a term of --formula, or levels as in 'patient - control' "
        "(default: each term)", True)] = ()
    paired: Annotated[bool, Option(GROUP, None,
        "compare scans within each participant; with no --formula, their sessions")] = False
    correction: Annotated[Literal["fdr", "permutation"], Option(GROUP, "{fdr,permutation}",
        "control of multiple tests (default: fdr)")] = "fdr"
    permutations: Annotated[int, within(100, 100_000), Option(GROUP, "N",
        "for --correction permutation (default: 5000)")] = 5000
    test_retest: Annotated[tuple[str, str] | None, Option(GROUP, "SESSION",
        "the two sessions to compare (default: each pair that participants share)", True)] = None
    compare_models: Annotated[tuple[ModelLabel, ModelLabel] | None, Option(GROUP, "MODEL",
        "a model and its yardstick (default: each model against the one with the same outcome "
        "that assumes the least)", True)] = None

    check: Annotated[bool, Option(RUNNING, None,
        "list what would run on each scan and every problem, and write nothing")] = False
    nprocs: Annotated[PositiveInt | None, Option(RUNNING, "N",
        "CPUs in all (default: what affinity, cgroup and SLURM allow)",
        aliases=("--n-cpus", "--n_cpus"))] = None
    omp_nthreads: Annotated[PositiveInt | None, Option(RUNNING, "N",
        "threads for each scan (default: the CPUs, shared between scans)")] = None
    mem: Annotated[Annotated[str, _MEMORY] | None, Option(RUNNING, "SIZE",
        "memory in all, such as 16G, or a number of MB (default: what cgroup and SLURM allow)",
        aliases=("--mem-mb", "--mem_mb"))] = None
    work_dir: Annotated[Location | None, Option(RUNNING, "PATH",
        "keep intermediate results here (default: OUTPUT_DIR/.work, emptied as scans finish)",
        aliases=("-w",))] = None
    use_plugin: Annotated[str | None, Option(RUNNING, "PLUGIN",
        "a nipype plugin such as SLURM, or a YAML file with 'plugin' and 'plugin_args'")] = None
    skip_bids_validation: Annotated[bool, Option(RUNNING, None,
        "accept a dataset with no valid description or with odd file names",
        aliases=("--skip_bids_validator",))] = False
    write_graph: Annotated[bool, Option(RUNNING, None,
        "write each scan's graph to OUTPUT_DIR/logs")] = False
    verbose: Annotated[bool, Option(RUNNING, None,
        "show each plan and each step", aliases=("-v",))] = False

    tracer: dict[str, ScanSettings] = {}
    """Settings by tracer name. Only the fields that were given count."""
    scan: dict[str, ScanSettings] = {}
    """Settings by entities, such as ``sub-01_ses-b``. Only the fields that were given count."""
    # fmt: on

    @property
    def links(self) -> dict[str, Path]:
        """The input datasets, by the names that they have in BIDS URIs."""
        freesurfer = {"freesurfer": self.fs_subjects_dir} if self.fs_subjects_dir else {}
        return {"raw": self.bids_dir} | freesurfer | self.derivatives

    @property
    def work(self) -> Path:
        return self.work_dir or self.output_dir / ".work"

    @property
    def memory(self) -> float:
        """In bytes."""
        if self.mem is None:
            return available_memory()
        size = self.mem.upper().removesuffix("B")
        number = size.rstrip("KMGT")
        return float(number) * 1024 ** (1 + "KMGT".index(size[len(number) :] or "M"))
