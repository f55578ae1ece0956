"""A geometric parcellation of the MNI152 brain, with FreeSurfer's names and indices.

Regions lie about where their namesakes do, and are not an atlas: cortex goes to the nearest of a
few points, and deep structures are chains of ellipsoids. Coordinates are MNI mm, on the right.
"""

import numpy as np

from bids_petquant.kinetics.fit import Array

# fmt: off
_CORTEX = {
    1: ("bankssts", [(54, -44, 6)]),
    2: ("caudalanteriorcingulate", [(5, 20, 29)]),
    3: ("caudalmiddlefrontal", [(37, 11, 49)]),
    5: ("cuneus", [(6, -82, 25)]),
    6: ("entorhinal", [(24, -5, -34)]),
    7: ("fusiform", [(36, -25, -27), (36, -45, -19), (33, -66, -14)]),
    8: ("inferiorparietal", [(46, -62, 36), (42, -74, 27), (52, -58, 20)]),
    9: ("inferiortemporal", [(45, -8, -39), (55, -30, -24), (53, -54, -15)]),
    10: ("isthmuscingulate", [(7, -46, 20)]),
    11: ("lateraloccipital", [(42, -78, -3), (27, -91, 12), (22, -95, -8)]),
    12: ("lateralorbitofrontal", [(24, 24, -18), (24, 44, -15)]),
    13: ("lingual", [(16, -56, -4), (12, -78, -7)]),
    14: ("medialorbitofrontal", [(5, 28, -19), (6, 50, -14)]),
    15: ("middletemporal", [(55, -2, -27), (62, -24, -12), (60, -50, -1)]),
    16: ("parahippocampal", [(24, -32, -18)]),
    17: ("paracentral", [(6, -28, 60)]),
    18: ("parsopercularis", [(50, 15, 14)]),
    19: ("parsorbitalis", [(44, 42, -13)]),
    20: ("parstriangularis", [(50, 32, 4)]),
    21: ("pericalcarine", [(9, -81, 7)]),
    22: ("postcentral", [(60, -13, 25), (47, -24, 50), (24, -37, 69)]),
    23: ("posteriorcingulate", [(5, -8, 37), (5, -27, 37)]),
    24: ("precentral", [(55, 2, 27), (42, -10, 51), (22, -20, 69)]),
    25: ("precuneus", [(7, -52, 50), (8, -63, 33)]),
    26: ("rostralanteriorcingulate", [(5, 38, 4)]),
    27: ("rostralmiddlefrontal", [(40, 33, 29), (32, 53, 10)]),
    28: ("superiorfrontal", [(9, 57, 18), (11, 40, 41), (12, 20, 55), (11, -1, 63)]),
    29: ("superiorparietal", [(29, -50, 59), (22, -67, 52), (21, -81, 39)]),
    30: ("superiortemporal", [(50, 8, -14), (58, -12, -1), (61, -33, 12)]),
    31: ("supramarginal", [(57, -32, 29), (51, -41, 45)]),
    32: ("frontalpole", [(9, 67, -8)]),
    33: ("temporalpole", [(33, 14, -36)]),
    34: ("transversetemporal", [(45, -22, 9)]),
    35: ("insula", [(36, 13, -3), (37, -8, 2)]),
}

# Left and right index, name, and ellipsoids (centre, radii); later rows overwrite earlier ones.
_DEEP: list[tuple[int, int, str, list]] = [
    (28, 60, "VentralDC", [((9, -15, -9), (11, 13, 6))]),
    (10, 49, "Thalamus", [((11, -17, 7), (10, 14, 9)), ((16, -27, 5), (8, 8, 7))]),
    (11, 50, "Caudate", [((13, 14, 6), (6, 9, 10)), ((15, 0, 18), (5, 14, 6))]),
    (12, 51, "Putamen", [((23, 8, -1), (6, 10, 9)), ((28, -5, 2), (5, 14, 10))]),
    (13, 52, "Pallidum", [((19, -4, -1), (4.5, 8, 5.5))]),
    (26, 58, "Accumbens-area", [((9, 10, -8), (4.5, 6, 4.5))]),
    (17, 53, "Hippocampus", [((26, -16, -19), (9, 9, 6)), ((29, -27, -11), (6, 9, 6)),
                             ((24, -36, -2), (6, 6, 6))]),
    (18, 54, "Amygdala", [((23, -4, -20), (7, 6, 7))]),
]
_BRAIN_STEM = [((0, -27, -14), (14, 11, 11)), ((0, -28, -33), (17, 15, 16)),
               ((0, -38, -52), (11, 10, 16)), ((0, -45, -70), (10, 10, 16))]
_VENTRICLES = {
    4: [((0, -5, 16), (24, 38, 16)), ((22, -40, 12), (14, 20, 16))],
    14: [((0, -12, -1), (4, 17, 10))],
    15: [((0, -44, -33), (10, 8, 13))],
}
_SIDES = [(2, 41, "Cerebral-White-Matter"), (4, 43, "Lateral-Ventricle"),
          (7, 46, "Cerebellum-White-Matter"), (8, 47, "Cerebellum-Cortex"),
          *(row[:3] for row in _DEEP)]
# fmt: on

NAMES = dict(
    sorted(
        [(14, "3rd-Ventricle"), (15, "4th-Ventricle"), (16, "Brain-Stem")]
        + [(left, f"Left-{name}") for left, _, name in _SIDES]
        + [(right, f"Right-{name}") for _, right, name in _SIDES]
        + [(1000 + index, f"ctx-lh-{name}") for index, (name, _) in _CORTEX.items()]
        + [(2000 + index, f"ctx-rh-{name}") for index, (name, _) in _CORTEX.items()]
    )
)

RIGHT_OF = {left: right for left, right, _ in _SIDES} | {1000 + i: 2000 + i for i in _CORTEX}
"""The right hemisphere's index for each of the left's."""


def in_ellipsoids(points: Array, ellipsoids: list) -> Array:
    """Which of the ``(3, n)`` points lie in any of the (centre, radii) ellipsoids."""
    inside = np.zeros(points.shape[1], bool)
    for centre, radii in ellipsoids:
        near = np.flatnonzero(np.abs(points[1] - centre[1]) <= radii[1])
        scaled = (points[:, near].T - np.float32(centre)) / np.float32(radii)
        inside[near] |= np.einsum("ij,ij->i", scaled, scaled) <= 1
    return inside


def parcellate(points: Array, grey: Array, white: Array) -> Array:
    """The left-hemisphere index of each of ``(3, n)`` points with x >= 0; 0 is CSF.

    `grey` and `white` say which points are of those tissues.
    """
    x, y, z = points
    seeds = np.array([(i, *at) for i, (_, places) in _CORTEX.items() for at in places], np.float32)
    closeness = points[:, grey].T @ seeds[:, 1:].T
    closeness -= (seeds[:, 1:] ** 2).sum(axis=1) / 2
    labels = np.where(white, 2, 0).astype(np.int16)
    labels[grey] = 1000 + seeds[closeness.argmax(axis=1), 0]

    tentorium = -25 + 28 * np.clip(1 - x / 44, 0, 1) * np.clip((y + 92) / 42, 0, 1)
    tentorium -= 0.6 * np.maximum(y + 46, 0)
    behind = (z < tentorium) & (y < -26 - 0.2 * x)
    labels[behind & grey], labels[behind & white] = 8, 7

    for index, ellipsoids in _VENTRICLES.items():
        labels[~grey & ~white & in_ellipsoids(points, ellipsoids)] = index
    central = np.flatnonzero((grey | white) & (x < 40) & (z < 28) & (np.abs(y + 15) < 42))
    for index, ellipsoids in ({16: _BRAIN_STEM} | {row[0]: row[3] for row in _DEEP}).items():
        labels[central[in_ellipsoids(points[:, central], ellipsoids)]] = index
    return labels
