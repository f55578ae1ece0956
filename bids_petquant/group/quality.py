"""Scans that deserve a second look: outliers, and those that were fitted unlike the rest."""

import json
from collections import Counter
from typing import Any

import numpy as np

from bids_petquant.group import moments
from bids_petquant.group.regional import Analysis
from bids_petquant.group.scans import conditions
from bids_petquant.kinetics.fit import Array

_FEWEST_SCANS = 5
"""With fewer, no scan can be told from the rest."""
_MAX_UNFITTED = 0.2
"""The share of a scan's regions that may lack a fit which most scans have."""
_LEAST_FACTOR = {"misfit": 2.0, "k2prime": 1.5, "level": 1.25}
"""How far from the median a value must be to matter, however alike the other scans are."""
_MAD_TO_SD = 1.4826
_MAD_EFFICIENCY = 0.37  # the share of the sample that an equally precise SD would need


def outlying(values: Array, least_factor: float) -> Array:
    """-1 for each value that lies far below the rest, 1 far above, otherwise 0.

    Far is 3.5 robust SDs on a logarithmic scale, and more in a small sample, whose SD is
    uncertain; at most about one in a hundred values of a log-normal sample is that far.
    """
    from scipy.special import stdtrit

    logs = np.log(np.maximum(values, np.finfo(float).tiny))
    if (n := moments.count(logs)) < _FEWEST_SCANS:
        return np.zeros(len(values), int)
    distance = logs - moments.median(logs)
    spread = _MAD_TO_SD * moments.median(np.abs(distance))
    limit = max(max(3.5, stdtrit(_MAD_EFFICIENCY * n, 0.995)) * spread, np.log(least_factor))
    return (distance > limit).astype(int) - (distance < -limit)


def assess_fits(analysis: Analysis) -> dict[str, Any]:
    """The columns of ``fits.tsv``. Each scan is compared with those of its own condition."""
    outcome = analysis.values(analysis.measures[0])
    unfitted = analysis.present & np.isnan(outcome)
    rates = [sidecar.get("K2Prime") for sidecar in analysis.sidecars]
    measured = {
        "misfit": moments.median(analysis.columns.get("misfit", outcome * np.nan).T),
        "k2prime": np.array([r if isinstance(r, int | float) else np.nan for r in rates], float),
        "level": np.full(len(outcome), np.nan),
    }
    far = {name: np.zeros(len(outcome), int) for name in measured}
    for _, rows in conditions(analysis.scans):
        measured["level"][rows] = _levels(outcome[rows])
        for name, values in measured.items():
            far[name][rows] = outlying(values[rows], _LEAST_FACTOR[name])
    usual = unfitted.sum(axis=0) <= analysis.present.sum(axis=0) / 2
    sparse = (unfitted & usual).sum(axis=1) > _MAX_UNFITTED * analysis.present.sum(axis=1)
    raised = {
        "fit": (far["misfit"] > 0) | sparse,
        "k2prime": far["k2prime"] != 0,
        "outcome": far["level"] != 0,
    }
    return {
        "regions": analysis.present.sum(axis=1),
        "regions_unfitted": unfitted.sum(axis=1),
        **measured,
        "flags": [", ".join(f for f in raised if raised[f][row]) for row in range(len(outcome))],
        "settings_differ": _unusual_settings(analysis.sidecars),
    }


def _levels(outcome: Array) -> Array:
    """Each scan's outcome over the group's median: the median ratio in the higher regions."""
    typical = moments.median(outcome)
    higher = typical >= moments.median(typical)
    return moments.median(moments.divide(outcome[:, higher], typical[higher]).T)


def _unusual_settings(sidecars: list[dict[str, Any]]) -> list[str]:
    """How each scan's settings differ from the commonest."""
    asked = [
        {key: json.dumps(value, sort_keys=True) for key, value in sorted(fields.items())}
        for fields in (
            (sidecar.get("Settings") or {}) | {"version": sidecar.get("SoftwareVersion")}
            for sidecar in sidecars
        )
    ]
    usual = dict(Counter(tuple(own.items()) for own in asked).most_common(1)[0][0])
    return [
        "; ".join(
            f"{key} is {own.get(key, 'unset')}, not {usual.get(key, 'unset')}".replace('"', "")
            for key in own | usual
            if own.get(key) != usual.get(key)
        )
        for own in asked
    ]
