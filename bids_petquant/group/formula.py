"""Reading ``--formula`` and ``--contrasts``.

Both are small languages of names and signs. They are read here, and never evaluated as Python.
"""

import itertools
import re
from collections.abc import Collection
from typing import NamedTuple

from bids_petquant.core.errors import UsageError
from bids_petquant.group.scans import some

Term = tuple[str, ...]
"""The variables of a main effect or an interaction."""

_MAX_ORDER = 4
_NAME = re.compile(r"`([^`]+)`|([^`]+)")
_WEIGHT = re.compile(r"\s*([+-])?\s*(?:([0-9]*\.?[0-9]+)\s*\*\s*)?")


class Formula(NamedTuple):
    terms: tuple[Term, ...]
    categorical: frozenset[str]
    """The variables that were written as ``C(name)``."""

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms for name in term))


def read_formula(text: str, known: Collection[str]) -> Formula:
    """Terms joined by ``+``; ``a:b`` is an interaction, and ``a*b`` is ``a + b + a:b``.

    >>> read_formula("group * age + C(site)", ["age", "group", "site"]).terms
    (('group',), ('age',), ('site',), ('group', 'age'))
    """
    terms: dict[frozenset[str], Term] = {}
    categorical = set()
    for piece in _split(text.strip().removeprefix("~"), "+"):
        factors = [[_variable(x, known) for x in _split(f, ":")] for f in _split(piece, "*")]
        if sum(map(len, factors)) > _MAX_ORDER:
            raise UsageError(f"--formula: an interaction can have at most {_MAX_ORDER} variables")
        categorical |= {name for factor in factors for name, coded in factor if coded}
        for size in range(1, len(factors) + 1):
            for chosen in itertools.combinations(factors, size):
                term = tuple(dict.fromkeys(name for factor in chosen for name, _ in factor))
                terms.setdefault(frozenset(term), term)
    for names, term in terms.items():
        if len(term) > 1 and any(names - {name} not in terms for name in term):
            raise UsageError(
                f"--formula: the interaction {':'.join(term)} needs its variables as terms too; "
                f"write {'*'.join(term)}"
            )
    return Formula(tuple(sorted(terms.values(), key=len)), frozenset(categorical))


def _split(text: str, sign: str) -> list[str]:
    """Split at each `sign` that is not between backticks."""
    return re.split(rf"{re.escape(sign)}(?=(?:[^`]*`[^`]*`)*[^`]*$)", text)


def _variable(text: str, known: Collection[str]) -> tuple[str, bool]:
    """The column that `text` names, and whether it is wrapped in ``C()``."""
    text = text.strip()
    coded = re.fullmatch(r"C\((.*)\)", text)
    name = _NAME.fullmatch(coded[1].strip() if coded else text)
    if name and (found := find_name(name[1] or name[2], known)):
        return found, bool(coded)
    problem = f"{text!r} is not a column" if text else "a term is empty"
    raise UsageError(
        f"--formula: {problem}; give names joined by +, * or :, with no left-hand side. "
        f"participants.tsv, sessions.tsv and the scans' names give: {some(known, 20) or 'none'}"
    )


def find_name(name: str, known: Collection[str]) -> str | None:
    """`name` itself, or the one known name that differs only in letter case."""
    alike = [name] if name in known else [k for k in known if k.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def find_term(text: str, formula: Formula) -> Term | None:
    """The term of `formula` that a contrast names, if it names one."""
    try:
        names = {_variable(piece, formula.variables)[0] for piece in _split(text, ":")}
    except UsageError:
        return None
    return next((term for term in formula.terms if set(term) == names), None)


def read_weights(text: str, known: Collection[str]) -> dict[str, float] | None:
    """The weight of each name in a sum, or None if `text` is no sum of `known` names.

    >>> read_weights("0.5*low + 0.5*high - pre-drug", ["pre", "pre-drug", "low", "high"])
    {'low': 0.5, 'high': 0.5, 'pre-drug': -1.0}
    """
    longest_first = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    summand = re.compile(rf"{_WEIGHT.pattern}({longest_first})\s*(?=[+-]|$)")
    weights: dict[str, float] = {}
    position = 0
    while position < len(text):
        if not (known and (found := summand.match(text, position))):
            return None
        sign, size, name = found.groups()
        weights[name] = weights.get(name, 0) + float(size or 1) * (-1 if sign == "-" else 1)
        position = found.end()
    return weights or None
