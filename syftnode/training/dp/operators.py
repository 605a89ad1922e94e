"""Which operators may run on many rows at once, and which may not run in private training at all.

`vmap` keeps rows apart only for sensible arguments. Its rule for `embedding`, for one, joins the rows' tables end to
end, so an index that is too large reads the next row's. So a model is vectorized only if all its operators are listed
here or have a stand-in in `harmless`, and otherwise runs row by row. A plan has no branches, so one call shows all
its operators.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from syftnode.protocol.errors import TrainingError
from syftnode.training.dp.harmless import REPLACED, short_name, without_stand_in

_ROW_WISE = """
    abs add clamp clamp_max clamp_min clip cos div erf exp expm1 log log1p maximum minimum mul neg pow reciprocal rsqrt
    rsub sign sin sqrt square sub truediv radd rmul rpow rdiv rtruediv eq ge gt le lt ne where tril triu
    nan_to_num isnan isfinite
    elu gelu hardsigmoid hardswish hardtanh leaky_relu log_sigmoid log_softmax mish relu relu6 selu sigmoid silu softmax
    softplus tanh dropout dropout1d dropout2d feature_dropout amax amin logsumexp max mean min std sum var
    addmm bmm einsum linear matmul mm conv1d conv2d conv3d convolution
    adaptive_avg_pool1d adaptive_avg_pool2d avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d
    batch_norm group_norm layer_norm rms_norm pad constant_pad_nd
    alias cat chunk clone contiguous detach expand flatten getitem narrow permute repeat reshape select slice split
    split_with_sizes squeeze stack t transpose unbind unflatten unsafe_view unsqueeze view view_as
    double float long to to_copy type_as arange full full_like ones ones_like zeros zeros_like
    get dim len numel size stride is_contiguous is_floating_point sym_size sym_numel assert_tensor_metadata
    binary_cross_entropy_with_logits huber_loss l1_loss mse_loss smooth_l1_loss
"""
# What attention's masks and positions are made with. No value can make one fail, or decides an address or a size.
_FOR_ATTENTION = (
    # Each entry of the result comes from the same entry of the inputs, and any bits are valid.
    "and or xor iand ior ixor invert bitwise_and bitwise_or bitwise_xor bitwise_not",
    "logical_and logical_or logical_xor logical_not isinf isneginf",
    # One pass along a dimension that the plan fixes. Whole numbers wrap round, and NaN has a place like any value.
    "all any argmax argmin cumsum diff",
    # These use only shapes and the plan's own numbers, and fill all that they allocate.
    "new_full new_ones new_zeros scalar_tensor expand_as reshape_as",
    # bmm and add.
    "baddbmm",
)
ROW_WISE = frozenset(" ".join((_ROW_WISE, *_FOR_ATTENTION)).split())

_UNCHECKED = ("empty", "resize", "as_strided", "reshape_alias", "unsafe", "backward", "unpool")
"""Parts of the names of operators that may read memory which is not their input's, and may hold an earlier row."""


class OperatorSurvey(TorchFunctionMode):
    """Watches one call of a model and its loss. `shared` are the tensors that are the same for every row."""

    def __init__(self, shared: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._shared = list(shared)
        self.row_wise = True

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = short_name(func.__name__)
        if name in REPLACED and without_stand_in(name, args, kwargs or {}):
            self.row_wise = False
        elif name == "embedding":
            # With one table for all rows, each index is checked against it.
            tables = [arg for arg in args[:2] if arg.is_floating_point()]
            self.row_wise &= any(table is tensor for table in tables for tensor in self._shared)
        elif name not in ROW_WISE and name not in REPLACED:
            if name == "set" or any(part in name for part in _UNCHECKED):
                raise TrainingError(f"{name} can read memory that held another row, so write the model without it")
            self.row_wise = False
        return func(*args, **(kwargs or {}))
