"""Two sessions of the same participants: the change between them, and test-retest reliability."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bids_petquant.core.errors import UsageError
from bids_petquant.core.settings import Settings
from bids_petquant.group import moments
from bids_petquant.group.folder import stacked, write_result
from bids_petquant.group.linear import Hypothesis, evaluate
from bids_petquant.group.regional import Analysis
from bids_petquant.group.scans import condition_name, conditions, some
from bids_petquant.group.study import Study
from bids_petquant.kinetics.fit import Array

_FEWEST_FOR_ICC = 3


class Pair(NamedTuple):
    """Two conditions, and the positions of the same participants' scans in each."""

    names: tuple[str, str]
    first: list[int]
    second: list[int]


def plan_pairs(study: Study, settings: Settings) -> dict[Analysis, list[Pair]]:
    """The pairs of sessions to compare in each analysis."""
    asked = tuple(label.removeprefix("ses-") for label in settings.test_retest or ())
    pairs = {analysis: list(_pairs(analysis, asked)) for analysis in study.analyses}
    if asked and not any(pairs.values()):
        done = [scan for analysis in study.analyses for scan in analysis.scans]
        raise UsageError(
            f"--test-retest: no participant has results of one kind in the two sessions "
            f"{' and '.join(asked)}; the sessions with results are: "
            + (some((s.entities["ses"] for s in done if "ses" in s.entities), 10) or "none")
        )
    # Where sessions are named by date, each participant would make a pair of its own.
    return {
        analysis: [pair for pair in found if len(pair.first) > 1 or len(found) == 1]
        for analysis, found in pairs.items()
    }


def _pairs(analysis: Analysis, asked: tuple[str, ...]) -> Iterator[Pair]:
    parts = [
        (entities, {analysis.scans[row].subject: row for row in rows})
        for entities, rows in conditions(analysis.scans)
        if "ses" in entities and (not asked or entities["ses"] in asked)
    ]
    if asked:
        parts.sort(key=lambda part: asked.index(part[0]["ses"]))
    for (one, first), (other, second) in itertools.combinations(parts, 2):
        shared = sorted(first.keys() & second.keys())
        if shared and one == other | {"ses": one["ses"]}:
            names = (condition_name(one), condition_name(other))
            yield Pair(names, [first[s] for s in shared], [second[s] for s in shared])


def write_retest(study: Study, settings: Settings, stage: Path) -> list[str]:
    """Write a table for each analysis and measure that has pairs, and return warnings."""
    warnings = []
    for analysis, pairs in plan_pairs(study, settings).items():
        if not pairs and any("ses" in entities for entities, _ in conditions(analysis.scans)):
            warnings.append(
                f"{analysis.kind.title}: no sessions are compared, since no two participants share "
                "the labels of a pair."
            )
        for measure in analysis.measures if pairs else ():
            values = analysis.values(measure)
            blocks = [
                {"first": pair.names[0], "second": pair.names[1], "name": analysis.regions}
                | compare_sessions(values[pair.first], values[pair.second])
                for pair in pairs
            ]
            fields = {"Description": "A row for each pair of sessions and region"}
            path = stage / f"{analysis.kind.stem(measure)}_retest.tsv"
            write_result(path, stacked(blocks), fields | analysis.kind.fields(measure))
    return warnings


def compare_sessions(first: Array, second: Array) -> dict[str, Array]:
    """The columns of the table, from two arrays of ``(n_participants, n_regions)``."""
    first, second = moments.complete_pairs(first, second)
    difference, level = second - first, (first + second) / 2
    variability = moments.per_cent(difference, level)
    n = len(first)
    paired = Hypothesis(
        "second - first",
        design=np.tile([[0.0], [1.0]], (n, 1)),
        weights=np.ones((1, 1)),
        blocks=np.repeat(np.arange(n), 2),
        rows=[[[row]] for i in range(n) for row in (i, n + i)],
    )
    tested = evaluate(paired, np.concatenate([first, second]))
    icc = np.where(np.isnan(tested.p), np.nan, intraclass_correlation(np.stack([first, second])))
    return {
        "n": moments.count(first),
        "mean_first": moments.mean(first),
        "mean_second": moments.mean(second),
        "change": moments.mean(moments.per_cent(difference, first)),
        "p": tested.p,
        "p_corrected": tested.corrected,
        "variability": moments.mean(variability),
        "variability_sd": moments.sd(variability),
        "absolute_variability": moments.mean(np.abs(variability)),
        "within_subject_cv": np.sqrt(moments.mean(variability**2) / 2),
        **dict(zip(("icc", "icc_low", "icc_high"), icc, strict=True)),
    }


def intraclass_correlation(values: Array) -> Array:
    """ICC(2,1) of Shrout and Fleiss (1979): two-way, absolute agreement, of a single scan.

    Parameters
    ----------
    values
        ``(n_sessions, n_participants, n_regions)``. A participant has all sessions or none.

    Returns
    -------
    ``(3, n_regions)``: the estimate, and the ends of its 95% confidence interval.
    """
    from scipy.special import fdtri

    k = len(values)
    participants = values.mean(axis=0)
    n = moments.count(participants)
    n = np.where(n >= _FEWEST_FOR_ICC, n, np.nan)
    sessions = moments.mean(values.swapaxes(0, 1))
    residuals = values - participants - sessions[:, None] + sessions.mean(axis=0)
    between, shift = k * moments.sd(participants) ** 2, n * sessions.var(axis=0, ddof=1)
    error = np.nansum(residuals**2, axis=(0, 1)) / ((n - 1) * (k - 1))
    rest = (k * shift + (k * n - k - n) * error) / n

    def estimate(f: Array) -> Array:
        return moments.divide(f * between - error, f * between + rest)

    icc = estimate(np.ones_like(n))
    a, b = k * icc * shift, (n * (1 + (k - 1) * icc) - k * icc) * error
    df = moments.divide((k - 1) * (n - 1) * (a + b) ** 2, (n - 1) * a**2 + b**2)
    with np.errstate(invalid="ignore"):
        low, high = estimate(1 / fdtri(n - 1, df, 0.975)), estimate(fdtri(df, n - 1, 0.975))
    return np.array([icc, low, high])
