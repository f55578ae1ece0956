"""The types of settings, and how a setting appears on the command line."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, ValidationInfo

from bids_petquant.core.models import MODELS

Item = TypeVar("Item")


class Option(NamedTuple):
    """Marks a field as a command-line option. A field without `metavar` is a switch."""

    group: str
    metavar: str | None
    help: str
    many: bool = False
    aliases: tuple[str, ...] = ()


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _model_label(value: str) -> str:
    labels = {label.casefold(): label for label in MODELS}
    if (key := value.casefold().replace("-", "").replace("_", "")) not in labels:
        raise ValueError(f"{value!r} is not a model; choose from {', '.join(MODELS)}")
    return labels[key]


def _absolute(path: Path, info: ValidationInfo) -> Path:
    """Paths in a config file are relative to that file."""
    path = (info.context or {}).get("folder", Path()) / path.expanduser()
    # A link's own name is kept, since the name of what it points to may say nothing.
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def _three(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) not in (1, 3):
        raise ValueError("give one value, or three")
    return values * (3 // len(values))


def _window(values: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= values[0] < values[1]:
        raise ValueError("give a start and a later end, in minutes")
    return values


def _named_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    named = {}
    for item in map(str, _listed(value)):
        name, equals, path = item.partition("=")
        if not equals or "/" in name:
            name, path = Path(item).absolute().name, item
        if name in named or name in ("", "raw"):
            raise ValueError(f"give {path} a name of its own, as NAME=PATH")
        named[name] = path
    return named


def label(entity: str) -> BeforeValidator:
    """Lets ``sub-01`` stand for ``01``."""
    return BeforeValidator(lambda value: str(value).removeprefix(f"{entity}-"))


def within(low: float, high: float) -> Any:
    return Field(ge=low, le=high)


Many = Annotated[tuple[Item, ...], BeforeValidator(_listed)]
Location = Annotated[Path, AfterValidator(_absolute)]
NamedPaths = Annotated[dict[str, Location], BeforeValidator(_named_paths)]
ModelLabel = Annotated[str, AfterValidator(_model_label)]
Label = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9+]+$")]
Fwhm = Annotated[Many[Annotated[float, within(0.5, 20)]], AfterValidator(_three)]
Window = Annotated[tuple[float, float], AfterValidator(_window)]
