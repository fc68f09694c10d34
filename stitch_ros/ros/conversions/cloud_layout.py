"""Conversions between structured arrays and PointCloud2."""

from array import array
from collections.abc import Sequence

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from stitch_ros.errors import InputError

_DATA_TYPES = {"f4": PointField.FLOAT32, "i4": PointField.INT32, "u1": PointField.UINT8}


class PointCloudLayout:
    """An unorganised cloud with the fields `field_names`, which are float32 unless `formats` has their NumPy format."""

    def __init__(self, *field_names: str, **formats: str) -> None:
        self.dtype = np.dtype([(name, formats.get(name, "<f4")) for name in field_names])
        self._fields = [
            PointField(
                name=name,
                offset=offset,
                datatype=_DATA_TYPES[dtype.base.str[1:]],
                count=dtype.itemsize // dtype.base.itemsize,
            )
            for name, (dtype, offset, *_) in (self.dtype.fields or {}).items()
        ]

    def to_msg(self, header: Header, rows: Sequence[tuple[float, ...]] | np.ndarray) -> PointCloud2:
        """Return a cloud with `header` and one point for each of `rows`, which are tuples or an array of `dtype`."""
        data = np.asarray(rows, self.dtype).tobytes()
        size = {"height": 1, "width": len(rows), "point_step": self.dtype.itemsize, "row_step": len(data)}
        return PointCloud2(header=header, fields=self._fields, data=array("B", data), is_dense=True, **size)

    def from_msg(self, message: PointCloud2) -> np.ndarray:
        """Return the points of `message` as a structured array (N,). Raise InputError if its layout differs."""
        if message.fields != self._fields:
            raise InputError(f"the cloud must have the fields {' '.join(self.dtype.names or ())}")
        if not message.width * self.dtype.itemsize <= len(message.data) == message.row_step:
            raise InputError(
                f"the cloud has {len(message.data)} bytes for width {message.width} and row_step {message.row_step}"
            )
        return np.frombuffer(message.data, self.dtype, message.width)
