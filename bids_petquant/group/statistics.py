"""The linear model that ``--formula`` asks for, on each analysis's regions."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant.core.errors import DataError, PetQuantError, UsageError
from bids_petquant.core.settings import Settings
from bids_petquant.group.design import Design, Request
from bids_petquant.group.folder import stacked, write_result
from bids_petquant.group.formula import read_formula
from bids_petquant.group.linear import Hypothesis, Tested, evaluate
from bids_petquant.group.regional import Analysis
from bids_petquant.group.scans import Scan, some
from bids_petquant.group.study import Study
from bids_petquant.kinetics.fit import Array


def formula_text(settings: Settings) -> str | None:
    """``--paired`` alone compares the sessions."""
    return "session" if settings.formula is None and settings.paired else settings.formula


def read_request(study: Study, settings: Settings) -> Request | None:
    """The linear model that is asked for, if any."""
    if (text := formula_text(settings)) is None:
        if settings.contrasts or settings.correction != "fdr":
            raise UsageError("--contrasts and --correction need a model; give --formula")
        return None
    formula = read_formula(text, study.variables)
    return Request(formula, settings.contrasts, settings.paired, study.variables)


def plan_tests(study: Study, settings: Settings) -> tuple[dict[Analysis, Design], list[str]]:
    """The design of each analysis that the model suits, and warnings. One at least must."""
    if (request := read_request(study, settings)) is None:
        return {}, []
    designs, errors, concerned = {}, [], defaultdict(list)
    for analysis in study.analyses:
        try:
            designs[analysis] = request.design(analysis.scans)
            problems = designs[analysis].warnings
        except PetQuantError as error:
            errors.append((len(analysis.scans), type(error)(f"{analysis.kind.title}: {error}")))
            problems = [f"no linear model is fitted: {error}"]
        for problem in problems:
            concerned[problem].append(analysis.kind.title)
    if not designs:
        nothing = (0, DataError("no scan has results that --formula could be fitted to"))
        raise max(errors, key=lambda pair: pair[0], default=nothing)[1]
    return designs, [f"{some(titles)}: {problem}." for problem, titles in concerned.items()]


def run_test(hypothesis: Hypothesis, values: Array, settings: Settings) -> Tested:
    permutations = settings.permutations if settings.correction == "permutation" else 0
    return evaluate(hypothesis, values, permutations, settings.random_seed)


def model_fields(settings: Settings) -> dict[str, Any]:
    """What the sidecars say about the model."""
    fields = {"Formula": formula_text(settings), "Correction": settings.correction}
    if settings.correction == "permutation":
        return fields | {"Permutations": settings.permutations, "RandomSeed": settings.random_seed}
    return fields


def contrast_fields(hypothesis: Hypothesis, scans: Sequence[Scan]) -> dict[str, Any]:
    """What the sidecars say about one contrast."""
    sizes = np.bincount(hypothesis.blocks)[hypothesis.blocks]
    compared = (row for row, size in zip(hypothesis.rows, sizes, strict=True) if size > 1)
    used = [scans[i] for row in compared for same in row for i in same]
    return {
        "Contrast": hypothesis.name,
        "Test": "t" if len(hypothesis.weights) == 1 else "F",
        "NumeratorDF": len(hypothesis.weights),
        "Comparison": "within participants"
        if np.ptp(hypothesis.blocks)
        else "between participants",
        "Participants": len({scan.subject for scan in used}),
        "Scans": sorted(scan.name for scan in used),
    }


def write_statistics(study: Study, settings: Settings, stage: Path) -> list[str]:
    """Write a table for each analysis and measure to `stage`, and return warnings."""
    designs, warnings = plan_tests(study, settings)
    for analysis, design in designs.items():
        for measure in analysis.measures:
            values = analysis.values(measure)
            blocks = [
                {"contrast": hypothesis.name, "name": analysis.regions}
                | _columns(hypothesis, run_test(hypothesis, values, settings))
                for hypothesis in design.hypotheses
            ]
            fields = {
                "Description": "The linear model: a row for each contrast and region",
                **analysis.kind.fields(measure),
                **model_fields(settings),
                "Levels": design.levels,
                "Contrasts": [contrast_fields(h, analysis.scans) for h in design.hypotheses],
            }
            write_result(
                stage / f"{analysis.kind.stem(measure)}_stats.tsv", stacked(blocks), fields
            )
    return warnings


def _columns(hypothesis: Hypothesis, tested: Tested) -> dict[str, Array]:
    from scipy.special import stdtrit

    margin = stdtrit(tested.df, 0.975) * tested.se
    blank = np.full(len(margin), np.nan)
    single = len(hypothesis.weights) == 1
    return {
        "n": tested.n,
        "effect": tested.effect,
        "se": tested.se,
        "ci_low": tested.effect - margin,
        "ci_high": tested.effect + margin,
        "t": tested.statistic if single else blank,
        "F": blank if single else tested.statistic,
        "df": tested.df,
        "p": tested.p,
        "p_corrected": tested.corrected,
    }
