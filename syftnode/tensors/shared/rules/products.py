"""Products of matrices, and convolutions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from syftnode.protocol.errors import OperationError
from syftnode.tensors.shared import windows
from syftnode.tensors.shared.arithmetic import add, combine, matmul, multiply, total
from syftnode.tensors.shared.rules.common import aten, numbers_only, rule, shaped_like
from syftnode.tensors.shared.secret import Secret
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.tensor import value
from syftnode.tensors.shared.values import Value, broadcast, group_of, lift, public
from syftnode.tensors.shared.windows import Geometry

Product = Callable[..., Secret]


def _matrices(rank: int, x: torch.Tensor, y: torch.Tensor, proven: int | None = None) -> Secret:
    numbers_only("a product of matrices", x, y)
    if (x.dim(), y.dim()) != (rank, rank):
        raise OperationError(f"tensors of shapes {tuple(x.shape)} and {tuple(y.shape)} do not fit this product")
    left, right = (value(each).reshape((1, *each.shape)[-3:]) for each in (x, y))
    return matmul(left, right, proven).reshape((*x.shape[:-1], y.shape[-1]))


def _one_shared(left: Any, right: Any, other: Any) -> Any:
    """`left`, made shared if only `other` is."""
    if isinstance(left, Shared) or isinstance(right, Shared):
        return left
    return Shared.of(lift(value(left), other.group))


def _accumulating(product: Callable[..., Value]) -> Callable[..., Shared]:
    def run(start: torch.Tensor, x: torch.Tensor, y: torch.Tensor, *, beta: Any = 1, alpha: Any = 1) -> Shared:
        result = product(_one_shared(x, y, start), y)
        if broadcast(value(start), result) != result.shape:
            raise OperationError(
                f"a tensor of shape {tuple(start.shape)} cannot be added to a product of {result.shape}"
            )
        return Shared.of(combine((int(public(beta)), value(start)), (int(public(alpha)), result)))

    return run


def _convolution(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *settings: Any, proven: int | None = None
) -> Secret:
    stride, padding, dilation, transposed, _, groups = settings
    shape = tuple(aten.convolution(*map(shaped_like, (x, weight, bias)), *settings).shape)
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    if x.shape[1] != channels or weight.shape[0] % groups or (bias is not None and bias.shape != shape[1:2]):
        raise OperationError(f"a weight of shape {tuple(weight.shape)} does not fit this image, bias and groups")
    geometry = Geometry.of(weight.shape[2:], stride, padding, dilation, groups=groups)
    slide = windows.convolve_transposed if transposed else windows.convolve
    result = slide(value(_one_shared(x, weight, bias)), value(weight), geometry, shape, proven)
    return (
        result if bias is None else add(result, value(bias).reshape((shape[1],) + (1,) * len(geometry.kernel)), proven)
    )


@rule("convolution_backward")
def _convolution_backward(
    grad: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, _: Any, *settings: Any
) -> tuple[Shared | None, ...]:
    stride, padding, dilation, transposed, _, groups, wanted = settings
    if aten.convolution(shaped_like(x), shaped_like(weight), None, *settings[:-1]).shape != grad.shape:
        raise OperationError(f"a gradient of shape {tuple(grad.shape)} does not fit this convolution")
    geometry = Geometry.of(weight.shape[2:], stride, padding, dilation, groups=groups)
    image, kernel = value(x), value(weight)
    change = lift(value(grad), group_of([value(grad), image, kernel]))
    back = windows.convolve if transposed else windows.convolve_transposed
    pair: Sequence[Value] = (change, image) if transposed else (image, change)
    parts = (
        lambda: back(change, kernel, geometry, tuple(x.shape)),
        lambda: windows.correlate(pair[0], pair[1], geometry, weight.shape),
        lambda: total(change, (0, *range(2, grad.dim()))).reshape(grad.shape[1:2]),
    )
    return tuple(Shared.of(part()) if needed else None for part, needed in zip(parts, wanted, strict=True))


PRODUCTS: dict[Any, Product] = {
    aten.mm.default: partial(_matrices, 2),
    aten.bmm.default: partial(_matrices, 3),
    aten.convolution.default: _convolution,
}
for _op, _product in PRODUCTS.items():
    Shared.implements(_op)(lambda *args, product=_product: Shared.of(product(*args)))
PRODUCTS[aten.mul.Tensor] = lambda x, y, proven: multiply(value(x), value(y), proven)

rule("addmm")(_accumulating(PRODUCTS[aten.mm.default]))
rule("baddbmm")(_accumulating(PRODUCTS[aten.bmm.default]))
rule("addmv")(_accumulating(lambda x, y: value(torch.mv(x, y))))
