"""The kinds of label, by the names that users give them."""

import json
import math
from dataclasses import asdict
from numbers import Real
from typing import Any

from sparseharmonic.likelihoods.base import Likelihood
from sparseharmonic.likelihoods.categorical import Categorical
from sparseharmonic.likelihoods.multilabel import Tags
from sparseharmonic.likelihoods.regression import Numeric

KINDS: dict[str, type[Likelihood]] = {"class": Categorical, "number": Numeric, "tags": Tags}


def check_kind(kind: Any, tolerance: Any = None) -> None:
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"unknown target {kind!r}: give one of {', '.join(KINDS)}")
    if tolerance is None:
        return
    if not KINDS[kind].continuous:
        raise ValueError(f"only numbers have a tolerance, and the target is {kind!r}")
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 < float(tolerance) < math.inf:
        raise ValueError(f"tolerance must be a positive number, in the labels' unit, got {tolerance!r}")


def serialize_likelihood(likelihood: Any) -> str:
    kind = next(name for name, cls in KINDS.items() if type(likelihood) is cls)
    return json.dumps([kind, asdict(likelihood)])


def deserialize_likelihood(text: str) -> Likelihood:
    kind, fields = json.loads(text)
    return KINDS[kind](
        **{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    )
