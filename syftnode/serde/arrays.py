"""numpy arrays and scalars, as a dtype string, a shape and raw bytes."""

import re
import sys
from typing import Any

import numpy as np

from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ProtocolError, SerializationError
from syftnode.serde import fields
from syftnode.serde.registry import Reader, Tree, Writer, register

# Numbers, fixed-width text and times. Object arrays hold addresses, and long doubles differ between machines.
_DTYPE = re.compile(
    r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,8}|[mM]8(\[([1-9]\d{0,8})?[a-zA-Z]{1,2}\])?)", re.ASCII
)
_SCALARS = set(np.sctypeDict.values()) - {np.object_, np.void, np.longdouble, np.clongdouble}


def _simplify_array(writer: Writer, array: Any) -> tuple[Tree, ...]:
    if not _DTYPE.fullmatch(array.dtype.str):
        raise SerializationError(f"a numpy array of dtype {array.dtype} cannot be sent; convert it with astype()")
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return array.dtype.str, array.shape, writer.data(raw.data)


def _detail_array(reader: Reader, dtype: Tree, shape: Tree, data: Tree) -> Any:
    if not _DTYPE.fullmatch(dtype):
        raise ProtocolError("this numpy dtype is not supported; see docs/protocol.md")
    array = np.frombuffer(reader.data(data), dtype).reshape(fields.shape(shape))
    # numpy does not check text, and fails internally on whatever then reads it.
    if array.dtype.kind == "U" and array.reshape(-1).view(dtype[0] + "u4").max(initial=0) > sys.maxunicode:
        raise ProtocolError("a numpy array of text holds something that is not a character")
    return array if array.flags.writeable else array.copy()


register(Code.NUMPY_ARRAY, np.ndarray, _simplify_array, _detail_array)
register(
    Code.NUMPY_SCALAR,
    _SCALARS,
    lambda writer, scalar: _simplify_array(writer, np.asarray(scalar))[::2],
    lambda reader, dtype, data: _detail_array(reader, dtype, (), data)[()],
)
