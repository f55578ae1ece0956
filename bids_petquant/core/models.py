"""The table of models. The command line, the graph, sidecars and reports all read it."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Literal, NamedTuple

UNITS = {
    "BPND": "unitless",
    "DVR": "unitless",
    "R1": "unitless",
    "k2": "1/min",
    "k2prime": "1/min",
    "VT": "mL/cm^3",
    "Ki": "mL/cm^3/min",
    "K1": "mL/cm^3/min",
    "k3": "1/min",
    "k4": "1/min",
    "vB": "unitless",
    "CMRglc": "umol/100g/min",
    "SUVR": "unitless",
    "SUV": "g/mL",
}


class Model(NamedTuple):
    """One model, called as ``function(frames, curves, input, **options)``."""

    label: str
    title: str
    function: str
    """Its name in Python, and that of its module in ``kinetics.models``."""
    input: Literal["reference", "plasma", "vessels", "dose"]
    maps: tuple[str, ...]
    """The parameters that are mapped, the outcome first."""
    options: tuple[str, ...]
    """The settings that the function takes as keywords."""
    citation: str
    weights: str = "counts"
    frames: Literal["all", "late", "late-unless-one-tissue", "window"] = "all"
    """What is fitted: all frames, those past t*, or (needing no early frame) a time window."""
    voxels: bool = True
    units: tuple[tuple[str, str], ...] = ()
    """Units that differ from `UNITS`."""

    @property
    def module(self) -> str:
        return f"kinetics.models.{self.function}"

    @property
    def outcome(self) -> str:
        return self.maps[0]

    def unit(self, parameter: str) -> str:
        return (UNITS | dict(self.units)).get(parameter, "unitless")

    def load(self) -> Callable[..., Any]:
        return getattr(import_module(f"bids_petquant.{self.module}"), self.function)


_ICHISE = "Ichise et al., J Cereb Blood Flow Metab 23:1096 (2003)"
_INNIS = "Innis et al., J Cereb Blood Flow Metab 27:1533 (2007)"
_PATLAK = "Patlak and Blasberg, J Cereb Blood Flow Metab 5:584 (1985)"

# fmt: off
MODELS = {model.label: model for model in (
    Model("LSCLogan", "Reference Logan plot with least-squares cubic regression", "lsc_logan",
          "reference", ("BPND",), ("k2prime", "t_star"),
          "Shigwedha et al., BMC Med Imaging (2020), doi:10.1186/s12880-020-0421-6",
          frames="late"),
    Model("LoganRef", "Reference Logan plot with ordinary least squares", "logan_ref",
          "reference", ("BPND",), ("k2prime", "t_star", "weights"),
          "Logan et al., J Cereb Blood Flow Metab 16:834 (1996)",
          weights="uniform", frames="late"),
    Model("MRTM1", "Multilinear reference tissue model", "mrtm1",
          "reference", ("BPND", "R1"), ("t_star", "weights"), _ICHISE,
          frames="late-unless-one-tissue"),
    Model("MRTM2", "Multilinear reference tissue model with fixed k2'", "mrtm2",
          "reference", ("BPND", "R1"), ("k2prime", "t_star", "weights"), _ICHISE,
          frames="late-unless-one-tissue"),
    Model("SRTM", "Simplified reference tissue model", "srtm",
          "reference", ("BPND", "R1"), ("weights",),
          "Lammertsma and Hume, NeuroImage 4:153 (1996)"),
    Model("SRTM2", "Simplified reference tissue model with fixed k2'", "srtm2",
          "reference", ("BPND", "R1"), ("k2prime", "weights"),
          "Wu and Carson, J Cereb Blood Flow Metab 22:1440 (2002)"),
    Model("PatlakRef", "Reference Patlak plot", "patlak_ref",
          "reference", ("Ki",), ("t_star", "weights"), _PATLAK,
          weights="uniform", frames="late", units=(("Ki", "1/min"),)),
    Model("SUVR", "Standardised uptake value ratio", "suvr",
          "reference", ("SUVR",), ("window",), _INNIS, frames="window"),
    Model("SUV", "Standardised uptake value", "suv",
          "dose", ("SUV",), ("window",), "Zasadny and Wahl, Radiology 189:847 (1993)",
          frames="window"),
    Model("STARE", "Source-to-target automatic rotating estimation", "stare",
          "vessels", ("Ki",), ("vb",), "Bartlett et al., NeuroImage 249:118901 (2022)"),
    Model("Logan", "Logan plot with plasma input", "logan",
          "plasma", ("VT",), ("t_star", "weights", "vb", "regression"),
          "Logan et al., J Cereb Blood Flow Metab 10:740 (1990)",
          weights="uniform", frames="late"),
    Model("MA1", "Multilinear analysis 1", "ma1",
          "plasma", ("VT",), ("t_star", "weights", "vb"),
          "Ichise et al., J Cereb Blood Flow Metab 22:1271 (2002)", frames="late"),
    Model("Patlak", "Patlak plot with plasma input", "patlak",
          "plasma", ("Ki",), ("t_star", "weights", "vb"), _PATLAK,
          weights="uniform", frames="late"),
    Model("1TCM", "One-tissue compartment model", "one_tcm",
          "plasma", ("VT", "K1"), ("weights", "vb"), _INNIS),
    Model("2TCM", "Two-tissue compartment model", "two_tcm",
          "plasma", ("VT",), ("weights", "vb"), _INNIS, voxels=False),
    Model("2TCM3k", "Irreversible two-tissue compartment model", "two_tcm3k",
          "plasma", ("Ki", "K1"), ("weights", "vb"), "Sokoloff et al., J Neurochem 28:897 (1977)"),
)}
# fmt: on
