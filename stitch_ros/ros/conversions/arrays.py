"""Conversion of labelled vectors and matrices to the messages of the `values/*` topics."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from std_msgs.msg import Float64MultiArray, MultiArrayDimension

Z_LABELS = ("x", "y", "1", "cos", "sin")
ACTION_LABELS = ("dx", "dy", "dyaw")


def labelled_array_to_msg(values: ArrayLike, *axis_labels: Sequence[str]) -> Float64MultiArray:
    """Return `values` rounded to six decimals. `axis_labels` has, for each axis, one label per index."""
    values = np.reshape(values, [len(labels) for labels in axis_labels])
    message = Float64MultiArray(data=array("d", values.round(6).ravel() + 0.0))  # The addition turns -0.0 into 0.0.
    message.layout.dim = [
        MultiArrayDimension(label=", ".join(labels), size=len(labels), stride=int(np.prod(values.shape[axis:])))
        for axis, labels in enumerate(axis_labels)
    ]
    return message
