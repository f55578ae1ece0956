"""Anatomical names, and how they resolve in FreeSurfer, PETPrep and CerebrA label tables."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Literal
from unicodedata import normalize

from bids_petquant.core.errors import UsageError

_SIDES = {"left": "L", "lh": "L", "l": "L", "right": "R", "rh": "R", "r": "R"}
_SYNONYMS = {
    "cerebellumgraymatter": "cerebellumcortex",
    "cerebellumgreymatter": "cerebellumcortex",
    "cerebellargraymatter": "cerebellumcortex",
    "cerebellargreymatter": "cerebellumcortex",
    "cerebellarcortex": "cerebellumcortex",
    "cerebellarwhitematter": "cerebellumwhitematter",
    "thalamusproper": "thalamus",
    "accumbensarea": "accumbens",
    "ventraldiencephalon": "ventraldc",
    "vermallobulesiv": "vermis",
    "vermallobulesvivii": "vermis",
    "vermallobulesviiix": "vermis",
    "whitematter": "cerebralwhitematter",
}

_LOBES = {
    "frontal-cortex": "frontal superiorfrontal rostralmiddlefrontal caudalmiddlefrontal"
    " parsopercularis parstriangularis parsorbitalis lateralorbitofrontal medialorbitofrontal"
    " precentral paracentral frontalpole",
    "parietal-cortex": "parietal superiorparietal inferiorparietal supramarginal postcentral"
    " precuneus",
    "temporal-cortex": "temporal superiortemporal middletemporal inferiortemporal bankssts"
    " fusiform transversetemporal entorhinal temporalpole parahippocampal",
    "occipital-cortex": "occipital lateraloccipital lingual cuneus pericalcarine",
    "cingulate-cortex": "cingulate rostralanteriorcingulate caudalanteriorcingulate"
    " posteriorcingulate isthmuscingulate",
    "insular-cortex": "insula",
}

# The order is part of the output format: a merged region's index is its position here.
MERGED = {
    name: frozenset(structures.split())
    for name, structures in {
        **_LOBES,
        "cerebral-cortex": " ".join(_LOBES.values()) + " cerebral",
        "medial-prefrontal-cortex": "medialprefrontal medialorbitofrontal",
        "parahippocampal-gyrus": "parahippocampal parahippocampalgyrus",
        "hippocampus": "hippocampus",
        "amygdala": "amygdala",
        "thalamus": "thalamus",
        "caudate": "caudate",
        "putamen": "putamen",
        "striatum": "striatum caudate putamen accumbens",
        "cerebellar-cortex": "cerebellum",
        "whole-cerebellum": "cerebellum cerebellumwhitematter vermis",
        "white-matter": "cerebralwhitematter",
    }.items()
}
FIRST_MERGED_INDEX = 100_001

ROTATING = range(2, 13)
"""How many regions may rotate in STARE. The cost grows with the cube of their number."""
STARE_REGIONS = (
    "cerebellar-cortex",
    "cingulate-cortex",
    "hippocampus",
    "parietal-cortex",
    "medial-prefrontal-cortex",
    "parahippocampal-gyrus",
)

_INDEX = re.compile(r" \(\d+\)$")  # tells apart the labels that share a name
_WHITE = re.compile(r"whitematter|^wm|^cc[a-z]|callosum|opticchiasm|centrumsemiovale")
_NOT_BRAIN = re.compile(
    r"ventricle|inflatvent|csf|choroid|vessel|sinus|arter|carotid|vein|blood|skull|scalp"
    r"|^air|extracerebral|^head$|^neck|^background|^unknown"
)


def plain(name: str) -> str:
    """A name without its letter case and punctuation."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", name.casefold())) or name


@cache
def structure(name: str) -> tuple[str, str]:
    """The structure and the side (L, R or none) that a label's name stands for.

    >>> structure("ctx-lh-cuneus"), structure("Cerebellum Gray Matter R")
    (('cuneus', 'L'), ('cerebellum', 'R'))
    """
    words = re.findall(r"[^\W_]+", _INDEX.sub("", name.casefold()))
    side = next((_SIDES[word] for word in words if word in _SIDES), "")
    key = "".join(word for word in words if word not in _SIDES and word != "ctx")
    key = _SYNONYMS.get(key, key)
    return key.removesuffix("cortex").removesuffix("lobe") or key, side


def tissue(name: str) -> Literal["grey", "white", "other"]:
    """The kind of tissue in a label; a name that is not known counts as grey matter."""
    key, _ = structure(name)
    return "other" if _NOT_BRAIN.search(key) else "white" if _WHITE.search(key) else "grey"


def members(wanted: str, names: Sequence[str]) -> list[int]:
    """The positions in `names` of a label's name, or else of an anatomical name's parts.

    >>> members("striatum", ["Left-Putamen", "Left-Thalamus", "Right Caudate"])
    [0, 2]
    """
    exact = [i for i, name in enumerate(names) if name == wanted]
    exact = exact or [i for i, name in enumerate(names) if plain(name) == plain(wanted)]
    if exact:
        return exact
    if _INDEX.search(wanted):
        return []
    key, side = structure(wanted)
    merged = next((parts for name, parts in MERGED.items() if structure(name)[0] == key), {key})
    parts = [structure(name) for name in names]
    return [i for i, (part, on) in enumerate(parts) if part in merged and side in ("", on)]


def resolve(wanted: Iterable[str], names: Sequence[str], option: str) -> list[int]:
    """The positions in `names` of all the `wanted` regions, each of which must be there."""
    found: set[int] = set()
    for region in wanted:
        if not (positions := members(region, names)):
            known = {plain(n): n for n in (*(m for m in MERGED if members(m, names)), *names)}
            near = difflib.get_close_matches(plain(region), known, n=5, cutoff=0.3)
            hint = ", ".join(known[key] for key in near or list(known)[:5])
            raise UsageError(
                f"no region is named {region!r}; give {option} a name from the label table, "
                f"such as {hint}"
            )
        found.update(positions)
    return sorted(found)
