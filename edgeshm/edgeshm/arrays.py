"""Array types, and how fitted arrays are kept in JSON."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# JSON has no NaN: pydantic writes null, which numpy reads back as NaN.
StoredFloats = Annotated[
    Floats,
    PlainValidator(lambda given: np.asarray(given, np.float64)),
    PlainSerializer(lambda array: array.tolist()),
]


class Stored(BaseModel):
    """A record in a model folder's manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid")
