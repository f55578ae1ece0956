"""PET to T1w, T1w to template, and PET to template: each scored, and refused if it failed."""

from bids_petquant.imaging.registration.pet import (
    register_pet_to_t1w,
    register_pet_to_template,
    registration_image,
)
from bids_petquant.imaging.registration.quality import Registration
from bids_petquant.imaging.registration.t1w import register_t1w_to_template

__all__ = [
    "Registration",
    "register_pet_to_t1w",
    "register_pet_to_template",
    "register_t1w_to_template",
    "registration_image",
]
