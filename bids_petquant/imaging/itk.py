"""ITK's transform files, as PETPrep and ANTs write them, read into a chain."""

from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant.core.errors import DataError, MissingInputError
from bids_petquant.imaging.resample import Chain, Volume

_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""ITK's world is ours with x and y reversed; the matrix is its own inverse."""


def load_itk_transform(path: Path) -> Chain:
    """The chain that carries an image from A to B, from a ``from-A_to-B_mode-image_xfm`` file.

    The file (``.txt``, ``.mat`` or ``.h5``) holds one linear transform, one displacement field, or
    a composite of these.
    """
    import SimpleITK as sitk

    if not path.exists():
        raise MissingInputError("the transform is missing; fetch it or make it again", path)
    try:
        transform = sitk.ReadTransform(str(path))
    except RuntimeError as error:
        raise DataError("not a readable ITK transform; fetch it or make it again", path) from error
    return _steps(transform.Downcast(), path)


def _steps(transform: Any, path: Path) -> Chain:
    import SimpleITK as sitk

    if transform.GetDimension() == 3 and transform.IsLinear():
        origin, *axes = (transform.TransformPoint(p) for p in np.eye(4, 3, -1).tolist())
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([*np.subtract(axes, origin), origin])
        return (_LPS @ matrix @ _LPS,)
    if isinstance(transform, sitk.CompositeTransform):
        # ITK applies the last part first.
        order = reversed(range(transform.GetNumberOfTransforms()))
        return tuple(s for i in order for s in _steps(transform.GetNthTransform(i), path))
    if transform.GetDimension() == 3 and isinstance(transform, sitk.DisplacementFieldTransform):
        field = transform.GetDisplacementField()
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(field.GetDirection(), (3, 3)) * field.GetSpacing()
        affine[:3, 3] = field.GetOrigin()
        vectors = sitk.GetArrayViewFromImage(field).transpose(2, 1, 0, 3)
        vectors = vectors.astype(np.float32, order="C")
        vectors[..., :2] *= -1
        return (Volume(vectors, _LPS @ affine),)
    raise DataError(
        f"holds a {transform.GetName()}, not a 3-D linear transform or displacement field",
        path,
    )
