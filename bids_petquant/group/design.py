"""From a formula and a set of scans to the hypotheses that can be tested on them."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.group.covariates import ENTITY_COLUMNS, Covariate, as_number
from bids_petquant.group.formula import Formula, Term, find_term, read_weights
from bids_petquant.group.linear import Hypothesis
from bids_petquant.group.scans import Scan, level_order, some
from bids_petquant.kinetics.fit import Array

_MAX_COLUMNS = 500
_MAX_LEVELS_IN_PAIRS = 4
"""A factor with more levels gets only its F test unless contrasts are named."""


class Variable(NamedTuple):
    """One variable, coded so that a main effect is averaged over the other variables."""

    columns: Array
    """``(n_scans, k)``, each of order one."""
    levels: list[str]
    """Empty for a number."""
    scale: float = 1.0
    """The value of one unit of a column."""


class Contrast(NamedTuple):
    name: str
    term: Term
    weights: Array
    """``(q, k)``, on the term's own columns."""
    unused: tuple[int, ...] = ()
    """The positions of the factor's levels that it does not compare."""


def _of_levels(name: str, text: str, sizes: Array) -> Contrast:
    """From a weight for each level of the factor `name`."""
    weights = np.where(sizes, sizes - sizes[sizes != 0].mean(), 0)
    return Contrast(f"{name}: {text}", (name,), weights[None, 1:], (*np.flatnonzero(sizes == 0),))


class Design(NamedTuple):
    hypotheses: list[Hypothesis]
    levels: dict[str, list[str]]
    """Of each variable; a number has none."""
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class Request:
    """The linear model that the user asks for."""

    formula: Formula
    contrasts: Sequence[str]
    paired: bool
    covariates: Mapping[str, Covariate]

    def design(self, scans: Sequence[Scan]) -> Design:
        """The hypotheses, whose rows are positions in `scans`."""
        names = self.formula.variables
        lacking = {
            name: [scan.name for scan in scans if scan.name not in self.covariates[name].cells]
            for name in names
        }
        dropped = {scan for listed in lacking.values() for scan in listed}
        warnings = [f"left out for lack of {k}: {some(v)}" for k, v in lacking.items() if v]
        if len(dropped) == len(scans):
            raise DataError(
                f"no scan has every variable of --formula ({'; '.join(warnings)}); fill them in "
                "participants.tsv or sessions.tsv"
            )
        used = {i: scan for i, scan in enumerate(scans) if scan.name not in dropped}
        if not self.paired:
            _refuse_repeats(list(used.values()))
        variables = {name: self._code(name, list(used.values())) for name in names}
        model = _Model(self.formula, variables, used)
        if self.paired and len(model.rows) < len(used):
            warnings.append("a participant's scans that --formula does not tell apart are averaged")
        asked = [_read_contrast(text, self.formula, variables) for text in self.contrasts]
        tried = [(c, model.hypothesis(c)) for c in asked or _usual(self.formula, variables)]
        hypotheses = list({found.name: found for _, found in tried if found}.values())
        served = {contrast.term for contrast, found in tried if found and not asked}
        if impossible := [c.name for c, found in tried if not found and c.term not in served]:
            problem = f"{some(map(repr, impossible))} cannot be tested: {model.shortfall}"
            if asked or not hypotheses:
                raise DataError(problem)
            warnings.append(problem)
        return Design(hypotheses, {name: v.levels for name, v in variables.items()}, warnings)

    def _code(self, name: str, scans: Sequence[Scan]) -> Variable:
        cells = [self.covariates[name].cells[scan.name] for scan in scans]
        numbers = [as_number(cell) for cell in cells]
        declared = self.covariates[name].categorical or name in self.formula.categorical
        numeric = not declared and any(number is not None for number in numbers)
        if numeric and None in numbers:
            odd = numbers.index(None)
            raise DataError(
                f"{name} mixes numbers and text ({cells[odd]!r} for {scans[odd].name}); write a "
                f"number or n/a there, or give --formula C({name}) if the values are categories"
            )
        if len(set(numbers if numeric else cells)) < 2:
            raise DataError(f"{name} is {cells[0]} in every scan; take it out of --formula")
        if numeric:
            values = np.array(numbers, float)[:, None]
            return Variable((values - values.mean()) / values.std(), [], float(values.std()))
        levels = sorted(set(cells), key=level_order)
        alike = Counter(level.casefold() for level in levels)
        if twins := [level for level in levels if alike[level.casefold()] > 1]:
            raise DataError(f"{name} has the levels {some(twins)}; spell them alike")
        # Each coefficient is then one level's difference from the first.
        return Variable((np.array(cells)[:, None] == levels[1:]) - 1 / len(levels), levels)


def _refuse_repeats(scans: Sequence[Scan]) -> None:
    subject, count = Counter(scan.subject for scan in scans).most_common(1)[0]
    if count > 1:
        raise UsageError(
            f"the scans {some(scan.name for scan in scans if scan.subject == subject)} are of one "
            "participant, so they are not independent; pass --paired, or choose one for each "
            "participant with --session-label or another filter"
        )


class _Model:
    """The design matrix, within participants and between them."""

    def __init__(
        self, formula: Formula, variables: dict[str, Variable], scans: dict[int, Scan]
    ) -> None:
        self.variables = variables
        widths = [math.prod(variables[v].columns.shape[1] for v in term) for term in formula.terms]
        if sum(widths) > _MAX_COLUMNS:
            raise UsageError(f"--formula has {sum(widths)} coefficients; use fewer categories")
        ends = itertools.accumulate(widths)
        self.places = {
            t: slice(e - w, e) for t, w, e in zip(formula.terms, widths, ends, strict=True)
        }
        matrix = np.hstack([self._columns(term) for term in formula.terms])
        alike = defaultdict(list)
        for (position, scan), row in zip(scans.items(), matrix.tolist(), strict=True):
            alike[scan.subject, *row].append(position)
        keys = sorted(alike)
        self.rows = [alike[key] for key in keys]
        self.matrix = np.array([key[1:] for key in keys])
        self.subjects = np.unique([key[0] for key in keys], return_inverse=True)[1]
        self.participants = int(self.subjects.max()) + 1

    def _columns(self, term: Term) -> Array:
        choices = itertools.product(*(self.variables[name].columns.T for name in term))
        return np.array([np.prod(columns, axis=0) for columns in choices]).T

    def hypothesis(self, contrast: Contrast) -> Hypothesis | None:
        """Within participants if the contrast's term changes within any, else between them.

        Each participant gives one mean for each value of the term, so that repeats add no
        evidence and, as in a repeated-measures ANOVA, each term has its own error.
        """
        place = self.places[contrast.term]
        weights = np.zeros((len(contrast.weights), self.matrix.shape[1]))
        weights[:, place] = contrast.weights
        own = self.matrix[:, place]
        keys, cell = np.unique(np.column_stack([self.subjects, own]), axis=0, return_inverse=True)
        if len(keys) > self.participants:
            # Leaving out the other levels spares a pair the assumption of sphericity.
            level = (keys[:, 1:] > 0) @ np.arange(1, own.shape[1] + 1)
            kept = np.flatnonzero(~np.isin(level, contrast.unused))
            blocks = keys[kept, 0].astype(int)
        else:
            kept, blocks = np.arange(len(keys)), np.zeros(len(keys), int)
        members = [np.flatnonzero(cell.ravel() == i) for i in kept]
        design = np.array([self.matrix[rows].mean(axis=0) for rows in members])
        rows = [[self.rows[row] for row in same] for same in members]
        scale = 1 / math.prod(self.variables[name].scale for name in contrast.term)
        hypothesis = Hypothesis(contrast.name, design, weights, blocks, rows, scale)
        return hypothesis if hypothesis.bases() else None

    @property
    def shortfall(self) -> str:
        """Why a contrast cannot be tested."""
        n, p = self.participants, self.matrix.shape[1] + 1
        if len(self.rows) > n:
            return (
                "too few participants have each of the levels compared, or another term changes "
                "along with it; name a pair of levels with --contrasts, or shorten --formula"
            )
        if n <= p:
            return f"{n} participants are too few for {p} coefficients; shorten --formula"
        centred = self.matrix - self.matrix.mean(axis=0)
        null = np.linalg.svd(centred, full_matrices=False)[2][np.linalg.matrix_rank(centred) :]
        tied = [":".join(t) for t, at in self.places.items() if (abs(null[:, at]) > 1e-6).any()]
        return (
            f"the terms {some(tied)} carry the same information, or a combination of their levels "
            "has no scan (the design is rank-deficient); take one out of --formula"
        )


def _usual(formula: Formula, variables: Mapping[str, Variable]) -> Iterator[Contrast]:
    """Each term, and the pairs of levels of a factor that has a few."""
    for term in formula.terms:
        yield _whole_term(term, variables)
        levels = variables[term[0]].levels
        if len(term) == 1 and 2 < len(levels) <= _MAX_LEVELS_IN_PAIRS:
            for first, second in itertools.combinations(levels, 2):
                sizes = [(level == second) - (level == first) for level in levels]
                yield _of_levels(term[0], f"{second} - {first}", np.array(sizes, float))


def _whole_term(term: Term, variables: Mapping[str, Variable]) -> Contrast:
    width = math.prod(variables[name].columns.shape[1] for name in term)
    pairs = [" - ".join(variables[name].levels[::-1]) for name in term]
    if width > 1 or not any(pairs):
        name = ":".join(term)
    elif len(term) == 1:
        name = f"{term[0]}: {pairs[0]}"
    else:
        sides = (f"({pair})" if pair else name for name, pair in zip(term, pairs, strict=True))
        name = f"{':'.join(term)}: {' x '.join(sides)}"
    return Contrast(name, term, np.eye(width))


def _read_contrast(text: str, formula: Formula, variables: Mapping[str, Variable]) -> Contrast:
    """A term of the formula, or a weighted sum of the levels of one factor."""
    if term := find_term(text, formula):
        return _whole_term(term, variables)
    readings = []
    for name, variable in variables.items():
        spellings = {
            spelling: level
            for level in variable.levels
            for spelling in (level, f"{name}[{level}]", f"{ENTITY_COLUMNS.get(name, name)}-{level}")
        }
        rest = text.removeprefix(f"{name}:").strip()
        if found := read_weights(rest, spellings):
            weights = [
                sum(w for k, w in found.items() if spellings[k] == x) for x in variable.levels
            ]
            readings.append((name, rest, np.array(weights, float)))
    if len(readings) != 1:
        choices = [f"{k} has {some(v.levels, 8)}" for k, v in variables.items() if v.levels]
        problem = "fits several variables" if readings else "is not understood"
        raise UsageError(
            f"--contrasts: {text!r} {problem}; give a term of --formula, or levels of one variable "
            f"in quotes, as in 'group: b - a'" + "".join(f"; {choice}" for choice in choices)
        )
    name, rest, sizes = readings[0]
    if not sizes.any() or abs(sizes.sum()) > 0.01 * abs(sizes).max():
        raise UsageError(f"--contrasts: the weights of {text!r} must sum to zero, as in 'b - a'")
    return _of_levels(name, rest, sizes)
