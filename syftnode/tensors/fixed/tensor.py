"""FixedPrecisionTensor: real numbers held as integers, so that they can be shared or encrypted."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np
import torch

from syftnode.ops import internals
from syftnode.ops.allowlist import Operator
from syftnode.protocol.errors import EncodingError, OperatorNotAllowedError
from syftnode.serde.tensors import DTYPE_NAMES
from syftnode.tensors.fixed import encoding, forms, integers, scales
from syftnode.tensors.fixed.encoding import BASE, DIGITS, Precision
from syftnode.tensors.fixed.integers import Integers
from syftnode.tensors.fixed.residues import ResidueTensor, exact
from syftnode.tensors.fixed.scales import Real
from syftnode.tensors.fixed.storage import ScaledStorage
from syftnode.tensors.kind import TensorKind, is_transparent
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.paillier import PaillierTensor
from syftnode.tensors.pointer.tensor import ChainedPointer, PointerTensor, PrivateTensor, read_only_array, send_tensor
from syftnode.tensors.pointer.transfer import transfer
from syftnode.tensors.sharing import share
from syftnode.tensors.strides import laid_out_as_by_torch, like_in_memory

DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.bool)
_SCALE_BITS = 1000  # A Paillier ciphertext's scale grows with each product, and must stay within a float64.


class FixedPrecisionTensor(TensorKind):
    """Stands for `child / scale`, and looks like a tensor of those values, with their dtype.

    For floats, `scale` is `base**precision_fractional`, or a multiple of it if there are guard digits. Integers and
    truth values, which is what `argmax` and comparisons give, have a scale of 1.
    """

    contents = ("child", "base", "precision_fractional", "scale", "stands_for")
    storage_kind: ClassVar[str] = "int64"

    base: int = BASE
    precision_fractional: int = DIGITS
    stands_for: torch.dtype = torch.float32

    @staticmethod
    def holding(child: Integers, precision: Precision, scale: int, dtype: torch.dtype) -> "FixedPrecisionTensor":
        if scale >> _SCALE_BITS:
            raise integers.overflow(_SCALE_BITS, "decrypt and encrypt it between long runs of products")
        kind = CRTPrecisionTensor if precision.storage == "crt" else FixedPrecisionTensor
        layer = internals.make_wrapper(kind, child.shape, child.stride(), child.storage_offset(), None, dtype)
        vars(layer).update(child=child, base=precision.base, precision_fractional=precision.digits, stands_for=dtype)
        vars(layer)["scale"] = ScaledStorage(child, scale)
        return layer

    @property
    def scale(self) -> Any:
        """What the integers are divided by. It is larger than `base**precision_fractional` with guard digits."""
        kept = vars(self).get("scale", 0)
        return kept.scale if isinstance(kept, ScaledStorage) else kept

    @property
    def precision(self) -> Precision:
        return Precision(self.base, self.precision_fractional, self.storage_kind)

    def with_child(self, child: Any) -> Any:
        return self.holding(child, self.precision, self.scale, self.stands_for)

    def _with_view(self, child: Any) -> Any:
        """`with_child`, for a view of this tensor's child."""
        view = self.with_child(child)
        vars(view)["scale"] = vars(self)["scale"]
        return view

    def adopt(self, other: Self) -> None:
        super().adopt(other)
        vars(self)["scale"] = vars(other)["scale"]

    def _write(self, values: Real) -> None:
        """Write values whose integers are of the same kind as this tensor's child."""
        if self.is_floating_point() and integers.backend(self.child).divides:
            vars(self)["scale"].write(self.child, values, self.precision)
        elif self.scale % values.scale:
            raise EncodingError(
                "this result has a finer scale than the encrypted tensor; write `x = x * y` for `x *= y`"
            )
        else:
            self.child.copy_(values.at(self.scale).integers)

    def _holding(self, real: Real) -> Any:
        return self.holding(real.integers, self.precision, real.scale, self.stands_for)

    def _at_public_scale(self) -> Any:
        return self._holding(scales.at_public_scale(Real(self.child, self.scale), self.precision))

    def on(self, child: torch.Tensor) -> Any:
        """Encode the tensor; or, if this layer was given a `scale`, take it as integers that are encoded already."""
        if self.scale == 0:
            return fix_precision(child, self.base, self.precision_fractional, self.storage_kind)
        return super().on(child)

    def check_child(self, child: torch.Tensor) -> None:
        unit = Precision.checked(*self.precision).unit
        if child.dtype is not torch.int64 or isinstance(child, FixedPrecisionTensor):
            raise EncodingError(f"the child of a {type(self).__name__} holds int64; use fix_precision() to make one")
        if isinstance(child, ResidueTensor) != (self.storage_kind == "crt"):
            raise EncodingError("residues are the child of a CRTPrecisionTensor, and of no other")
        if not any(self.stands_for is dtype for dtype in DTYPES) or type(self.scale) is not int:
            raise EncodingError("a fixed-precision tensor stands for floats, int64 or bool, and its scale is an int")
        if self.scale < 1 or (self.scale % unit if self.stands_for.is_floating_point else self.scale != 1):
            raise EncodingError("the scale of floats is a multiple of base**precision_fractional, and of integers 1")
        if self.scale > unit and integers.backend(child).divides and self.scale != self.precision.finest(1, self.scale):
            raise EncodingError("the scale of floats that are not encrypted is a power of the base, up to 2**60")

    # Operators

    @classmethod
    def apply(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if any(isinstance(tensor, ChainedPointer) for tensor in args):
            return NotImplemented
        return laid_out_as_by_torch(op, args, kwargs, super().apply(op, args, kwargs))

    @classmethod
    def unsupported(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if form := forms.derived(op, cls.operators):
            return form(*args, **kwargs)
        raise OperatorNotAllowedError(
            f"{cls.__name__} does not support {op}; compute it another way, or call float_precision() first"
        )

    def __rtruediv__(self, other: Any) -> Any:
        """torch would multiply by the reciprocal, which for a large divisor has no digits left."""
        return torch.div(other, self)

    def of_my_kind(self, other: torch.Tensor) -> Self:
        if isinstance(other, FixedPrecisionTensor) and other.precision != self.precision:
            raise mismatch(self, other)
        return super().of_my_kind(other)

    def backward(self, gradient: Any = None, *args: Any, **kwargs: Any) -> None:
        if gradient is not None and not isinstance(gradient, TensorLayer):
            gradient = torch.empty_like(self).copy_(gradient)  # It could reach a leaf untouched, and be its `.grad`.
        super().backward(gradient, *args, **kwargs)

    # Verbs

    def float_precision(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The values as floats: of this tensor's dtype, or of the default one if it holds integers or truth values."""
        wanted = dtype or (self.dtype if self.is_floating_point() else torch.get_default_dtype())
        if not wanted.is_floating_point:
            raise EncodingError(f"float_precision() gives floats, not {wanted}; convert its result, or use tolist()")
        precision = self.precision

        def decode(layer: FixedPrecisionTensor) -> torch.Tensor:
            values = integers.backend(layer.child).floats(layer.child, layer.scale).to(wanted)
            if wanted is torch.float16 or precision.storage == "crt":
                return integers.require(values, values.isfinite(), f"a value is too large for {wanted}; name a dtype")
            return values

        return transfer(self, decode, lambda grad: encode(grad, precision, scales.of_floats))

    float_prec = float_precision

    def share(self, *holders: Any, requires_grad: bool = False, bound: float | None = None, **options: Any) -> Any:
        """Split the values among the holders, with `crypto_provider=` as the dealer.

        `bound` is a public limit on their magnitude, which can save range checks.
        """
        if isinstance(self.child, ResidueTensor):
            raise EncodingError("shares have 64 bits, too few for storage='crt'; use fix_precision() without it")
        origin = self.child.location if type(self.child) is PointerTensor else None

        def there(layer: FixedPrecisionTensor) -> Any:
            layer = layer._at_public_scale()
            limit = 1 if self.dtype is torch.bool else None
            if bound is not None:
                limit = -(-encoding.fraction(bound) * layer.scale // 1)
            shared = layer.with_child(share(layer.child, *holders, bound=limit, **options))
            return shared.float() if requires_grad and not shared.is_floating_point() else shared

        def back(grad: Any) -> Any:
            return grad.with_child(grad.child.get() if origin is None else grad.child.get().send(origin))

        shared = transfer(self, there, back)
        # A pointer's share is a pointer too, as in PySyft, whose programs call get() on it and expect nothing to open.
        shared = shared if origin is None else send_tensor(shared, origin)
        return shared.requires_grad_() if requires_grad and not shared.requires_grad else shared

    def get(self) -> Any:
        """The same kind around the values, which were shared or on a node."""
        if isinstance(self.child, PointerTensor) or not self.is_remote:
            return super().get()
        return transfer(self, FixedPrecisionTensor._opened, self._beside)

    def _opened(self) -> Any:
        return self._holding(scales.shortened(Real(self.child.get(), self.scale), self.precision))

    def _beside(self, grad: Any) -> Any:
        return grad.with_child(integers.constant(self.child, grad.child))

    def refresh(self) -> Self:
        """The tensor itself, for PySyft's programs. Whatever a node sends of its shares is masked afresh anyway."""
        return self

    def encrypt(self, public_key: Any, **options: Any) -> Any:
        if isinstance(self.child, ResidueTensor):
            raise EncodingError("storage='crt' cannot be encrypted; use fix_precision() without it")
        layer = self._at_public_scale()
        return layer.with_child(layer.child.encrypt(public_key, **options))

    def decrypt(self, private_key: Any = None) -> torch.Tensor:
        """The values: floats, integers or truth values. Shares need no key."""
        if private_key is None and self.is_remote:
            return self.get().float_precision()
        if not isinstance(self.child, PaillierTensor):
            return self.child.decrypt(private_key)  # This raises the right error.
        if not self.is_floating_point():
            return self.child.decrypt(private_key).to(self.dtype)
        floats = [each / self.scale for each in self.child.integers(private_key)]
        values = torch.tensor(floats, dtype=torch.float64).view(self.shape).to(self.dtype)
        return integers.require(values, values.isfinite(), f"a value is too large for {self.dtype}; encrypt doubles")

    # Reading

    def fractions(self) -> Any:
        """The exact values, as `tolist()` nests them."""
        return np.asarray(exact(self._readable()) * Fraction(1, self.scale), object).tolist()

    def _readable(self) -> Integers:
        if isinstance(self.child, PointerTensor):
            return self.child.get()
        if not integers.backend(self.child).readable:
            raise EncodingError(f"these values are held in a {type(self.child).__name__}; get() or decrypt() it first")
        return self.child

    def tolist(self) -> Any:
        child = self._readable()
        if self.is_floating_point():
            return integers.backend(child).floats(child, self.scale).tolist()
        return exact(child).astype(bool if self.dtype is torch.bool else object).tolist()

    def item(self) -> Any:
        """torch's own could not return an integer of more than 64 bits."""
        return self.with_child(self.child.reshape(())).tolist() if self.numel() == 1 else super().item()

    def numpy(self, *, force: bool = False) -> Any:
        values = torch.tensor(self.tolist(), dtype=self.dtype).view(self.shape)
        return read_only_array(values.requires_grad_(self.requires_grad), force)

    def describe_layer(self) -> str:
        facts = [f"base={self.base}", f"precision_fractional={self.precision_fractional}"]
        if self.dtype is not torch.float32:
            facts.append(f"dtype={DTYPE_NAMES[self.dtype]}")
        if self.scale != self.precision.unit:
            facts.append(f"scale={self.scale}")
        if self.requires_grad:
            facts.append("requires_grad=True")
        return f"{type(self).__name__}({', '.join(facts)})"


class CRTPrecisionTensor(FixedPrecisionTensor):
    """Fixed precision on residues, whose sums and products are exact up to 256 bits."""

    storage_kind = "crt"


CRTPrecisionTensor.operators = FixedPrecisionTensor.operators


def fixed_within(tensor: Any) -> FixedPrecisionTensor | None:
    """The tensor, or the one to which its layers pass every operator in this process, if that has fixed precision."""
    while isinstance(tensor, ChainedPointer) or is_transparent(tensor):
        tensor = tensor.child
    return tensor if isinstance(tensor, FixedPrecisionTensor) else None


def mismatch(first: FixedPrecisionTensor, second: FixedPrecisionTensor) -> EncodingError:
    return EncodingError(
        f"fixed-precision tensors with ({first.precision}) and with ({second.precision}) cannot be mixed; "
        "encode both alike"
    )


def encode(
    values: torch.Tensor, precision: Precision, of_floats: Callable[[torch.Tensor, Precision], Real] = scales.encoded
) -> FixedPrecisionTensor:
    """Outside autograd."""
    if values.is_floating_point():
        child, scale = of_floats(values, precision)
        dtype = values.dtype if values.dtype in DTYPES else torch.float32
    else:
        child, scale = encoding.whole(values).clone(), 1
        dtype = torch.bool if values.dtype is torch.bool else torch.int64
    child = ResidueTensor.of(child) if precision.storage == "crt" else child
    return FixedPrecisionTensor.holding(like_in_memory(child, values), precision, scale, dtype)


def fix_precision(
    tensor: torch.Tensor, base: int = BASE, precision_fractional: int = DIGITS, storage: str = "int64"
) -> Any:
    """A copy with `precision_fractional` digits after the point. A pointer's is made on its node, and stays there."""
    precision = Precision.checked(base, precision_fractional, storage)
    if isinstance(tensor, FixedPrecisionTensor):
        raise EncodingError("this tensor has fixed precision already; call float_precision() first to change it")
    if type(tensor) in (PointerTensor, PrivateTensor):
        if storage == "crt":
            raise EncodingError("storage='crt' encodes local tensors; get() this one, encode it and send() the result")
    elif is_transparent(tensor):
        return tensor._around(lambda child: fix_precision(child, *precision), lambda child: child.float_precision())
    elif isinstance(tensor, TensorLayer):
        raise EncodingError(f"a {type(tensor).__name__} cannot be given fixed precision; do that first, to its values")
    elif tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise EncodingError("only dense tensors with values have fixed precision; use to_dense() or dequantize() first")
    else:
        tensor = tensor.cpu()
    return transfer(tensor, lambda values: encode(values.detach(), precision), _decoded)


def _decoded(grad: torch.Tensor) -> torch.Tensor:
    return grad.float_precision() if isinstance(grad, FixedPrecisionTensor) else grad
