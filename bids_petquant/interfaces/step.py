"""The one nipype interface, which runs a function on the results of other nodes."""

import errno
import inspect
import pickle
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nipype.interfaces.base import DynamicTraitedSpec, File, SimpleInterface, TraitedSpec, traits

from bids_petquant.core.errors import OutputError, PetQuantError
from bids_petquant.core.fingerprint import fingerprint
from bids_petquant.interfaces.stage import Naming, Stage

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@dataclass
class Outcome:
    """How a step ended. A failure is a result too, so that other branches of the graph go on."""

    folder: Path
    error: PetQuantError | None = None
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, path: str | Path) -> "Outcome":
        return pickle.loads(Path(path).read_bytes())

    def value(self) -> Any:
        return pickle.loads((self.folder / "value.pickle").read_bytes())


class _Inputs(DynamicTraitedSpec):
    fingerprint = traits.Str(desc="of the function and its constant arguments")


class _Outputs(TraitedSpec):
    outcome = File(exists=True, desc="a pickled Outcome")


class Step(SimpleInterface):
    """Calls `function` with `constants` and with the value of each of the `upstream` steps.

    A function that takes ``out`` is given a `Stage` for its outputs. If it takes ``**outcomes``,
    it is given the upstream `Outcome` objects themselves, failed or not.
    """

    input_spec = _Inputs
    output_spec = _Outputs

    def __init__(
        self,
        function: Callable[..., Any],
        constants: dict[str, Any],
        upstream: list[str],
        naming: Naming | None,
    ) -> None:
        super().__init__()
        self._function, self._constants, self._upstream = function, constants, upstream
        self._parameters = list(inspect.signature(function).parameters)
        self._naming = naming if "out" in self._parameters else None
        self.inputs.fingerprint = fingerprint(function.__qualname__, constants, self._naming)
        for name in upstream:
            self.inputs.add_trait(name, File())

    def _run_interface(self, runtime: Any) -> Any:
        outcome = Outcome(Path(runtime.cwd))
        try:
            value = self._call(outcome)
            with (outcome.folder / "value.pickle").open("wb") as stream:
                pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            outcome.error = explain(error, outcome.folder)
        path = outcome.folder / "outcome.pickle"
        path.write_bytes(pickle.dumps(outcome))
        self._results["outcome"] = str(path)
        return runtime

    def _call(self, outcome: Outcome) -> Any:
        earlier = {name: Outcome.load(getattr(self.inputs, name)) for name in self._upstream}
        if "outcomes" in self._parameters:
            return self._function(**self._constants, **earlier)
        for other in earlier.values():
            if other.error:
                raise other.error
        arguments = self._constants | {name: other.value() for name, other in earlier.items()}
        if self._naming:
            arguments["out"] = Stage(self._naming, outcome.folder, outcome.files, outcome.warnings)
        return self._function(**arguments)


def explain(error: Exception, folder: Path) -> PetQuantError:
    """One line for any failure. If it is this program's fault, the traceback goes to a file."""
    if isinstance(error, PetQuantError):
        return error
    if isinstance(error, MemoryError):
        return PetQuantError("ran out of memory; allow more, or run fewer scans at once (--nprocs)")
    if isinstance(error, PermissionError) or getattr(error, "errno", None) in _FULL:
        return OutputError(
            f"cannot be written ({error}); give a writable folder with space", folder
        )
    trace = folder.parent / f"{folder.name}_crash.txt"
    try:
        trace.write_text("".join(traceback.format_exception(error)))
    except OSError as failure:
        return OutputError(f"cannot be written ({failure.strerror})", folder.parent)
    summary = f"{type(error).__name__}: {error}".splitlines()[0]
    return PetQuantError(f"internal error in {folder.name} ({summary}); please report {trace}")
