"""The image of a blurred, evenly filled tube, and its derivatives.

The outline of a cross-section is ``radius * (z + oval / z + triangle / z**2)`` for z on the unit
circle, which spans circles, ellipses and the rounded triangles of the sinuses. By the divergence
theorem its blurred image is an integral along that outline; the integrand is smooth and periodic,
so a few points give it to high accuracy.
"""

import numpy as np

from bids_petquant.imaging.vessels.segments import HALF_LENGTH, Patch
from bids_petquant.kinetics.fit import Array

# Positions in the vector of parameters. Sizes, blur and concentration are natural logarithms.
FLUX = slice(0, 3)
"""Concentration times radius squared, as Legendre coefficients along the tube."""
COURSE = slice(3, 11)
"""The centre line in mm: four Legendre coefficients, each with two directions."""
OUTLINE = slice(11, 15)
"""Real and imaginary parts of `oval` and `triangle`."""
BACKGROUND, CONCENTRATION, BLUR, HALO = range(15, 19)
N_PARAMETERS = 19

HALO_WIDTH = 2.0
"""The point spread is a Gaussian, plus a share `HALO` of one this many times wider.

A positive share stands for long tails, and a negative one for the ringing of resolution modelling.
"""
_DERIVATIVE = np.polynomial.legendre.legder(np.eye(4))


def along(patch: Patch) -> Array:
    """``(n, 4)``: Legendre polynomials of each voxel's position along the tube."""
    return np.polynomial.legendre.legvander(patch.position[:, 2] / HALF_LENGTH, 3)


def radius(parameters: Array) -> float:
    """In mm, at the middle of the tube."""
    return float(np.exp((parameters[FLUX][0] - parameters[CONCENTRATION]) / 2))


def outline(parameters: Array, count: int) -> tuple[Array, Array, Array]:
    """Complex points around the outline, their steps, and their slopes in `OUTLINE`."""
    z = np.exp(2j * np.pi * np.arange(count) / count)
    oval, triangle = parameters[OUTLINE].copy().view(complex)
    size = radius(parameters)
    steps = 2j * np.pi / count * (z - oval / z - 2 * triangle / z**2)
    slopes = np.array([1 / z, 1j / z, 1 / z**2, 1j / z**2])
    return size * (z + oval / z + triangle / z**2), size * steps, size * slopes


def straightened(patch: Patch, legendre: Array, parameters: Array) -> tuple[Array, Array]:
    """Each voxel's place ``(n, 2)`` from the centre line, and the tube's relative size there."""
    course = parameters[COURSE].reshape(4, 2)
    place = patch.position[:, :2] - legendre @ course
    # Where the tube slants, the distance across it is less than that within the patch's plane.
    slant = legendre[:, :3] @ (_DERIVATIVE @ course) / HALF_LENGTH
    stretch = np.sqrt(1 + (slant**2).sum(axis=1, keepdims=True))
    place -= slant * (slant * place).sum(axis=1, keepdims=True) / (stretch * (1 + stretch))
    return place, np.exp(legendre[:, 1:3] @ parameters[FLUX][1:] / 2)


def sharpening(patch: Patch, parameters: Array) -> Array:
    """``(2, 2)``: from mm across the tube to coordinates in which the blur has unit width."""
    return patch.unblur * np.exp(-parameters[BLUR])


def tube_image(patch: Patch, legendre: Array, parameters: Array) -> tuple[Array, Array]:
    """The tube's activity in each voxel ``(n,)``, and its Jacobian ``(n, N_PARAMETERS)``."""
    place, swell = straightened(patch, legendre, parameters)
    sharpen = sharpening(patch, parameters)
    core = _blurred(place, swell, parameters, sharpen)
    wide = _blurred(place, swell, parameters, sharpen / HALO_WIDTH)
    concentration = np.exp(parameters[CONCENTRATION])
    mixed = concentration * (core + parameters[HALO] * (wide - core))
    value, by_size, by_shift = mixed[:, 0], mixed[:, 1], mixed[:, 2:4]
    jacobian = np.empty((len(value), N_PARAMETERS), np.float32)
    jacobian[:, FLUX] = by_size[:, None] * legendre[:, :3] / 2
    jacobian[:, COURSE] = (legendre[:, :, None] * by_shift[:, None]).reshape(-1, 8)
    jacobian[:, OUTLINE] = mixed[:, 4:]
    jacobian[:, BACKGROUND] = 1
    jacobian[:, CONCENTRATION] = value - by_size / 2
    # Enlarging the tube, the blur and the distance from the centre together changes nothing.
    jacobian[:, BLUR] = (by_shift * place).sum(axis=1) - by_size
    jacobian[:, HALO] = concentration * (wide[:, 0] - core[:, 0])
    return value + parameters[BACKGROUND], jacobian


def _blurred(place: Array, swell: Array, parameters: Array, sharpen: Array) -> Array:
    """``(n, 8)``: a tube of unit activity, and its slopes in size, position and outline."""
    count = int(np.clip(7 + 5 * radius(parameters) * np.abs(sharpen).max(), 8, 40))
    points, steps, slopes = outline(parameters, count)
    edge, step = (sharpen @ np.array([z.real, z.imag]) for z in (points, steps))
    edge, step, at = (a.astype(np.float32) for a in (edge, step, place @ sharpen.T))
    swell = swell.astype(np.float32)[:, None]
    dx, dy = swell * edge[0] - at[:, :1], swell * edge[1] - at[:, 1:]
    square = dx * dx + dy * dy + np.float32(1e-4)
    gaussian = np.exp(np.maximum(square * np.float32(-0.5), np.float32(-40)))
    enclosed = (1 - gaussian) / square
    value = (enclosed * dx) @ step[1] - (enclosed * dy) @ step[0]
    moves = np.concatenate([[points], np.array([[1], [1j]]) * np.ones(count), slopes])
    swept = (moves.conj() * steps).imag * (sharpen[0, 0] * sharpen[1, 1])
    result = np.column_stack([value, gaussian @ swept.T.astype(np.float32)]) * swell
    result[:, [1, 4, 5, 6, 7]] *= swell
    return result / (2 * np.pi)
