"""A simulated scan, and the truth behind it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bids_petquant.core.errors import UsageError
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.simulation import physiology, subject
from bids_petquant.simulation.anatomy import OUTSIDE, Anatomy, template_anatomy
from bids_petquant.simulation.design import Design
from bids_petquant.simulation.physiology import Blood
from bids_petquant.simulation.scanner import Placed, Scanner
from bids_petquant.simulation.tracers import TRACERS
from bids_petquant.simulation.vessels import ARTERY, draw_vessels

_LEVELS = 16  # steps of uptake within a region, over 2.5 SD on each side
_TEXTURE_SCALE = 10.0  # mm
_BASIS_TOLERANCE = 1e-4  # of each frame's highest activity


@dataclass(frozen=True, eq=False)
class Simulation:
    """Images are on the PET's grid, with the head as in the first frame; activity is Bq/mL."""

    design: Design
    image: Array
    """``(X, Y, Z, n_frames)``, float32, in Fortran order."""
    noise_free: Array | None
    affine: Array
    frames: Frames
    labels: Array
    """The commonest region in each voxel; 0 outside the brain, and where vessel is most of it."""
    names: Mapping[int, str]
    parameters: Mapping[str, Array]
    """Each is ``(n_regions,)``, in the order of `names`."""
    curves: Array
    """``(n_regions, n_frames)``: each region's mean, with its blood and without blur."""
    grey: Array
    brain: Array
    reference: Array
    k2prime: float | None
    blood: Blood
    vessel_fraction: Array
    artery_fraction: Array
    motion: Array
    """``(n_frames, 4, 4)``: from a point's world position in the first frame to that in each."""
    t1w: subject.T1w | None

    def true_map(self, parameter: str) -> Array:
        """A regional parameter painted on the labels; NaN where there is none."""
        table = np.full(max(self.names) + 1, np.nan, np.float32)
        table[list(self.names)] = self.parameters[parameter]
        return table[self.labels]


def simulate(design: Design, *, noise_free: bool = False) -> Simulation:
    """Scan a simulated head; with `noise_free`, also keep the image from before the noise.

    Examples
    --------
    >>> from bids_petquant.simulation import small_design
    >>> scan = simulate(small_design("fdg"))
    >>> scan.image.shape, scan.names[8]
    ((48, 56, 42, 26), 'Left-Cerebellum-Cortex')
    """
    anatomy, warp = design.anatomy or template_anatomy(), subject.Warp(design)
    vessels = draw_vessels(design, anatomy, warp)
    head, rates = _with_rates(design, subject.atrophied(warp.apply(anatomy), design.atrophy))
    blood = physiology.arterial_blood(design)
    curves, vessel_curves = _curves(design, head, rates, blood)
    codes, regions, gains = _textured(design, head)
    activity = np.vstack([vessel_curves, curves[regions] * gains[:, None]])

    pose, motion = subject.head_pose(design), subject.head_motion(design)
    scanner = Scanner(design, pose)
    placed = scanner.place(codes, vessels, pose)
    vessel_fraction = scanner.vessel_fraction(placed, placed.kinds >= ARTERY)
    voxel_codes = scanner.commonest(placed, regions) * (vessel_fraction <= 0.5)
    grey = head.is_grey[voxel_codes]
    if not grey.any():
        raise UsageError("no grey matter lies in the field of view; check shape and centre")

    n_kinds = len(vessel_curves)
    image = np.empty((*design.shape, activity.shape[1]), np.float32, order="F")
    if any(design.motion):
        for index, (frame, moved) in enumerate(zip(activity.T, motion @ pose, strict=True)):
            here = scanner.place(codes, vessels, moved)
            image[..., index] = scanner.image(here, frame[n_kinds:], frame[:n_kinds])
    else:
        _scan_still(scanner, placed, activity, n_kinds, image)
    image[scanner.outside_bore] = 0
    clean = image.copy(order="F") if noise_free else None
    if design.noise:
        scanner.add_noise(image, grey)
        image[scanner.outside_bore] = 0

    is_reference = head.groups == TRACERS[design.tracer].reference
    k1, k2 = rates[is_reference][0, :2].tolist() if is_reference.any() else (None, None)
    return Simulation(
        design=design,
        image=image,
        noise_free=clean,
        affine=scanner.affine,
        frames=design.frames,
        labels=head.indices[voxel_codes],
        names=head.names,
        parameters=physiology.macroparameters(rates[len(OUTSIDE) :], k1),
        curves=curves[len(OUTSIDE) :],
        grey=grey,
        brain=head.is_brain[voxel_codes],
        reference=is_reference[voxel_codes],
        k2prime=k2,
        blood=blood,
        vessel_fraction=vessel_fraction,
        artery_fraction=scanner.vessel_fraction(placed, placed.kinds == ARTERY),
        motion=motion,
        t1w=subject.structural_image(design, head) if design.t1w else None,
    )


def _with_rates(design: Design, head: Anatomy) -> tuple[Anatomy, Array]:
    """The head with any lesions, and the ``(n_codes, 5)`` rates of its tissues."""
    reference = TRACERS[design.tracer].reference
    if reference and reference not in head.groups:
        raise UsageError(f"{design.tracer} needs an anatomy with a label named for {reference}")
    outside = [physiology.outside_rates(design, tissue) for tissue in OUTSIDE]
    rates = np.vstack([outside, physiology.regional_rates(design, list(head.names.values()))])
    if design.lesions:
        head, hosts = subject.with_lesions(head, design.random("lesions"))
        spots = rates[hosts]
        spots[:, 2] *= [factor for _, factor in subject.LESIONS.values()]
        rates = np.vstack([rates, spots])
    return head, rates


def _curves(design: Design, head: Anatomy, rates: Array, blood: Blood) -> tuple[Array, Array]:
    """Frame means for each code, and for each kind of vessel."""
    n_outside = len(OUTSIDE)
    brain = physiology.two_tissue(rates[n_outside:], blood.parent)
    # Outside the blood-brain barrier, metabolites enter tissue too.
    tissue = np.vstack([physiology.two_tissue(rates[:n_outside], blood.plasma), brain])
    volumes = np.bincount(head.codes[::3, ::3, ::3].ravel(), minlength=len(rates)) * head.is_brain
    veins = physiology.venous_blood(design, blood, volumes @ tissue / volumes.sum())
    measured = (1 - rates[:, 4:]) * tissue + rates[:, 4:] * blood.whole_blood
    vessels = np.vstack([blood.whole_blood, veins])
    frames = design.frames
    return physiology.frame_means(measured, frames), physiology.frame_means(vessels, frames)


def _textured(design: Design, head: Anatomy) -> tuple[Array, Array, Array]:
    """Split each tissue by a smooth field.

    Returns the volume of finer codes, and for each of them its tissue's code and its relative
    uptake, which averages one over the tissue.
    """
    n = len(head.indices)
    if not design.heterogeneity:
        return head.codes, np.arange(n), np.ones(n)
    field = subject.SmoothField(_TEXTURE_SCALE, design.random("texture")).on_grid()
    field *= _LEVELS / 5
    field += _LEVELS / 2
    codes = head.codes * np.uint16(_LEVELS) + field.clip(0, _LEVELS - 1).astype(np.uint16)
    sizes = np.bincount(codes.ravel(), minlength=n * _LEVELS).reshape(n, _LEVELS) + 1e-9
    gains = np.exp(design.heterogeneity * np.arange(_LEVELS) * 5 / _LEVELS)
    gains = gains / (sizes @ gains / sizes.sum(axis=1))[:, None]
    return codes, np.repeat(np.arange(n), _LEVELS), gains.ravel()


def _scan_still(scanner: Scanner, head: Placed, activity: Array, n_kinds: int, out: Array) -> None:
    """Blur only the few images of which every frame is a mixture, and mix them into `out`."""
    scale = np.abs(activity).max(axis=0)
    scale[scale < 1e-9 * scale.max()] = 0  # before the tracer arrives there is only rounding
    scaled = np.divide(activity, scale, out=np.zeros_like(activity), where=scale > 0)
    mixtures = np.linalg.svd(scaled, full_matrices=False)[2]
    weights = scaled @ mixtures.T
    rank = max(int((np.abs(weights).max(axis=0) > _BASIS_TOLERANCE).sum()), 1)
    basis = np.empty((rank, *out.shape[2::-1]), np.float32)
    for image, values in zip(basis, weights.T, strict=False):
        image[:] = scanner.image(head, values[n_kinds:], values[:n_kinds]).T
    mixing = (mixtures[:rank] * scale).T.astype(np.float32)
    np.matmul(mixing, basis.reshape(rank, -1), out=out.T.reshape(len(mixing), -1))
