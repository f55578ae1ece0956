"""Arteries and venous sinuses, as clouds of weighted points that no grid limits."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_petquant.kinetics.fit import Array
from bids_petquant.simulation.anatomy import CSF, ORIGIN, SHAPE, Anatomy
from bids_petquant.simulation.design import Design
from bids_petquant.simulation.subject import Warp

ARTERY, UPPER_SINUS, LOWER_SINUS, JUGULAR = range(4)

SPACING = 0.7
"""Between points, in mm: well under the narrowest blur's standard deviation."""

# Courses on the right, in MNI mm.
# fmt: off
_CAROTID = [(27, -8, -135), (29, -12, -105), (25, -10, -85), (28, -16, -64), (22, -8, -50),
            (14, -2, -42), (13, 6, -33), (14, 10, -27), (14, 3, -20)]
_MIDDLE_CEREBRAL = [(14, 3, -20), (26, 6, -17), (38, 9, -14), (43, 0, -4), (44, -16, 8)]
_VERTEBRAL = [(17, -30, -135), (18, -32, -105), (25, -38, -88), (14, -42, -76), (8, -28, -62),
              (0, -19, -51)]
_BASILAR = [(0, -19, -51), (0, -11, -39), (0, -9, -28), (0, -11, -18)]
_SAGITTAL = [(0, 68, 15), (0, 52, 48), (0, 20, 70), (0, -20, 79), (0, -58, 72), (0, -86, 45),
             (0, -100, 10), (0, -96, -20)]
_STRAIGHT = [(0, -44, 8), (0, -57, 4), (0, -76, -10), (0, -94, -21)]
_TRANSVERSE = [(0, -96, -20), (22, -94, -24), (44, -79, -26), (57, -58, -27), (57, -44, -35),
               (49, -42, -50), (37, -36, -58)]
_JUGULAR = [(37, -36, -58), (33, -27, -62), (36, -23, -80), (39, -19, -105), (39, -15, -135)]
# fmt: on

_SKULL_CENTRE = np.array([0.0, -35.0, 0.0])


@dataclass(frozen=True)
class Tube:
    """A vessel before it is drawn; diameters are those of a circle of the same area, in mm."""

    course: Array
    diameters: tuple[float, float]
    kind: int
    triangular: float = 0.0
    """From 0, an ellipse, to 1, a rounded triangle with its base on the skull."""
    flattening: float = 1.0
    """Long axis over short axis."""
    on_skull: bool = False


@dataclass(frozen=True, eq=False)
class Vessels:
    """``(n, 3)`` points in the subject's mm, the mm³ that each stands for, and its kind."""

    points: Array
    volumes: Array
    kinds: Array


def draw_vessels(design: Design, anatomy: Anatomy, warp: Warp) -> Vessels:
    """The subject's vessels. `anatomy` is the head before `warp`."""
    random = design.random("vessels")
    points, volumes, kinds = [np.empty((0, 3))], [np.empty(0)], [np.empty(0, np.int64)]
    taken = np.zeros(SHAPE, bool)
    cranial = (anatomy.indices > 0) | (np.arange(len(anatomy.indices)) == CSF)
    for tube in _layout(random) if design.vessels else []:
        line = _smooth_line(tube.course)
        if tube.on_skull:
            line = _against_skull(line, anatomy, cranial, random.uniform(0.5, 2.5))
        cloud, volume = fill_tube(warp.to_subject(_meander(line, random)), tube, random)
        # Where vessels meet, the first one keeps the space.
        cells = tuple(np.clip(np.rint(cloud - ORIGIN).astype(int), 0, np.array(SHAPE) - 1).T)
        free = ~taken[cells]
        taken[cells] = True
        points.append(cloud[free])
        volumes.append(volume[free])
        kinds.append(np.full(free.sum(), tube.kind))
    return Vessels(np.concatenate(points), np.concatenate(volumes), np.concatenate(kinds))


def _layout(random: np.random.Generator) -> list[Tube]:
    """Calibres and courses, with one transverse sinus larger than the other, as is usual."""
    between = random.uniform

    def varied(course: list, side: int = 1, sd: float = 1.5) -> Array:
        moves = random.normal(0, sd, (len(course), 3))
        moves[[0, -1]] = 0  # the ends meet other vessels
        return np.array(course) * (side, 1, 1) + moves

    sagittal, dominance = between(7, 9.5), between(-0.15, 0.3)
    tubes = [
        Tube(varied(_SAGITTAL), (between(3, 4.5), sagittal), UPPER_SINUS, between(0.4, 1),
             between(1, 1.3), on_skull=True),
        Tube(varied(_STRAIGHT, sd=1), (between(3, 4), between(4, 5.5)), UPPER_SINUS, between(0, 1)),
        Tube(varied(_BASILAR), (between(3.2, 4.2), 3), ARTERY),
    ]  # fmt: skip
    for side in (1, -1):
        drain = sagittal * between(0.8, 0.95) * (1 + side * dominance)
        carotid = between(4.6, 6)
        tubes += [
            Tube(varied(_TRANSVERSE, side), (drain * 0.9, drain), LOWER_SINUS, between(0.2, 1),
                 between(1, 1.6), on_skull=True),
            Tube(varied(_JUGULAR, side), (drain, drain * between(1, 1.3)), JUGULAR,
                 flattening=between(1.1, 1.9)),
            Tube(varied(_CAROTID, side, 2), (carotid, carotid * 0.8), ARTERY,
                 flattening=between(1, 1.15)),
            Tube(varied(_MIDDLE_CEREBRAL, side), (between(2.6, 3.2), 2), ARTERY),
            Tube(varied(_VERTEBRAL, side), (between(2.8, 4.2), 2.8), ARTERY),
        ]  # fmt: skip
    return tubes


def _even(line: Array) -> Array:
    """The line, with its points `SPACING` apart."""
    along = np.append(0, np.cumsum(np.linalg.norm(np.diff(line, axis=0), axis=1)))
    at = np.linspace(0, along[-1], round(along[-1] / SPACING) + 1)
    return np.stack([np.interp(at, along, coordinate) for coordinate in line.T], axis=1)


def _smooth_line(course: Array, sd: float = 4.0) -> Array:
    """Round a line's corners over `sd` mm, leaving its ends where they are."""
    line, width = _even(course), sd / SPACING
    pad = int(4 * width)
    padded = np.pad(line, ((pad, pad), (0, 0)), "reflect", reflect_type="odd")
    return ndimage.gaussian_filter1d(padded, width, axis=0)[pad:-pad]


def _against_skull(line: Array, anatomy: Anatomy, cranial: Array, depth: float) -> Array:
    """Move a line in or out by up to 10 mm, to lie `depth` mm within the skull."""
    outward = line - _SKULL_CENTRE
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    reach = np.arange(-10, 10, 0.5)
    rays = np.rint(line[:, None] + reach[:, None] * outward[:, None] - ORIGIN).astype(int)
    within = cranial[anatomy.codes[tuple(rays.T)]].sum(axis=0)
    return _smooth_line(line + (reach[0] + 0.5 * within - depth)[:, None] * outward, 6)


def _wobble(n: int, scale: float, random: np.random.Generator) -> Array:
    """`n` values along a vessel, of unit variance, that change over about `scale` mm."""
    waves, phases = random.normal(0, 1 / scale, 8), random.uniform(0, 2 * np.pi, 8)
    return np.cos(np.outer(np.arange(n) * SPACING, waves) + phases).sum(axis=1) / 2


def _meander(line: Array, random: np.random.Generator) -> Array:
    return line + 0.7 * np.stack([_wobble(len(line), 12, random) for _ in range(3)], axis=1)


def fill_tube(line: Array, tube: Tube, random: np.random.Generator) -> tuple[Array, Array]:
    """``(n, 3)`` points that fill a tube around its centre `line`, and their volumes."""
    line = _even(line)
    tangent = np.gradient(line, axis=0)
    step = np.linalg.norm(tangent, axis=1)
    tangent /= step[:, None]
    bend = np.gradient(tangent, axis=0) / step[:, None]
    inward = _SKULL_CENTRE - line if tube.on_skull else np.tile([1.0, 0.3, 0.1], (len(line), 1))
    first = inward - tangent * (inward * tangent).sum(axis=1, keepdims=True)
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    second = np.cross(tangent, first)
    radius = np.linspace(*tube.diameters, len(line)) / 2
    radius *= np.exp(0.07 * _wobble(len(line), 10, random))

    # A sunflower's seeds cover a disc evenly, and each slice is turned to fill the last one's gaps.
    count = max(int(np.pi * (radius.max() / SPACING) ** 2), 40)
    angle = np.arange(count) * np.pi * (3 - 5**0.5) + np.arange(len(line))[:, None] * 1.8
    outline = 1 + 0.2 * tube.triangular * np.cos(3 * angle)
    outline /= np.sqrt(np.mean(outline**2, axis=1, keepdims=True))
    reach = radius[:, None] * np.sqrt((np.arange(count) + 0.5) / count) * outline
    squash = tube.flattening**0.5
    u, v = reach * np.cos(angle) / squash, reach * np.sin(angle) * squash
    offsets = u[..., None] * first[:, None] + v[..., None] * second[:, None]
    stretch = np.maximum(1 - np.einsum("nmi,ni->nm", offsets, bend), 0)  # the outside of a bend
    volumes = (np.pi * radius**2 * step)[:, None] * outline**2 / count * stretch
    return (line[:, None] + offsets).reshape(-1, 3), volumes.ravel()
