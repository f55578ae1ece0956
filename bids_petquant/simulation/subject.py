"""One person made from an anatomy: shape, atrophy, lesions, position, movement and T1w."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from scipy import linalg, ndimage

from bids_petquant.kinetics.fit import Array
from bids_petquant.simulation.anatomy import AXES, CSF, ORIGIN, SHAPE, Anatomy
from bids_petquant.simulation.design import Design

HEAD_CENTRE = np.array([0.0, -18.0, 8.0])

LESIONS = {9001: ("Hot-Spot", 2.0), 9002: ("Cold-Spot", 0.3)}
"""Label, name, and k3 relative to the cortex around."""
LESION_RADIUS = 5.0

_T1W_CSF = 55
_T1W_NOISE = 5.0  # about 3% of grey matter
_NECK_PIVOT = np.array([0.0, -35.0, -45.0])


class SmoothField:
    """A Gaussian random field of unit variance on the anatomy's grid, of smoothness `scale` mm."""

    def __init__(self, scale: float, random: np.random.Generator) -> None:
        self._scale = scale
        self._knots = [np.arange(axis[0] - scale, axis[-1] + 2 * scale, scale) for axis in AXES]
        self._weights = random.standard_normal([len(k) for k in self._knots], np.float32)

    def _basis(self, axis: int, at: Array) -> Array:
        basis = np.exp(-0.5 * ((at[:, None] - self._knots[axis]) / (0.8 * self._scale)) ** 2)
        basis[basis < 1e-6] = 0  # subnormal numbers would slow the products
        norm = np.linalg.norm(basis, axis=1, keepdims=True)
        return (basis / np.maximum(norm, 1e-6)).astype(np.float32)

    def on_grid(self) -> Array:
        field = self._weights
        for axis, at in enumerate(AXES):
            field = np.tensordot(field, self._basis(axis, at), (0, 1))
        return field

    def at(self, points: Array) -> Array:
        """The field at ``(n, 3)`` points."""
        x, y, z = (self._basis(axis, points[:, axis]) for axis in range(3))
        return np.einsum("njk,nj,nk->n", np.tensordot(x, self._weights, 1), y, z)


class Warp:
    """The smooth map between a subject's head and the anatomy that it is made from."""

    def __init__(self, design: Design) -> None:
        random = design.random("warp")
        self._size, self._amplitude = design.head_size, design.warp / 3**0.5
        self._fields = [SmoothField(22, random) for _ in range(3)]

    def to_subject(self, points: Array) -> Array:
        """Where ``(n, 3)`` points of the anatomy lie in the subject."""
        moved = points
        for _ in range(8):
            shift = self._amplitude * np.stack([field.at(moved) for field in self._fields], 1)
            moved = (points - shift - HEAD_CENTRE) * self._size + HEAD_CENTRE
        return moved

    def apply(self, anatomy: Anatomy) -> Anatomy:
        if self._amplitude == 0 and self._size == 1:
            return anatomy
        source = np.zeros(SHAPE, np.int32)
        for axis, (field, at) in enumerate(zip(self._fields, np.ix_(*AXES), strict=True)):
            index = field.on_grid()
            index *= self._amplitude
            start = (at - HEAD_CENTRE[axis]) / self._size + HEAD_CENTRE[axis] - ORIGIN[axis]
            index += (start + 0.5).astype(np.float32)
            source *= SHAPE[axis]
            source += np.clip(index, 0, SHAPE[axis] - 1, out=index).astype(np.int32)
        return Anatomy(anatomy.codes.ravel()[source], anatomy.t1w.ravel()[source], anatomy.names)


def atrophied(head: Anatomy, amount: float) -> Anatomy:
    """Widen sulci and ventricles, by about 1.5 mm on each side at an `amount` of one."""
    if amount == 0:
        return head
    brain = head.is_brain[head.codes]
    lost = brain & (ndimage.uniform_filter(brain * np.uint8(255), 5) < 255 * (0.5 + 0.4 * amount))
    codes, t1w = head.codes.copy(), head.t1w.copy()
    codes[lost], t1w[lost] = CSF, _T1W_CSF
    return Anatomy(codes, t1w, head.names)


def with_lesions(head: Anatomy, random: np.random.Generator) -> tuple[Anatomy, list[int]]:
    """Put a sphere in thick association cortex on each side; also return their hosts' codes."""
    reach = int(LESION_RADIUS)
    ball = np.argwhere(np.ones((2 * reach + 1,) * 3)) - reach
    ball = ball[np.linalg.norm(ball, axis=1) <= LESION_RADIUS]
    cortex = np.isin(head.groups, ("frontal", "parietal", "temporal", "cingulate"))
    codes, hosts = head.codes.copy(), []
    for number, side in enumerate((1, -1)):
        centres = random.integers((15, -60, -10), (55, 45, 50), (300, 3)) * (side, 1, 1) - ORIGIN
        covered = head.codes[tuple((centres[:, None] + ball).T)]
        best = cortex[covered].sum(axis=0).argmax()
        hosts.append(int(np.bincount(covered[:, best], cortex[covered[:, best]]).argmax()))
        codes[tuple((centres[best] + ball).T)] = len(cortex) + number
    names = {**head.names, **{index: name for index, (name, _) in LESIONS.items()}}
    return Anatomy(codes, head.t1w, names), hosts


def _rigid(shift: Array, turn: Array, pivot: Array) -> Array:
    """A turn about `pivot`, given as a rotation vector in degrees, and then a shift."""
    rotation = linalg.expm(np.cross(np.eye(3), np.radians(turn)))
    return from_matvec(rotation, pivot - rotation @ pivot + shift)


def _random_rigid(size: tuple[float, float], random: np.random.Generator) -> Array:
    shift, turn = (v / np.linalg.norm(v) for v in random.normal(size=(2, 3)))
    return _rigid(shift * size[0], turn * size[1], np.zeros(3))


def head_pose(design: Design) -> Array:
    """``(4, 4)`` from the subject's coordinates to the scanner's, in the first frame."""
    centred = from_matvec(np.eye(3), -np.array(design.centre))
    return _random_rigid(design.pose, design.random("pose")) @ centred


def head_motion(design: Design) -> Array:
    """``(n_frames, 4, 4)`` from where a point is in the first frame to where it is in each.

    The head drifts, fidgets, and jumps one to three times; it turns about the top of the neck.
    """
    random, time = design.random("motion"), design.frames.mid
    elapsed = (time - time[0]) / max(time[-1] - time[0], 1e-9)
    path = elapsed[:, None] * random.normal(size=6)
    steps = np.sqrt(np.diff(elapsed, prepend=0))[:, None] * random.normal(0, 0.5, (len(time), 6))
    path += np.cumsum(steps, axis=0)
    for moment in random.uniform(0.03, 0.9, random.integers(1, 4)):
        path += (elapsed > moment)[:, None] * random.normal(size=6)
    shifts, turns = (
        part * size / max(np.linalg.norm(part, axis=1).max(), 1e-9)
        for part, size in zip((path[:, :3], path[:, 3:]), design.motion, strict=True)
    )
    pivot = (head_pose(design) @ np.append(_NECK_PIVOT, 1))[:3]
    return np.array([_rigid(shift, turn, pivot) for shift, turn in zip(shifts, turns, strict=True)])


@dataclass(frozen=True, eq=False)
class T1w:
    """A structural image and its true labels."""

    image: Array
    affine: Array
    labels: Array
    to_pet: Array
    """``(4, 4)`` from this image's world coordinates to the PET's, in the first frame."""


def structural_image(design: Design, head: Anatomy) -> T1w:
    """The subject's T1w, with a bias field, Rician noise and perhaps no face."""
    random, step = design.random("t1w"), design.t1w_voxel_size
    offset = _random_rigid(design.t1w_offset, random)
    keep = (slice(None, None, step),) * 3
    image = ndimage.gaussian_filter(head.t1w, 0.5 * step, output=np.float32, truncate=2.5)[keep]
    image = image * np.exp(design.t1w_bias / 2 * SmoothField(70, random).on_grid()[keep])
    real, imaginary = _T1W_NOISE * random.standard_normal((2, *image.shape), np.float32)
    image = np.sqrt((image + real) ** 2 + imaginary**2)
    if design.defaced:
        _, y, z = np.ix_(*(axis[::step] for axis in AXES))
        face = (y > 10) & (z < -55 + 0.75 * (y - 30))
        image[face & ~head.is_brain[head.codes[keep]]] = 0
    affine = offset @ head_pose(design) @ from_matvec(np.eye(3) * step, ORIGIN)
    return T1w(image, affine, head.indices[head.codes[keep]], np.linalg.inv(offset))
