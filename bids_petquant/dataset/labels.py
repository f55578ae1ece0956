"""Label tables: which index is which region."""

from collections import Counter
from pathlib import Path

import numpy as np

from bids_petquant.core.anatomy import structure
from bids_petquant.core.errors import DataError
from bids_petquant.dataset.limits import MAX_LABELS
from bids_petquant.dataset.text import MISSING, read_table

_SIDES = {"L": "Left", "R": "Right"}

_ASEG = {
    "Cerebral-White-Matter": (2, 41),
    "Lateral-Ventricle": (4, 43),
    "Inf-Lat-Vent": (5, 44),
    "Cerebellum-White-Matter": (7, 46),
    "Cerebellum-Cortex": (8, 47),
    "Thalamus": (10, 49),
    "Caudate": (11, 50),
    "Putamen": (12, 51),
    "Pallidum": (13, 52),
    "Hippocampus": (17, 53),
    "Amygdala": (18, 54),
    "Accumbens-area": (26, 58),
    "VentralDC": (28, 60),
    "vessel": (30, 62),
    "choroid-plexus": (31, 63),
}
_MIDLINE = {
    14: "3rd-Ventricle",
    15: "4th-Ventricle",
    16: "Brain-Stem",
    24: "CSF",
    77: "WM-hypointensities",
    85: "Optic-Chiasm",
    251: "CC_Posterior",
    252: "CC_Mid_Posterior",
    253: "CC_Central",
    254: "CC_Mid_Anterior",
    255: "CC_Anterior",
}
_APARC = (
    "bankssts caudalanteriorcingulate caudalmiddlefrontal corpuscallosum cuneus entorhinal "
    "fusiform inferiorparietal inferiortemporal isthmuscingulate lateraloccipital "
    "lateralorbitofrontal lingual medialorbitofrontal middletemporal parahippocampal paracentral "
    "parsopercularis parsorbitalis parstriangularis pericalcarine postcentral posteriorcingulate "
    "precentral precuneus rostralanteriorcingulate rostralmiddlefrontal superiorfrontal "
    "superiorparietal superiortemporal supramarginal frontalpole temporalpole transversetemporal "
    "insula"
)


def freesurfer_names() -> dict[int, str]:
    """The labels of FreeSurfer's ``aparc+aseg.mgz``, which comes with no table."""
    names = dict(_MIDLINE)
    for name, (left, right) in _ASEG.items():
        names |= {left: f"Left-{name}", right: f"Right-{name}"}
    for index, name in enumerate(_APARC.split(), 1):
        names |= {1000 + index: f"ctx-lh-{name}", 2000 + index: f"ctx-rh-{name}"}
    return dict(sorted(names.items()))


def read_names(path: Path) -> dict[int, str]:
    """Region names by index, in order of index and without the background.

    A ``hemi`` column becomes part of the name.
    """
    table = read_table(path)
    if len(table.rows) > MAX_LABELS:
        raise DataError(f"lists {len(table.rows):,} labels; the limit is {MAX_LABELS:,}", path)
    column = table.require("index", "label", "id")
    titles = table.text(table.require("name"))
    hemi = table.find("hemi", "hemisphere")
    sides = [""] * len(titles) if hemi is None else table.text(hemi)
    names: dict[int, str] = {}
    for line, index, name, side in zip(
        table.lines, table.numbers(column), titles, sides, strict=True
    ):
        if not (index.is_integer() and 0 <= index <= np.iinfo(np.int32).max):
            raise DataError(f"line {line} needs a whole number", path, table.header[column])
        if name.casefold() in MISSING - {"na"}:
            name = f"label-{index:.0f}"
        if (prefix := _SIDES.get(structure(side)[1])) and not structure(name)[1]:
            name = f"{prefix} {name}"
        if names.setdefault(int(index), name) != name:
            raise DataError(f"line {line} gives label {index:.0f} a second name", path, "index")
    names.pop(0, None)
    if not names:
        raise DataError("lists no label", path)
    return distinct(dict(sorted(names.items())))


def distinct(names: dict[int, str]) -> dict[int, str]:
    """Add the index to names that several labels share, as left and right often do."""
    counts = Counter(names.values())
    return {i: name if counts[name] == 1 else f"{name} ({i})" for i, name in names.items()}
