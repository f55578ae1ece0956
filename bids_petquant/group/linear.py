"""Least squares for many regions or voxels at once, each with the scans that it has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bids_petquant.core.threads import map_chunks
from bids_petquant.group.moments import ROUNDING, divide, high_value
from bids_petquant.kinetics.fit import Array

_TOLERANCE = 1e-8
"""For the rank of a design whose columns are of order one."""
_COLUMNS_AT_ONCE = 2048
_PERMUTATIONS_AT_ONCE = 250
_TIE = 1 + 1e-6
"""A relabelling that repeats the observed statistic, but for rounding, counts against it."""


class Bases(NamedTuple):
    """A design split into what a contrast tests and the rest, for one set of rows."""

    tested: Array
    """``(n_rows, q)``, orthonormal and orthogonal to `nuisance`."""
    nuisance: Array
    """``(n_rows, p - q)``, orthonormal."""
    estimator: Array
    """``(q, n_rows)``: gives the contrast's estimate from the data."""
    df: int


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That ``weights @ coefficients`` is zero."""

    name: str
    design: Array
    """``(n_rows, p)``, with no intercept: each block has its own."""
    weights: Array
    """``(q, p)``: one row for a t test, several for an F test."""
    blocks: Array
    """``(n_rows,)``, ascending. Rows are compared, and permuted, within their block."""
    rows: list[list[list[int]]]
    """The scans behind each row, which is the mean of these sets' means."""
    effect_scale: float = 1.0
    """Turns the estimate into the units of the variables."""

    def data(self, values: Array) -> Array:
        """``(n_rows, n_columns)`` from ``(n_scans, n_columns)``."""
        means = ([values[scans].mean(axis=0, dtype=float) for scans in row] for row in self.rows)
        return np.array([np.mean(row, axis=0) for row in means])

    def bases(self, kept: Array | slice = slice(None)) -> Bases | None:
        """None if the `kept` rows cannot tell the contrast from other effects, or from noise."""
        blocks = self.blocks[kept]
        if not len(blocks):
            return None
        u, s, vt = np.linalg.svd(_centred(self.design[kept], blocks), full_matrices=False)
        rank = int((s > _TOLERANCE).sum())
        u, s, vt = u[:, :rank], s[:rank], vt[:rank]
        df = len(blocks) - len(np.unique(blocks)) - rank
        if df < 1 or not np.allclose(self.weights @ vt.T @ vt, self.weights, atol=1e-6):
            return None
        within = self.weights @ vt.T / s
        turned = u @ np.linalg.svd(within)[2].T
        q = len(self.weights)
        return Bases(turned[:, :q], turned[:, q:], self.effect_scale * within @ u.T, df)


class Tested(NamedTuple):
    """Each ``(n_columns,)``, and NaN where there is no test."""

    n: Array
    df: Array
    effect: Array
    """NaN for an F test, as is `se`."""
    se: Array
    statistic: Array
    """t or F."""
    p: Array
    """Two-sided."""
    corrected: Array


def evaluate(hypothesis: Hypothesis, values: Array, permutations: int = 0, seed: int = 0) -> Tested:
    """Test each column of `values`, ``(n_scans, n_columns)`` with NaN where one is missing.

    With no `permutations` the corrected p controls the false discovery rate. With them it
    controls the family-wise error: residuals are permuted as Freedman and Lane (1983) do, and
    each p is ranked among the relabellings' smallest p over all columns.
    """
    from scipy.special import fdtrc

    q = len(hypothesis.weights)
    n, df, effect, se, f = np.full((5, values.shape[1]), np.nan)
    floor = ROUNDING * high_value(values[:, :: 1 + values.shape[1] // _COLUMNS_AT_ONCE])
    orders = _shuffles(hypothesis.blocks, permutations, seed)

    def fit(chunk: slice) -> Array:
        largest: dict[int, Array] = {}
        data = hypothesis.data(values[:, chunk])
        for kept, columns in _patterns(np.isfinite(data)):
            n[chunk][columns] = kept.sum()
            if (bases := hypothesis.bases(kept)) is None:
                continue
            y = _centred(data[np.ix_(kept, columns)], hypothesis.blocks[kept])
            y -= bases.nuisance @ (bases.nuisance.T @ y)
            along = bases.tested.T @ y
            variance = ((y - bases.tested @ along) ** 2).sum(axis=0) / bases.df
            varies = variance > floor**2
            at, y, variance = chunk.start + columns[varies], y[:, varies], variance[varies]
            df[at], f[at] = bases.df, (along[:, varies] ** 2).sum(axis=0) / q / variance
            if q == 1:
                effect[at] = bases.estimator[0] @ y
                se[at] = np.linalg.norm(bases.estimator) * np.sqrt(variance)
            if permutations and len(at):
                null = _largest_f(bases, y, _restricted(orders, kept))
                largest[bases.df] = np.maximum(null, largest.get(bases.df, 0))
        return np.min([np.ones(permutations), *(fdtrc(q, *item) for item in largest.items())], 0)

    smallest = map_chunks(fit, values.shape[1], _COLUMNS_AT_ONCE)
    p = fdtrc(q, df, f)
    if permutations:
        as_small = np.searchsorted(np.sort(np.min(smallest, axis=0)), p * _TIE, side="right")
        corrected = np.where(np.isnan(p), np.nan, (1 + as_small) / (1 + permutations))
    else:
        corrected = false_discovery_rate(p)
    return Tested(n, df, effect, se, divide(effect, se) if q == 1 else f, p, corrected)


def false_discovery_rate(p: Array) -> Array:
    """The adjusted p of Benjamini and Hochberg (1995), over those that are not NaN.

    >>> false_discovery_rate(np.array([0.01, np.nan, 0.04, 0.03])).round(3)
    array([0.03,  nan, 0.04, 0.04])
    """
    order = np.argsort(p)[: np.isfinite(p).sum()][::-1]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum.accumulate(p[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted


def _centred(values: Array, blocks: Array) -> Array:
    """`values` less the mean of each row's block."""
    _, starts, sizes = np.unique(blocks, return_index=True, return_counts=True)
    return values - np.repeat(np.add.reduceat(values, starts) / sizes[:, None], sizes, axis=0)


def _patterns(known: Array) -> Iterator[tuple[Array, Array]]:
    """Each set of rows that some columns have, with the positions of those columns."""
    columns: dict[bytes, list[int]] = {}
    for position, pattern in enumerate(np.packbits(known, axis=0).T):
        columns.setdefault(pattern.tobytes(), []).append(position)
    for positions in columns.values():
        yield known[:, positions[0]], np.array(positions)


def _shuffles(blocks: Array, count: int, seed: int) -> Array:
    """``(count, n_rows)``: random orders that keep each row in its block."""
    keys = blocks + np.random.default_rng(seed).random((count, len(blocks)))
    return np.argsort(keys, axis=1).astype(np.int32)


def _restricted(orders: Array, kept: Array) -> Array:
    """The orders that the `kept` rows fall into when the others are struck out."""
    return (np.cumsum(kept) - 1)[orders[kept[orders]]].reshape(len(orders), -1)


def _largest_f(bases: Bases, residuals: Array, orders: Array) -> Array:
    """For each order, the largest F of the columns. The design moves, being the smaller."""
    q = bases.tested.shape[1]
    unit = residuals / np.linalg.norm(residuals, axis=0)
    basis = np.concatenate([bases.tested.T, bases.nuisance.T])
    at_once = _PERMUTATIONS_AT_ONCE * max(1, _COLUMNS_AT_ONCE // max(unit.shape) // 4)
    largest = []
    for start in range(0, len(orders), at_once):
        moved = np.take(basis, orders[start : start + at_once], axis=1)
        explained = (moved.reshape(-1, len(unit)) @ unit).reshape(*moved.shape[:2], -1)
        np.square(explained, out=explained)
        left = np.maximum(1 - explained.sum(axis=0), np.finfo(float).eps)
        largest.append((explained[:q].sum(axis=0) / left).max(axis=1))
    return np.concatenate(largest) * bases.df / q
