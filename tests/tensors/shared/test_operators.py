"""Operators on shared integers, against plain torch."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import syftnode as sy
from syftnode.tensors.shared import AdditiveSharingTensor

aten = torch.ops.aten
ROWS, COLUMNS = torch.tensor([2, 0, 2, -1]), torch.tensor([[1, 1, 4], [0, 3, 2]])


def draw(*shape, top=9):
    """Small, so that there are ties and zeros."""
    return torch.randint(-top, top + 1, shape)


def assert_same(results, expected):
    for result, wanted in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        opened = result.get() if isinstance(result, AdditiveSharingTensor) else result
        torch.testing.assert_close(opened, wanted, rtol=0, atol=0)
        if isinstance(result, AdditiveSharingTensor) and wanted.numel():
            assert wanted.long().abs().max() <= result.bound


def evaluate(source, x, y):
    return eval(source, {**globals(), **vars(torch), "x": x, "y": y, "torch": torch, "F": torch.nn.functional})


BINARY = """
    x + y; x - y; x * y; torch.add(x, y, alpha=-3); torch.rsub(x, y, alpha=2); x[:1] * y[:, :1]; x[0, 0] * y[1, 1]
    x < y; x <= y; x > y; x >= y; x == y; x != y; maximum(x, y); minimum(x, y); where(x > 0, x, y); where(y > 0, 7, x)
    x @ y.t(); x[0] @ y[1]; x @ y[0]; x[0] @ y.t(); x.view(2, 2, 5) @ y.view(2, 5, 2); F.linear(x, y, y[:, 0])
    addmm(x[:, :4], y, y.t(), beta=2, alpha=-1); einsum('ij,kj->ki', x, y); outer(x[0], y[0])
    cat([x, y, x], 1); stack([y, x], -1); cat([x[:0], y]); x[:0] * y[:0]; x[:, :0] @ y[:, :0].t(); x.clamp(y, y + 2)
    (x > 0) & (y > 0); (x > 0) | (y > 0); (x > 0) ^ (y > 0); logical_and(x, y); (x > 0) + (y > 0); (x > 0) * y
    x.masked_fill(y > 0, 4); x.index_add(0, ROWS % 4, y, alpha=2); x.index_put((ROWS,), y, True); x.tril() + y.triu()
    x.scatter_add(1, COLUMNS, y); x.index_copy(0, ROWS[:2], y[:2]); aten.threshold_backward(x, y, 0)
    addcmul(x, y, y, value=2)
"""
UNARY = """
    -x; ~x; 3 - x; x * -7; x + True; x**3; x**0; x.square(); x.abs(); x.sign(); x.relu(); x.clamp(-2, 3); x.clamp(max=1)
    x.clamp(3, -2); x > 0.0; x < 2**63 - 1; x >= -2**63; x == 2**62; ~(x > 0); x.bool(); (x > 0).long()
    x // 4; x // -4; x % 4; x % -3; fmod(x, -4); div(x, 4, rounding_mode='trunc'); x // arange(1, 6); x[0, 0] // 1
    x.sum(); x.sum(0); x.sum((0, -1), keepdim=True); (x > 0).sum(1); x.cumsum(1); x[0, 0].sum(); x[:0].sum(0)
    x.max(); x.min(); x.max(1); x.min(0, keepdim=True); x.amax((0, 1)); x.argmax(); x.argmin(1); x[:, :1].max(1)
    x[0, 0].argmax(); (x > 7).any(); (x > -8).all(1); x.any(0); (x > 0).max(0); x.t().argmax()
    x.t(); x.t().reshape(-1); x[1:, ::2]; x[..., None].expand(4, 5, 2) * 2; x.diagonal(); x.unfold(1, 2, 1); x.chunk(2)
    x.unbind(1); x.t().contiguous(); x.t().clone().t().view(-1); x[1:].clone(); x.as_strided((2, 2), (1, 2), 3)
    x[ROWS]; x[:, COLUMNS]; x[ROWS, ROWS]; x[ROWS > 0]; x.gather(1, COLUMNS); x.index_select(1, COLUMNS[0])
    x.roll(2); x.repeat(2, 1); F.embedding(COLUMNS % 4, x); F.pad(x, (1, 2)); F.pad(x, (-1, 2, 1, -2), value=3)
    F.pad(x[None], (1, 1), 'reflect'); zeros_like(x) + x; ones_like(x.t()); x.new_full((2,), 4) * 2
    aten.select_backward(x[0], [4, 5], 0, 1); aten.slice_backward(x[:2], [4, 5], 0, 0, 4, 2); F.threshold(x, 1, 5)
    x.flip(0, 1); x.new_zeros(()); F.relu6(x); x.rot90(); x.count_nonzero(1); torch.fill(x, 3)
    x.slice_scatter(x[:2], 0, 1, 3)
"""


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


@pytest.mark.parametrize("source", cases(BINARY))
def test_two_operands_shared_or_plain(share, source):
    x, y = draw(4, 5), draw(4, 5)
    for operands in ((share(x, 3), share(y, 3)), (share(x), y), (x, share(y))):
        assert_same(evaluate(source, *operands), evaluate(source, x, y))


@pytest.mark.parametrize("source", cases(UNARY))
def test_one_operand(share, source):
    x = draw(4, 5)
    assert_same(evaluate(source, share(x), None), evaluate(source, x, None))


@pytest.mark.parametrize("source", ["x // y", "x % y", "fmod(x, y)", "div(x, y, rounding_mode='trunc')", "-20 // y"])
def test_division_by_shared_values(share, source):
    x, y = torch.cartesian_prod(torch.arange(-13, 14), torch.tensor([-13, -4, -1, 1, 2, 3, 12])).unbind(1)
    assert_same(evaluate(source, share(x, bound=13), share(y, bound=13)), evaluate(source, x, y))


@pytest.mark.parametrize("source", cases("x; x + 1; -x; x * x; x * y; y - x; x.relu(); x < y; x[1:] * x[0]; x.clone()"))
def test_a_transposed_layout_is_kept(share, source):
    x, y = draw(2, 3, 4).permute(2, 0, 1), draw(4, 2, 3)
    result, expected = evaluate(source, share(x), share(y)), evaluate(source, x, y)
    assert_same(result, expected)
    assert result.stride() == expected.stride()


WRITES = """
    x += y; x -= 2; x *= y; x //= 3; x.relu_(); x.neg_(); x.clamp_(-1, 2); x.copy_(y[0]); x.zero_(); x.t().fill_(3)
    x[1] = y[2]; x[1:, ::2] += 5; x.t()[0].mul_(y[:, 1]); x.t().copy_(y.view(5, 4)); x[:, 0] = 7; x[ROWS[:2]] = y[:2]
    x[ROWS > 0] = 1; x[y > 0] = 0; x.diagonal().zero_(); x.masked_fill_(y < 0, 1); x.gt_(y); x[1:] = x[:-1].clone()
    x.t_(); x.unsqueeze_(0); x.index_add_(0, ROWS % 4, y); x.data = x * y; x[:0] = 1; x.addcmul_(y, y)
    x[y[:, 0] > 0] = 2; x **= 2
"""


@pytest.mark.parametrize("source", cases(WRITES))
def test_a_write_reaches_every_view_and_no_copy(share, source):
    def run(x, y):
        others = [x.view(-1), x.t()[1], x.detach(), x.clone(), x + 0, x[0].clone(), x.long(), x * 1]
        exec(source, {**globals(), "x": x, "y": y})
        return x, y, others

    x, y = draw(4, 5), draw(4, 5)
    assert_same(run(share(x), share(y)), run(x.clone(), y))


@pytest.mark.parametrize(
    ("image", "kernel", "settings"),
    [
        ((2, 3, 6, 7), (4, 3, 3, 2), ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)),
        ((2, 4, 7, 8), (6, 2, 3, 2), ([2, 3], [1, 2], [2, 1], False, [0, 0], 2)),
        ((1, 2, 9), (2, 1, 3), ([2], [1], [1], False, [0], 2)),
        ((2, 1, 3, 4, 3), (2, 1, 2, 2, 2), ([1], [1], [1], False, [0], 1)),
        ((2, 4, 3, 4), (4, 3, 3, 2), ([2, 3], [1, 0], [1, 2], True, [1, 2], 2)),
    ],
)
def test_convolution_and_its_gradients(share, image, kernel, settings):
    x, weight = draw(*image), draw(*kernel)
    bias = draw(kernel[1] * settings[-1] if settings[3] else kernel[0])
    expected = aten.convolution(x.double(), weight.double(), bias.double(), *settings).long()
    grad, wanted = draw(*expected.shape), [True] * 3
    grads = aten.convolution_backward(grad.double(), x.double(), weight.double(), bias.shape, *settings, wanted)
    for a, b in ((share(x), share(weight)), (share(x), weight), (x, share(weight))):
        assert_same(aten.convolution(a, b, bias, *settings), expected)
        assert_same(
            aten.convolution_backward(share(grad), a, b, bias.shape, *settings, wanted), [g.long() for g in grads]
        )


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding", "dilation", "ceil"),
    [((2, 2, 4, 6), [2, 2], [], [0, 0], [1, 1], False), ((2, 7, 6), [3, 2], [2, 1], [1, 1], [1, 2], True)],
)
def test_pooling_and_its_gradients(share, shape, kernel, stride, padding, dilation, ceil):
    x, settings = draw(*shape, top=3) - 2, (kernel, stride, padding, dilation, ceil)
    maxima, indices = aten.max_pool2d_with_indices(x, *settings)
    shared = aten.max_pool2d_with_indices(share(x), *settings)
    assert_same(shared, (maxima, indices))
    grad = draw(*maxima.shape)
    expected = aten.max_pool2d_with_indices_backward(grad.double(), x.double(), *settings, indices).long()
    assert_same(aten.max_pool2d_with_indices_backward(share(grad), share(x), *settings, shared[1]), expected)

    for counted, override in ((True, None), (False, None), (True, 1)):
        settings = kernel, stride, padding, ceil, counted, override
        means = aten.avg_pool2d(x * 5, *settings)
        assert_same(aten.avg_pool2d(share(x * 5), *settings), means)
        grad = draw(*means.shape) * 12
        expected = aten.avg_pool2d_backward(grad.double(), x.double(), *settings).round().long()
        assert_same(aten.avg_pool2d_backward(share(grad), x, *settings), expected)


REFUSED = """
    x / 2; x * 0.5; x + ones(5); x > 0.5; x.float(); x.int(); x.exp(); x.sort(); x.nonzero(); x[x > 0]; not x[0, 0]
    x[0, 0].item(); x.tolist(); x.numpy(); torch.equal(x, x); y[x[0]]; x.gather(1, x); x & 1; x << 1; x**-1; x // 0
    y.add_(x); y.copy_(x); x + x[:, :2]; x @ x; x[0].expand(2, 5).add_(1); x.as_strided((21,), (1,)); x[ROWS + 5]
    x.view(torch.float64); cat([x, x.t()]); (x > 0) - (x > 1); x[:0].max(); x.to('meta'); where(x, x, x); x[0].add_(x)
    F.embedding(x, y); y.index_select(0, x[0]); F.conv1d(x[None], y[None, :3])
"""


@pytest.mark.parametrize("source", cases(REFUSED))
def test_what_cannot_be_exact_is_refused(share, source):
    with pytest.raises((sy.SyftError, RuntimeError)) as raised:
        evaluate(source, share(draw(4, 5)), draw(4, 5))
    assert isinstance(raised.value, sy.SyftError) or any(word in source for word in ("conv", "where", "add_"))
