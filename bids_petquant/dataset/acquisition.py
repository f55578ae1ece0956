"""The PET sidecar: clocks, units and decay, read and checked in one place."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, FiniteFloat, TypeAdapter, ValidationError

from bids_petquant.core.options import Many
from bids_petquant.core.tracers import HALF_LIVES, find_half_life
from bids_petquant.dataset.limits import MAX_FRAMES
from bids_petquant.dataset.names import Metadata
from bids_petquant.dataset.problems import Problems
from bids_petquant.dataset.text import MISSING
from bids_petquant.dataset.timing import timing_faults
from bids_petquant.dataset.units import unit_factor
from bids_petquant.kinetics.fit import Array

_MOST_HALF_LIVES = 20  # between two times of one scan: nothing would be left to measure

_Single = BeforeValidator(lambda v: v[0] if isinstance(v, list) and len(v) == 1 else v)
NUMBER: TypeAdapter[float] = TypeAdapter(Annotated[FiniteFloat, _Single])
_NUMBERS: TypeAdapter[tuple[float, ...]] = TypeAdapter(Many[FiniteFloat])
BOOLEAN: TypeAdapter[bool] = TypeAdapter(Annotated[bool, _Single])
_TEXT: TypeAdapter[str] = TypeAdapter(Annotated[str, _Single])

_SECONDS = "seconds from TimeZero"
_FIELDS: dict[str, tuple[TypeAdapter[Any], str]] = {
    "FrameTimesStart": (_NUMBERS, f"a list of {_SECONDS}"),
    "FrameDuration": (_NUMBERS, "a list of seconds"),
    "InjectionStart": (NUMBER, f"a number of {_SECONDS}"),
    "TracerName": (_TEXT, "the tracer's name"),
    "TracerRadionuclide": (_TEXT, "a name such as C11 or F18"),
    "ImageDecayCorrected": (BOOLEAN, "true or false"),
    "ImageDecayCorrectionTime": (NUMBER, f"a number of {_SECONDS}"),
}
CORRECTABLE = frozenset(_FIELDS) | {
    "Units",
    "TimeZero",
    "ScanStart",
    "ModeOfAdministration",
    "AttenuationCorrection",
    "RadionuclideHalfLife",
    "InjectedRadioactivity",
    "InjectedRadioactivityUnits",
    "BodyWeight",
    "BodyWeightUnits",
}
"""Every field that is read."""


@dataclass(frozen=True)
class Acquisition:
    """What turns one file's frames into Bq/mL at injection. Times are seconds from TimeZero."""

    start: tuple[float, ...]
    duration: tuple[float, ...]
    injection: float
    half_life: float
    unit: float
    """Bq/mL for each stored unit."""
    corrected_to: float | None
    """The time that the values are decay-corrected to, if they are."""

    @property
    def since_injection(self) -> Array:
        """When each frame starts."""
        return np.array(self.start) - self.injection

    def growth(self, seconds: Array | float) -> Array:
        """What undoes the decay of so many seconds."""
        return np.exp2(np.asarray(seconds) / self.half_life)

    def scale(self) -> Array:
        """For each frame, the factor to Bq/mL decay-corrected to injection."""
        if self.corrected_to is not None:
            factor = self.unit * self.growth(self.corrected_to - self.injection)
            return np.full(len(self.start), factor)
        decays = np.array(self.duration) * math.log(2) / self.half_life
        return self.unit * self.growth(self.since_injection) * decays / -np.expm1(-decays)


def optional(metadata: Metadata, field: str, kind: TypeAdapter[Any] = NUMBER) -> Any:
    """A field's value, or None if it is missing or unreadable."""
    try:
        return kind.validate_python(metadata.fields.get(field))
    except ValidationError:
        return None


def clock_time(metadata: Metadata) -> float | None:
    """TimeZero in seconds since midnight."""
    found = re.fullmatch(r"(\d+):(\d+):(\d+)\S*", str(metadata.fields.get("TimeZero")).strip())
    return float(np.dot([int(part) for part in found.groups()], [3600, 60, 1])) if found else None


def _required(metadata: Metadata, field: str, problems: Problems) -> Any:
    kind, expected = _FIELDS[field]
    given = metadata.fields.get(field)
    if given is None or str(given).strip().casefold() in MISSING or given == []:
        problems.error(f"is missing; add it as {expected}", metadata.origin(field), field)
    elif (value := optional(metadata, field, kind)) is None:
        shown = repr(given) if len(repr(given)) < 40 else repr(given)[:36] + " ..."
        problems.error(f"holds {shown}; it must be {expected}", metadata.origin(field), field)
    else:
        return value
    return None


def read_acquisition(metadata: Metadata, end_times: bool, problems: Problems) -> Acquisition | None:
    """The acquisition, or None with every fault added to `problems`.

    With `end_times`, FrameDuration is read as the time at which each frame ends.
    """
    found = Problems()

    def fault(field: str, message: str) -> None:
        found.error(message, metadata.origin(field), field)

    start, duration, injection, _, nuclide, corrected = (
        _required(metadata, field, found) for field in list(_FIELDS)[:-1]
    )
    corrected_to = _required(metadata, "ImageDecayCorrectionTime", found) if corrected else None
    with found.collect(metadata.origin("Units"), "Units"):
        unit = unit_factor(optional(metadata, "Units", _TEXT), "concentration")
    half_life = nuclide and (find_half_life(nuclide) or optional(metadata, "RadionuclideHalfLife"))
    if nuclide and not (half_life and half_life > 0):
        fault(
            "TracerRadionuclide",
            f"{nuclide!r} is not one of {', '.join(HALF_LIVES)}; correct it, or add "
            "RadionuclideHalfLife in seconds",
        )
    if start and len(start) > MAX_FRAMES:
        fault("FrameTimesStart", f"lists {len(start)} frames, and the limit is {MAX_FRAMES}")
    elif start and duration:
        if not isinstance(metadata.fields["FrameDuration"], list):
            duration *= len(start)
        if end_times and len(start) == len(duration):
            duration = tuple(np.subtract(duration, start).tolist())
        for field, message in timing_faults(np.array(start), np.array(duration), half_life):
            fault(field, message)
    if start and half_life:
        for field, time in {
            "InjectionStart": injection,
            "ImageDecayCorrectionTime": corrected_to,
        }.items():
            if time is not None and abs(min(start) - time) > _MOST_HALF_LIVES * half_life:
                fault(field, f"{time:g} is too far from the scan; it must be {_SECONDS}")
    if not found.errors and start[-1] + duration[-1] <= injection:
        fault("InjectionStart", f"{injection:g} is after the last frame; it must be {_SECONDS}")
    problems.extend(found)
    if found.errors:
        return None
    return Acquisition(start, duration, injection, half_life, unit, corrected_to)
