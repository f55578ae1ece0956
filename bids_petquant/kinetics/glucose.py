"""The cerebral metabolic rate of glucose, from FDG's net influx rate."""

from dataclasses import replace

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.fit import Fit

LUMPED_CONSTANT = 0.89
LUMPED_CONSTANT_SOURCE = "Graham et al., J Nucl Med (2002), PubMed 12215553"

_GLUCOSE_RANGE = (1.0, 35.0)
"""mmol/L. A living person's lies within it, and a value in mg/dL almost never does."""


def with_cmrglc(fit: Fit, glucose: float, lumped_constant: float = LUMPED_CONSTANT) -> Fit:
    """Add ``CMRglc = Ki * glucose / lumped_constant`` in µmol/100 g/min, taking 1 cm³ as 1 g.

    `glucose` is that of plasma, in mmol/L (Sokoloff et al., J Neurochem 28:897, 1977).
    """
    if not _GLUCOSE_RANGE[0] <= glucose <= _GLUCOSE_RANGE[1]:
        raise DataError(f"plasma glucose of {glucose:g} mmol/L cannot be right; check its Units")
    if not 0 < lumped_constant <= 3:
        raise UsageError(f"a lumped constant is a number near 1, not {lumped_constant}")
    factor = 100 * float(glucose) / float(lumped_constant)
    info = {"PlasmaGlucose": float(glucose), "LumpedConstant": float(lumped_constant)}
    source = LUMPED_CONSTANT_SOURCE if lumped_constant == LUMPED_CONSTANT else "given"
    return replace(
        fit,
        parameters=fit.parameters | {"CMRglc": factor * fit["Ki"]},
        se=fit.se | ({"CMRglc": factor * fit.se["Ki"]} if "Ki" in fit.se else {}),
        info=fit.info | info | {"PlasmaGlucoseUnits": "mmol/L", "LumpedConstantSource": source},
    )
