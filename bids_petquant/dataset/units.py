"""Units as PET sidecars spell them. Letter case is unreliable there (``Mbq``, ``BQML``)."""

import re
from typing import Literal

from bids_petquant.core.errors import DataError

Kind = Literal["concentration", "activity", "time", "mass", "glucose"]

_ACTIVITY = {"bq": 1.0, "kbq": 1e3, "mbq": 1e6, "gbq": 1e9}
_ACTIVITY |= {"nci": 37.0, "uci": 37e3, "mci": 37e6, "ci": 37e9}
_VOLUME = {"ml": 1.0, "cc": 1.0, "ccm": 1.0, "cm3": 1.0, "l": 1e3, "ul": 1e-3, "mm3": 1e-3}
_GLUCOSE_MG_PER_MMOL = 180.156

# The first of each kind is the unit that is used inside.
_FACTORS: dict[Kind, dict[str, float]] = {
    "concentration": {
        f"{activity}/{volume}": _ACTIVITY[activity] / _VOLUME[volume]
        for activity in _ACTIVITY
        for volume in _VOLUME
    }
    | {"bqml": 1.0},
    "activity": _ACTIVITY,
    "time": {"s": 1.0, "sec": 1.0, "ms": 1e-3, "min": 60.0, "h": 3600.0},
    "mass": {"kg": 1.0, "g": 1e-3, "lb": 0.45359237, "lbs": 0.45359237},
    "glucose": {
        "mmol/l": 1.0,
        "mm": 1.0,
        "umol/ml": 1.0,
        "mg/dl": 10 / _GLUCOSE_MG_PER_MMOL,
        "mg/100ml": 10 / _GLUCOSE_MG_PER_MMOL,
        "g/l": 1000 / _GLUCOSE_MG_PER_MMOL,
    },
}
_EXAMPLES = {
    "concentration": "Bq/mL or kBq/mL",
    "activity": "MBq or mCi",
    "time": "s or min",
    "mass": "kg",
    "glucose": "mmol/L or mg/dL",
}
_WORDS = {
    r"\bper\b": "/",
    r"becquerels?": "bq",
    r"curies?": "ci",
    r"lit(re|er)s?": "l",
    r"moles?": "mol",
    r"grams?": "g",
    r"seconds?|secs": "s",
    r"minutes?|mins": "min",
    r"hours?": "h",
    r"pounds?": "lb",
    r"milli|mega": "m",
    r"kilo": "k",
    r"deci": "d",
    r"nano": "n",
    r"micro|μ": "u",
    r"³": "3",
    r"[\s^]": "",
}


def unit_factor(unit: object, kind: Kind) -> float:
    """What to multiply by to reach Bq/mL, Bq, s, kg or mmol/L.

    >>> unit_factor("kBq/cc", "concentration"), unit_factor("millimoles per litre", "glucose")
    (1000.0, 1.0)
    """
    if re.match(r"\s*(mBq|millibec)", str(unit)):
        raise DataError(f"{unit!r} means millibecquerels; if megabecquerels are meant, write MBq")
    key = str(unit).casefold()
    for word, symbol in _WORDS.items():
        key = re.sub(word, symbol, key)
    if key not in _FACTORS[kind]:
        problem = "no unit is stated" if unit is None else f"{unit!r} is not a unit of {kind}"
        raise DataError(f"{problem}; state the one that the values have, such as {_EXAMPLES[kind]}")
    return _FACTORS[kind][key]
