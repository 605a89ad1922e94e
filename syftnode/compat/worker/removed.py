"""torch 1.4's functions that torch has since dropped, in today's terms. Its complex numbers are pairs of floats."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from syftnode.protocol.errors import OperationError

Tensor = torch.Tensor


def symeig(input: Tensor, eigenvectors: bool = False, upper: bool = True) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(input, "U" if upper else "L")
    return values, vectors if eigenvectors else input.new_empty(0)


def eig(input: Tensor, eigenvectors: bool = False) -> tuple[Tensor, Tensor]:
    """A conjugate pair's vectors are given as the real and the imaginary part of the first."""
    values, vectors = torch.linalg.eig(input.detach())
    pairs = torch.view_as_real(values).clone()
    return pairs, torch.where(pairs[:, 1] < 0, -vectors.imag, vectors.real) if eigenvectors else input.new_empty(0)


def solve(input: Tensor, A: Tensor) -> tuple[Tensor, Tensor]:
    batch = np.broadcast_shapes(input.shape[:-2], A.shape[:-2])
    square = A.expand(*batch, -1, -1)
    return torch.linalg.solve(square, input.expand(*batch, -1, -1)), torch.linalg.lu_factor(square.detach())[0]


def lstsq(input: Tensor, A: Tensor) -> tuple[Tensor, Tensor]:
    """The solution, with the residual's components below it, and the factors of A."""
    given, matrix = input.detach().reshape(len(input), -1), A.detach()
    rows, columns = matrix.shape
    if rows < columns:
        return torch.linalg.lstsq(matrix, given, driver="gels").solution, torch.geqrf(matrix.T)[0].T
    factors, scales = torch.geqrf(matrix)
    if not bool(factors.diagonal().all()):
        raise OperationError("the matrix does not have full rank")
    rotated = torch.ormqr(factors, scales, given, transpose=True)
    solution = torch.linalg.solve_triangular(factors[:columns].triu(), rotated[:columns], upper=True)
    return torch.cat((solution, rotated[columns:])), factors


def matrix_rank(input: Tensor, tol: float | bool | None = None, symmetric: bool = False) -> Tensor:
    if type(tol) is bool:
        return matrix_rank(input, None, tol)
    return torch.linalg.matrix_rank(input, atol=tol, rtol=None if tol is None else 0.0, hermitian=symmetric)


def _complex(pairs: Tensor) -> Tensor:
    real, imaginary = pairs.unbind(-1)
    return torch.complex(real, imaginary)


def _pairs(numbers: Tensor) -> Tensor:
    return torch.view_as_real(numbers.resolve_conj()).clone(memory_format=torch.contiguous_format)


def _signal(dimensions: int, normalized: bool) -> dict[str, Any]:
    if dimensions not in (1, 2, 3):
        raise OperationError("signal_ndim is 1, 2 or 3")
    return {"dim": tuple(range(-dimensions, 0)), "norm": "ortho" if normalized else "backward"}


def fft(input: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    return _pairs(torch.fft.fftn(_complex(input), **_signal(signal_ndim, normalized)))


def ifft(input: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    return _pairs(torch.fft.ifftn(_complex(input), **_signal(signal_ndim, normalized)))


def rfft(input: Tensor, signal_ndim: int, normalized: bool = False, onesided: bool = True) -> Tensor:
    return _pairs((torch.fft.rfftn if onesided else torch.fft.fftn)(input, **_signal(signal_ndim, normalized)))


def irfft(
    input: Tensor, signal_ndim: int, normalized: bool = False, onesided: bool = True, signal_sizes: Sequence[int] = ()
) -> Tensor:
    numbers = _complex(input)
    if not onesided:
        return torch.fft.ifftn(numbers, **_signal(signal_ndim, normalized)).real.contiguous()
    sizes = list(signal_sizes or numbers.shape[-signal_ndim:])
    if not signal_sizes:  # The original length is lost, and is taken to be odd.
        sizes[-1] = 2 * sizes[-1] - 1
    return torch.fft.irfftn(numbers, sizes, **_signal(signal_ndim, normalized))


def stft(*args: Any, **kwargs: Any) -> Tensor:
    return _pairs(torch.stft(*args, **{**kwargs, "return_complex": True}))


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return torch.linalg.cholesky(input, upper=upper)


def qr(input: Tensor, some: bool = True) -> tuple[Tensor, Tensor]:
    return torch.linalg.qr(input, "reduced" if some else "complete")


FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (symeig, eig, solve, lstsq, matrix_rank, fft, ifft, rfft, irfft, stft, cholesky, qr)
}
