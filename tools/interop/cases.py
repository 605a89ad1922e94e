"""Arguments for every public name of torch 1.4 that a node runs, and the reason for each that it does not.

A case is the text of an argument list. A method takes the first argument as its object. A name's cases also serve for
its in-place form, and wherever else the name occurs; a key such as `F.relu` replaces them for that one place.
"""

import torch

LEFT_OUT = {
    "named tensors, which do not survive the wire": "align_.* has_names refine_names rename_? unflatten",
    "takes or gives a Python object": "apply_ map2?_ register_hook reinforce numpy from_numpy storage.?(type)? set_",
    "sparse or MKL-DNN tensors": "(is_)?coalesced? dense_dim sparse_.* indices values to_(sparse|dense|mkldnn) "
    "(s|ds|hs|hsp|sp|sadd|sspadd)mm native_norm mkldnn_.*",
    "quantized tensors": "dequantize int_repr q_.* qscheme quantize.* fbgemm_.*",
    "GPUs and memory, which are the node's to manage": "cudnn_.* miopen_.* "
    "batch_norm_(backward.*|elemt|gather.*|stats) cuda get_device pin_memory is_pinned record_stream share_memory_ "
    "is_shared is_distributed data_ptr",
    "files and TorchScript": "from_file load save fork wait import_ir_.* parse_.* merge_type_from_type_comment",
    "settings and helpers that run in the client": "set_.* get_.* initial_seed is_(anomaly|grad)_enabled is_tensor "
    "is_storage typename can_cast promote_types result_type prepare_multiprocessing_environment "
    "compiled_with_cxx11_abi List assert_int_or_pair boolean_dispatch",
}

# Only shapes and dtypes can agree.
RANDOM = set(
    """
    bernoulli cauchy exponential geometric log_normal normal random uniform multinomial poisson rand randn randint
    rand_like randn_like randint_like randperm empty empty_like empty_strided new_empty gumbel_softmax seed manual_seed
    fractional_max_pool2d fractional_max_pool3d fractional_max_pool2d_with_indices fractional_max_pool3d_with_indices
    """.split()  # noqa: SIM905
)

# Their vectors are fixed only up to sign.
UP_TO_SIGN = {"symeig", "eig", "svd"}


def values():
    """The variables of the cases, the same each time."""
    generator = torch.Generator().manual_seed(0)

    def r(*shape):
        return torch.randn(*shape, generator=generator)

    def t(*rows):
        return torch.tensor(rows)

    x, y, sq = r(3, 4), r(3, 4), r(3, 3)
    spd = sq @ sq.t() + 3 * torch.eye(3)
    return {
        **{"torch": torch, "r": r, "t": t, "x": x, "y": y, "v": r(3), "w": r(4), "sq": sq, "spd": spd},
        **{"p": x.sigmoid(), "q": y.sigmoid(), "m": x > 0, "n": y > 0, "u": (x > 0).byte(), "k": t(2, 0, 1)},
        **{"i": t(7, -7, 9, 0), "j": t(2, 2, -4, 3), "ties": t([1.0, 3, 3, 0, 0], [2, 2, 1, 1, 2])},
        **{"line": r(2, 4, 6), "image": r(2, 4, 6, 6), "volume": r(1, 2, 4, 4, 4), "nan": float("nan")},
    }


_RNN = "[r({0}, 4), r({0}, 2), r({0}), r({0})], True, 1, 0.0, False, False, False"
_NORM = "image, w * 2, w, w / 2, w.abs()"

CASES = {
    # elementwise
    "acos asin atan cos cosh digamma erf erfc erfinv exp expm1 lgamma log log10 log1p log2 reciprocal rsqrt sigmoid "
    "sin sinh sqrt tan tanh": ["p", "p.double().t()"],
    "ceil floor round trunc frac": ["x * 3", "t(0.5, 1.5, 2.5, -0.5)"],
    "abs neg sign relu __abs__ __neg__": ["x", "i"],
    "angle conj imag real selu celu gelu elu relu6 hardtanh hardshrink softshrink softsign softplus logsigmoid "
    "tanhshrink leaky_relu rrelu": ["x"],
    "isfinite isinf isnan": ["t(1.0, nan, 1e39)"],
    "add sub": ["x, y", "x, 2", "i, j", "x, y, alpha=2", "x, 0.5, y"],
    "mul __add__ __sub__ __mul__ __iadd__ __isub__ __imul__": ["x, y", "x, 2.5", "i, j", "i, 2 ** 62"],
    "div __div__ __truediv__ __idiv__ __itruediv__": ["x, y", "x, 2", "i, j", "i, 2", "i.int(), -2", "i + 2 ** 62, 3"],
    "__floordiv__": ["x * 5, y", "i, j", "i, 2", "i, 2.5", "t(-7.0, 7.0), 2"],
    "__radd__ __rsub__ __rmul__ __rdiv__ __rtruediv__ __rfloordiv__": ["x, 2", "j, 21", "j, 20.5"],
    "rsub": ["x, y", "x, 2"],
    "remainder fmod __mod__": ["x * 5, 2", "x, y", "i, j", "i, 4", "i, 2.5"],
    "pow __pow__": ["x, 2", "p, y", "i, 3", "i.abs(), 0.5", "i, 2.0"],
    "__rpow__": ["x, 2", "j.abs(), 2.5"],
    "atan2 dist": ["x, y"],
    "lerp": ["x, y, 0.25", "x, y, p"],
    "addcmul addcdiv": ["x, y, p", "x, 0.5, y, p", "x, y, p, value=2", "i, i, j", "i, 3, i, j"],
    "clamp": ["x, -0.5, 0.5", "x, max=0.25", "i, min=0.5", "i, -1.5, 7.9", "x, 0.5, -0.5"],
    "clamp_min clamp_max": ["x, 0.5", "i, 0.5"],
    "eq ne lt le gt ge": ["x, y", "x, 0", "i, j", "i, 7"],
    "__eq__ __ne__ __lt__ __le__ __gt__ __ge__": ["x, y", "x, 0", "i, j", "i, 7.5"],
    "bitwise_not logical_not": ["m", "i"],
    "bitwise_xor logical_xor __and__ __or__ __xor__ __iand__ __ior__ __ixor__": ["m, n", "i, j"],
    "__lshift__ __rshift__ __ilshift__ __irshift__": ["i, 2", "i, 0", "i.int(), 3", "x, 1", "u * 200, 1", "i, j.abs()"],
    "mvlgamma": ["p + 2, 2"],
    "Tensor.polygamma": ["p, 1"],
    "polygamma": ["1, p"],
    "threshold": ["x, 0.1, 5.0"],
    "prelu": ["x, w"],
    "isclose allclose equal is_same_size is_set_to": ["x, x + 0", "x, y"],
    "Tensor.where": ["x, m, y", "x, u, y"],
    "where": ["m, x, y", "m"],
    # reductions
    "sum prod": ["x", "x, 1", "x, dim=0, keepdim=True", "i", "u"],
    "mean std var std_mean var_mean": ["x", "x, 1", "x, (0, 1)", "x, dim=0, keepdim=True"],
    "all any": ["m", "m, 1", "u"],
    "argmax argmin": ["x", "ties", "ties, 1", "ties.t(), dim=0, keepdim=True", "t(1, nan, 3, nan), 0"],
    "max min": ["x", "x, y", "ties, 1", "ties.long(), dim=-1, keepdim=True", "t(1, nan, 3, nan), 0", "x[0, 0], 0"],
    "median": ["x", "x, 1"],
    "mode": ["ties"],
    "logsumexp cumsum cumprod softmax log_softmax softmin": ["x, 1"],
    "norm": ["x", "x, 1", "x, 2, 1", "x, p=3, dim=0, keepdim=True", "x, 'nuc'"],
    "frobenius_norm nuclear_norm norm_except_dim trapz pdist normalize glu": ["x"],
    "renorm": ["x, 2, 0, 1.0"],
    "sort argsort": ["x", "x, 0, True"],
    "topk kthvalue": ["x, 2", "x, 2, 0"],
    "unique unique_consecutive": ["ties", "ties.long(), return_inverse=True, return_counts=True", "ties, dim=1"],
    "bincount": ["k", "k, p[:, 0], 5"],
    "histc": ["x, 4", "x, 3, -1, 1"],
    "nonzero": ["m", "m, as_tuple=True"],
    # facts
    "dim ndimension numel nelement element_size is_contiguous is_floating_point is_complex is_signed size stride "
    "tolist __len__ storage_offset": ["x", "i"],
    "item is_nonzero __bool__ __nonzero__ __float__ __long__": ["t(2.5)", "t(0)"],
    "__contains__": ["i, 7", "i, 1"],
    # shapes, copies and casts
    "t clone contiguous detach cpu flatten bfloat16 bool char double float half int long short __reversed__ "
    "zeros_like ones_like empty_like rand_like randn_like": ["x * 3", "x.t()"],
    "byte zero": ["p * 200"],
    "to": ["x, torch.float64", "x, i", "x, 'cpu'", "x.t(), dtype=torch.int32"],
    "type": ["x", "x, torch.int32", "x, 'torch.LongTensor'"],
    "type_as": ["x, i"],
    "requires_grad": ["x"],
    "retain_grad": ["x"],
    "backward": ["t(2.0)"],
    "copy": ["x, y", "i, w * 3"],
    "fill": ["x, 2", "i, 2.5", "x, y[0, 0]"],
    "fill_diagonal": ["sq, 2"],
    "view reshape resize": ["x, (4, 3)", "x, 2, 6"],
    "torch.reshape": ["x, (4, 3)"],
    "Tensor.resize": ["x, 4, 3"],
    "view_as reshape_as resize_as": ["x, r(6, 2)"],
    "expand repeat": ["w, 2, 4"],
    "expand_as": ["w, x"],
    "sum_to_size": ["x, 1, 4"],
    "as_strided": ["x, (2, 2), (1, 2)", "x, (2,), (3,), 1"],
    "permute transpose": ["x, 1, 0"],
    "squeeze": ["r(1, 3, 1)", "r(1, 3, 1), 0"],
    "unsqueeze unbind": ["x, 1"],
    "chunk split": ["x, 3, 1", "r(10), 3"],
    "split_with_sizes": ["x, [1, 2]"],
    "narrow narrow_copy": ["x, 1, 1, 2"],
    "select": ["x, 1, 2"],
    "Tensor.unfold": ["x, 1, 2, 1"],
    "flip": ["x, [0, 1]"],
    "roll": ["x, 1", "x, (1, 2), (0, 1)"],
    "rot90": ["x", "x, 2, [0, 1]"],
    "repeat_interleave": ["x, 2", "x, k, 0"],
    "diag diagflat diag_embed": ["v", "v, 1"],
    "diagonal tril triu": ["x", "x, 1"],
    "trace": ["sq", "(sq * 3).int()"],
    "cat stack": ["[x, y]", "(x, y), dim=1"],
    "broadcast_tensors": ["x, w"],
    "meshgrid cartesian_prod ger": ["v, w"],
    "combinations": ["w"],
    # indexing
    "__getitem__": [
        "x, 1",
        "x, m",
        "x, u",
        "x, k",
        "x, (slice(None), k)",
        "x, (..., None, slice(0, 4, 2))",
        "x, [2, 0]",
    ],
    "__setitem__": ["x, 1, w", "x, m, 0.0", "x, u, 1.0", "x, (k, k), v"],
    "index_select": ["x, 1, k"],
    "index_add index_copy": ["x, 0, k, y"],
    "index_fill": ["x, 1, k, 2.0"],
    "index_put": ["x, (k, k), v", "x, (k * 0, k * 0), v, True"],
    "gather": ["x, 1, k.view(3, 1)"],
    "scatter scatter_add": ["x, 1, k.view(3, 1), y[:, :1]"],
    "take": ["x, k"],
    "put": ["x, k, v"],
    "masked_select": ["x, m", "x, u"],
    "masked_fill": ["x, m, 2.0", "x, u, 2.0"],
    "masked_scatter": ["x, m, y", "x, u, y"],
    # linear algebra
    "mm matmul __matmul__ chain_matmul": ["sq, x", "(sq * 3).long(), (x * 3).long()"],
    "mv": ["x, w"],
    "dot cross": ["v, sq[0]"],
    "bmm": ["line, r(2, 6, 3)"],
    "addmm": ["y, sq, x", "y, sq, x, beta=2, alpha=3", "y, 2, 3, sq, x"],
    "torch.addmm": ["y, sq, x", "2, y, 3, sq, x"],
    "addmv": ["v, x, w"],
    "addr": ["x, v, w"],
    "addbmm": ["r(4, 3), line, r(2, 6, 3)"],
    "baddbmm": ["r(2, 4, 3), line, r(2, 6, 3)"],
    "tensordot": ["sq, x, 1"],
    "einsum": ["'ij,jk->ik', sq, x"],
    "cdist pairwise_distance cosine_similarity": ["x, y"],
    "det logdet slogdet inverse": ["spd"],
    "cholesky": ["spd", "spd, True"],
    "cholesky_inverse": ["spd.cholesky()"],
    "cholesky_solve": ["x, spd.cholesky()"],
    "matrix_power": ["sq, 3"],
    "matrix_rank": ["x", "ties.t() @ ties", "spd, True", "x, 1.5"],
    "pinverse geqrf qr svd": ["x.t()"],
    "orgqr": ["*sq.geqrf()"],
    "ormqr": ["*sq.geqrf(), spd"],
    "lu": ["sq", "sq, get_infos=True"],
    "lu_solve": ["x, *sq.lu()"],
    "lu_unpack": ["*sq.lu()"],
    "solve triangular_solve": ["x, spd", "r(2, 3, 3), spd"],
    "lstsq": ["r(4, 2), x.t()", "v, sq", "sq, x"],
    "symeig": ["spd", "spd, True", "sq, True, False"],
    "eig": ["spd", "sq, True", "t([0.0, -1], [2, 0.5]), True"],
    "fft ifft": ["r(3, 4, 2), 1", "r(3, 4, 2), 2, True"],
    "rfft": ["x, 1", "x, 2, True", "x, 1, onesided=False"],
    "irfft": ["x.rfft(1), 1, signal_sizes=(4,)", "x.rfft(2), 2", "x.rfft(1, onesided=False), 1, onesided=False"],
    "stft": ["r(32), 8", "r(2, 32), 8, 4, window=torch.hann_window(8), onesided=False"],
    # new tensors
    "zeros ones empty rand randn eye": ["2, 3", "2, dtype=torch.float64"],
    "full": ["(2,), 3", "(2,), True", "(2,), 3, dtype=torch.int64"],
    "full_like randint_like": ["x, 3", "i, 2"],
    "empty_strided": ["(2, 3), (1, 2)"],
    "arange range": ["0, 5", "1, 2, 0.25"],
    "linspace logspace": ["0, 1", "0, 1, 5"],
    "tensor as_tensor": ["[1, 2]", "[[1.5], [2]]", "[1, 2], dtype=torch.int8"],
    "scalar_tensor": ["2"],
    "bartlett_window blackman_window hamming_window hann_window randperm manual_seed": ["6"],
    "seed": [""],
    "tril_indices triu_indices": ["3, 4"],
    "new new_tensor": ["x, [1, 2]"],
    "new_zeros new_ones new_empty": ["i, (2, 3)"],
    "new_full": ["x, (2,), 3"],
    "bernoulli cauchy exponential log_normal normal random uniform poisson gumbel_softmax": ["p"],
    "geometric": ["x, 0.5"],
    "multinomial": ["p, 2"],
    "randint": ["5, (3,)", "2, 5, (3,)"],
    # layers
    "linear": ["x, y", "x, y, v", "line, r(3, 6), v"],
    "bilinear": ["x, y, r(2, 4, 4), r(2)"],
    "conv1d conv_transpose1d": ["line, r(4, 4, 3), w, 2, 1"],
    "conv2d conv_transpose2d": ["image, r(4, 4, 3, 3), w, stride=2, padding=1", "image, r(4, 2, 3, 3), groups=2"],
    "conv3d conv_transpose3d": ["volume, r(2, 2, 3, 3, 3)"],
    "convolution": ["image, r(4, 4, 3, 3), w, [1, 1], [0, 0], [1, 1], False, [0, 0], 1"],
    "conv_tbc": ["line, r(1, 6, 3), v"],
    "avg_pool1d max_pool1d max_pool1d_with_indices adaptive_avg_pool1d adaptive_max_pool1d "
    "adaptive_max_pool1d_with_indices": ["line, 2"],
    "avg_pool2d max_pool2d max_pool2d_with_indices": ["image, 2", "image, 3, 2, 1, ceil_mode=True"],
    "adaptive_avg_pool2d adaptive_max_pool2d adaptive_max_pool2d_with_indices pixel_shuffle local_response_norm "
    "group_norm unfold": ["image, 2"],
    "avg_pool3d max_pool3d max_pool3d_with_indices adaptive_avg_pool3d adaptive_max_pool3d "
    "adaptive_max_pool3d_with_indices": ["volume, 2"],
    "fractional_max_pool2d fractional_max_pool2d_with_indices": ["image, 2, output_size=3"],
    "fractional_max_pool3d fractional_max_pool3d_with_indices": ["volume, 2, output_size=2"],
    "lp_pool1d": ["line, 2, 2"],
    "lp_pool2d": ["image, 2, 2"],
    "max_unpool1d": ["*torch.nn.functional.max_pool1d_with_indices(line, 2), 2"],
    "max_unpool2d": ["*torch.nn.functional.max_pool2d_with_indices(image, 2), 2"],
    "max_unpool3d": ["*torch.nn.functional.max_pool3d_with_indices(volume, 2), 2"],
    "fold": ["r(1, 4, 4), 3, 2"],
    "dropout alpha_dropout feature_dropout feature_alpha_dropout dropout2d dropout3d": [
        "image, 0.5, False",
        "image, 1.0, True",
    ],
    "batch_norm instance_norm": [_NORM + ", True, 0.1, 1e-5, False", _NORM + ", False, 0.1, 1e-5, False"],
    "F.batch_norm F.instance_norm": ["image, w, w.abs(), w * 2, w / 2, True", "image, w, w.abs(), w * 2, w / 2, False"],
    "native_batch_norm": [_NORM + ", True, 0.1, 1e-5"],
    "batch_norm_update_stats": ["image, w, w.abs(), 0.1"],
    "layer_norm": ["x, (4,), w, w / 2"],
    "native_layer_norm": ["x, w, w / 2, 3, 4, 1e-5"],
    "embedding": ["x, k"],
    "F.embedding": ["k, x", "k, x, max_norm=1.0"],
    "embedding_renorm": ["x, k, 1.0, 2.0"],
    "embedding_bag": ["x, k, t(0, 1)"],
    "F.embedding_bag": ["k, x, t(0, 1)", "k.view(1, 3), x, mode='max'"],
    "one_hot": ["k", "k, 5"],
    "pad": ["x, (1, 2)", "image, (1, 1, 2, 0), 'reflect'", "line, (1, 1), 'circular'", "line, (2, 0), 'replicate'"],
    "constant_pad_nd": ["x, (1, 2), 3.0"],
    "interpolate upsample": [
        "line, 9",
        "line, scale_factor=1.7",
        "image, None, 1.4, 'bilinear'",
        "image, 4, None, 'bicubic', True",
    ],
    "upsample_nearest upsample_bilinear": ["image, 8", "image, scale_factor=1.7"],
    "affine_grid affine_grid_generator": ["r(1, 2, 3), [1, 1, 3, 3], True"],
    "grid_sample": ["image, r(2, 3, 3, 2)", "image, r(2, 3, 3, 2), 'nearest', 'border', True"],
    "grid_sampler grid_sampler_2d": ["image, r(2, 3, 3, 2), 0, 0, True"],
    "grid_sampler_3d": ["volume, r(1, 2, 2, 2, 3), 0, 0, True"],
    "fake_quantize_per_tensor_affine": ["x, 0.1, 0, -128, 127"],
    "fake_quantize_per_channel_affine": ["x, p[:, 0], k, 0, -128, 127"],
    "rnn_tanh rnn_relu": ["r(3, 1, 4), r(1, 1, 2), " + _RNN.format(2)],
    "gru": ["r(3, 1, 4), r(1, 1, 2), " + _RNN.format(6)],
    "lstm": ["r(3, 1, 4), (r(1, 1, 2), r(1, 1, 2)), " + _RNN.format(8)],
    "rnn_tanh_cell rnn_relu_cell": ["x, r(3, 2), r(2, 4), r(2, 2)"],
    "gru_cell": ["x, r(3, 2), r(6, 4), r(6, 2)"],
    "lstm_cell": ["x, (r(3, 2), r(3, 2)), r(8, 4), r(8, 2)"],
    "multi_head_attention_forward": [
        "r(3, 2, 4), r(3, 2, 4), r(3, 2, 4), 4, 2, r(12, 4), r(12), None, None, False, 0.0, r(4, 4), w, attn_mask=sq"
    ],
    # losses
    "mse_loss l1_loss smooth_l1_loss": ["x, y", "x, y, reduction='none'", "x, y, size_average=False"],
    "cross_entropy nll_loss": ["x, k", "x, k, q[0], ignore_index=0, reduction='sum'"],
    "multi_margin_loss": ["x, k"],
    "binary_cross_entropy binary_cross_entropy_with_logits kl_div multilabel_soft_margin_loss": ["p, q"],
    "hinge_embedding_loss soft_margin_loss": ["x, y.sign()"],
    "cosine_embedding_loss": ["x, y, v.sign()"],
    "margin_ranking_loss triplet_margin_loss": ["x, y, p"],
    "multilabel_margin_loss": ["x, t([1, 2, -1, 0], [0, -1, 0, 0], [3, 1, 0, -1])"],
    "poisson_nll_loss": ["x, q, True, False, 1e-8, 1"],
    "F.poisson_nll_loss": ["x, q"],
    "ctc_loss": ["r(5, 1, 3).log_softmax(2), t([1, 2]), [5], [2]"],
}
