"""Summaries down the first axis that skip missing values, and give NaN where too few are left."""

import warnings

import numpy as np

from bids_petquant.kinetics.fit import Array

ROUNDING = 1e-6
"""Of the high values. A spread below this, as of BPND in the reference region, is not data."""
_NEAR_ZERO = 0.05
"""Of the high values. Below this, as BPND is around the reference, percentages mean nothing."""


def count(values: Array) -> Array:
    return np.isfinite(values).sum(axis=0)


def divide(numerator: Array, denominator: Array) -> Array:
    """NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def mean(values: Array) -> Array:
    return divide(np.nansum(values, axis=0), count(values))


def covariance(one: Array, other: Array) -> Array:
    """Of two arrays that are missing in the same places."""
    products = (one - mean(one)) * (other - mean(other))
    return divide(np.nansum(products, axis=0), count(one) - 1)


def sd(values: Array) -> Array:
    return np.sqrt(covariance(values, values))


def median(values: Array) -> Array:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmedian(values, axis=0)


def high_value(values: Array) -> float:
    """The size of the larger values, whatever a few wild ones are."""
    known = np.abs(values[np.isfinite(values)])
    return float(np.quantile(known, 0.9)) if known.size else 0.0


def per_cent(difference: Array, base: Array) -> Array:
    """``(n_scans, n_regions)``; NaN in the regions whose `base` is usually near zero."""
    clear = median(base) > _NEAR_ZERO * high_value(base)
    return np.where(clear, 100 * divide(difference, base), np.nan)


def complete_pairs(one: Array, other: Array) -> tuple[Array, Array]:
    """Both arrays, missing wherever either is."""
    both = np.isfinite(one) & np.isfinite(other)
    return np.where(both, one, np.nan), np.where(both, other, np.nan)
