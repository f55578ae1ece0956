"""How well a model agrees with a yardstick, as Bartlett et al. (2022) compare STARE with blood."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from bids_petquant.core.anatomy import tissue
from bids_petquant.core.errors import UsageError
from bids_petquant.core.models import MODELS
from bids_petquant.core.settings import Settings
from bids_petquant.group import moments
from bids_petquant.group.folder import stacked, write_result
from bids_petquant.group.regional import Analysis
from bids_petquant.group.scans import some
from bids_petquant.group.study import Study
from bids_petquant.kinetics.fit import Array

_YARDSTICKS = (
    *("2TCM", "2TCM3k", "MA1", "Logan", "Patlak", "1TCM"),
    *("SRTM", "MRTM1", "SRTM2", "MRTM2", "LSCLogan", "LoganRef"),
)
"""With blood, then with a reference region; in each, those that assume the least come first."""
_FEWEST_FOR_LINE = 3
_LIMITS = 1.96
"""In SDs: Bland and Altman's limits of agreement hold 95% of normal differences."""


def plan_comparisons(study: Study, settings: Settings) -> list[tuple[Analysis, Analysis]]:
    """Each analysis that has a yardstick on the same scans and regions, with that yardstick."""
    pairs = []
    for analysis in study.analyses:
        others = {other.kind.model: other for other in _comparable(analysis, study)}
        model = analysis.kind.model
        if settings.compare_models:
            wanted = [settings.compare_models[1]] if model == settings.compare_models[0] else []
        else:
            better = (
                _YARDSTICKS[: _YARDSTICKS.index(model)] if model in _YARDSTICKS else _YARDSTICKS
            )
            wanted = [other for other in better if _outcome(other) == _outcome(model)]
        pairs += [(analysis, others[other]) for other in wanted if other in others][:1]
    if settings.compare_models and not pairs:
        raise UsageError(
            f"--compare-models: no scan has results of the two models "
            f"{' and '.join(settings.compare_models)}; fit both at the participant level, or "
            f"choose two of: {some((a.kind.model for a in study.analyses), len(MODELS))}"
        )
    return pairs


def _outcome(model: str) -> tuple[str, str]:
    return MODELS[model].outcome, MODELS[model].unit(MODELS[model].outcome)


def _comparable(analysis: Analysis, study: Study) -> Iterator[Analysis]:
    for other in study.analyses:
        alike = other.kind._replace(model=analysis.kind.model) == analysis.kind
        shared = set(other.scans) & set(analysis.scans) and {*other.regions} & {*analysis.regions}
        if other is not analysis and alike and shared:
            yield other


def write_agreement(study: Study, settings: Settings, stage: Path) -> list[str]:
    """Write a table for each pair of models, and return warnings."""
    warnings = []
    for analysis, yardstick in plan_comparisons(study, settings):
        theirs = set(yardstick.scans)
        scans = [scan for scan in analysis.scans if scan in theirs]
        regions = [name for name in analysis.regions if name in yardstick.regions]
        y, x = (
            each.values(each.measures[0])[
                np.ix_([*map(each.scans.index, scans)], [*map(each.regions.index, regions)])
            ]
            for each in (analysis, yardstick)
        )
        model, other, measure = analysis.kind.model, yardstick.kind.model, analysis.measures[0]
        if not (same := _outcome(model) == _outcome(other)):
            warnings.append(f"{model} and {other} differ in outcome, so only a line is fitted.")
        brain = np.array([tissue(name) != "other" for name in regions])
        everything, by_region, by_scan = agreement(y, x, brain | ~brain.any(), same)
        blocks = [
            {"within": "all", "name": ["all"]} | everything,
            {"within": "region", "name": regions} | by_region,
            {"within": "scan", "name": [scan.name for scan in scans]} | by_scan,
        ]
        fields = {
            "Description": "The model against its yardstick: in all, in each region, in each scan",
            **analysis.kind.fields(measure),
            "Yardstick": yardstick.kind.fields(yardstick.measures[0]),
        }
        path = stage / f"{analysis.kind.stem(measure)}_versus-{other}_agreement.tsv"
        write_result(path, stacked(blocks), fields)
    return list(dict.fromkeys(warnings))


def agreement(
    values: Array, yardstick: Array, pooled: Array, differences: bool = True
) -> list[dict[str, Array]]:
    """The table's columns over all values, for each region, and for each scan.

    Both arrays are ``(n_scans, n_regions)``. The line is the least-squares fit of `values` on
    `yardstick`. Only the `pooled` regions count in all and in each scan; `differences` says
    whether the two models have the same units.
    """
    y, x = moments.complete_pairs(values, yardstick)
    difference = y - x if differences else x * np.nan
    relative = moments.per_cent(difference, x)
    floor = (moments.ROUNDING * moments.high_value(x)) ** 2
    views: list[Callable[[Array], Array]] = [
        lambda a: a[:, pooled].reshape(-1, 1),
        np.asarray,
        lambda a: a[:, pooled].T,
    ]
    return [
        _line(view(x), view(y), floor) | _differences(view(difference), view(relative))
        for view in views
    ]


def _line(x: Array, y: Array, floor: float) -> dict[str, Array]:
    n, variance = moments.count(x), moments.covariance(x, x)
    product = np.where(
        (n >= _FEWEST_FOR_LINE) & (variance > floor), moments.covariance(x, y), np.nan
    )
    slope = moments.divide(product, variance)
    return {
        "n": n,
        "slope": slope,
        "intercept": moments.mean(y) - slope * moments.mean(x),
        "r": moments.divide(product, moments.sd(x) * moments.sd(y)),
    }


def _differences(difference: Array, relative: Array) -> dict[str, Array]:
    bias, margin = moments.mean(difference), _LIMITS * moments.sd(difference)
    return {
        "bias": bias,
        "limit_low": bias - margin,
        "limit_high": bias + margin,
        "percent_difference": moments.mean(relative),
        "percent_difference_sd": moments.sd(relative),
        "absolute_percent_difference": moments.mean(np.abs(relative)),
    }
