"""numpy arrays and scalars, as a dtype string, a shape and raw bytes."""

import re
from typing import Any

import numpy as np

from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ProtocolError, SerializationError
from syftnode.serde import fields
from syftnode.serde.registry import Reader, Tree, Writer, register

# Numbers, fixed-width text and times. Object arrays hold addresses, and long doubles differ between machines.
_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,8}|[mM]8(\[\w{1,12}\])?)")
_SCALARS = {kind for kind in np.sctypeDict.values() if kind not in (np.object_, np.void)}


def _simplify_array(writer: Writer, array: Any) -> tuple[Tree, ...]:
    if not _DTYPE.fullmatch(array.dtype.str):
        raise SerializationError(f"a numpy array of dtype {array.dtype} cannot be sent; convert it with astype()")
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return array.dtype.str, array.shape, writer.data(raw.data)


def _detail_array(reader: Reader, dtype: Tree, shape: Tree, data: Tree) -> Any:
    if not _DTYPE.fullmatch(dtype):
        raise ProtocolError("this numpy dtype is not supported; see docs/protocol.md")
    array = np.frombuffer(reader.data(data), dtype).reshape(fields.shape(shape))
    return array if array.flags.writeable else array.copy()


register(Code.NUMPY_ARRAY, np.ndarray, _simplify_array, _detail_array)
register(
    Code.NUMPY_SCALAR,
    _SCALARS,
    lambda writer, scalar: _simplify_array(writer, np.asarray(scalar))[::2],
    lambda reader, dtype, data: _detail_array(reader, dtype, (), data)[()],
)
