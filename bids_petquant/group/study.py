"""All that the group level reads, apart from maps."""

from dataclasses import dataclass

from bids_petquant.core.errors import MissingInputError, NothingMatchedError
from bids_petquant.core.settings import Settings
from bids_petquant.group.covariates import Covariate, entity_covariates, read_covariates
from bids_petquant.group.motion import largest_motions
from bids_petquant.group.regional import Analysis, read_analyses
from bids_petquant.group.scans import Scan, find_scans, some


@dataclass(frozen=True, eq=False)
class Study:
    scans: list[Scan]
    covariates: dict[str, Covariate]
    """The columns of participants.tsv and sessions.tsv."""
    motion: list[float]
    """Each scan's largest displacement between two frames, in mm."""
    analyses: list[Analysis]
    warnings: list[str]

    @property
    def variables(self) -> dict[str, Covariate]:
        """What a formula can name."""
        return self.covariates | entity_covariates(self.scans)

    @property
    def summary(self) -> str:
        states = [scan.status for scan in self.scans]
        counts = (f"{states.count(s)} {s}" for s in ("done", "failed", "not run") if s in states)
        return f"scans: {', '.join(counts)}"


def read_study(settings: Settings) -> Study:
    """The results in the output folder that the filters select, and their covariates."""
    scans, warnings = find_scans(settings)
    if all(scan.status == "not run" for scan in scans):
        raise MissingInputError(
            "holds no results of the selected scans; run the participant level first",
            settings.output_dir,
        )
    analyses = read_analyses(scans, settings)
    if not analyses and any(scan.status == "done" for scan in scans):
        raise NothingMatchedError(
            "no regional table here matches --models, --seg and --pvc-label", settings.output_dir
        )
    for status, words in (("failed", "failed"), ("not run", "have not been run")):
        if names := [scan.name for scan in scans if scan.status == status]:
            warnings.append(f"Scans that {words} are left out: {some(names)}.")
    if names := [scan.name for scan in scans if scan.warnings]:
        warnings.append(
            f"Scans with warnings of their own, which scans.tsv repeats: {some(names)}."
        )
    covariates, more = read_covariates(settings.bids_dir, scans)
    return Study(scans, covariates, largest_motions(scans, settings), analyses, warnings + more)
