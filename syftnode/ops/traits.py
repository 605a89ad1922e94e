"""What torch's schemas and tags do not say about an operator. Each table holds names without overloads."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their results share memory with their first argument.
UNDECLARED_VIEWS = _names("_unsafe_view unsafe_split unsafe_split_with_sizes unsafe_chunk")

# They update `running_mean` and `running_var`, unless the flag named here is false.
UNDECLARED_WRITES: dict[str, str | None] = {
    "native_batch_norm": "training",
    "batch_norm": "training",
    "instance_norm": "use_input_stats",
    "batch_norm_update_stats": None,
}

# A float among their arguments can change a result's shape. For every other operator only its type matters.
SHAPED_BY_FLOATS = _names("arange range")

# Their results' shapes depend on values, although torch does not tag them so.
SHAPED_BY_VALUES = _names("_pack_padded_sequence segment_reduce _segment_reduce_backward")

# torch tags it as depending on values, which holds only for masks; with a mask, its meta kernel says so by raising.
SHAPED_BY_MASKS_ONLY = _names("index")

# Their meta kernels disagree with the real ones on a shape or on strides, so the node is asked once for each signature.
LEARNED = _names(
    """
    _fft_c2c _fft_c2r _fft_r2c _linalg_svd linalg_eig _embedding_bag _embedding_bag_forward_only
    mkldnn_rnn_layer mkldnn_rnn_layer_backward
    """
)

# The same, but only when an input is not contiguous, as with the channels-last memory format.
LEARNED_IF_STRIDED = _names("convolution convolution_backward")

# The same, but only when `training` is false.
LEARNED_IN_EVAL = _names("native_batch_norm _native_batch_norm_legit")

# torch tags it as random, but it supports no dropout.
NEVER_RANDOM = _names("_scaled_dot_product_flash_attention_for_cpu")

# How many numbers they draw depends on shapes alone, so a client can keep its generator in step without waiting.
DRAW_BY_SHAPE = _names(
    """
    bernoulli_ uniform_ normal_ random_ exponential_ geometric_ log_normal_ cauchy_ native_dropout
    rand_like randn_like randint_like
    """
)

# torch reads these results directly from memory, so they come home as plain tensors: the position among the results.
FETCHED_RESULTS = {"_pack_padded_sequence": 1}
