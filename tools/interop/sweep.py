"""Compares a node with real torch 1.4, on each of its public names, through the real client (Python 3.7).

    python sweep.py --port P [--id bob] [--record FILE]

Results, changes to the arguments and the first argument's gradient must agree. --record writes the calls and torch
1.4's outcomes to FILE, for the test that needs no Python 3.7.
"""

import argparse
import lzma
import re
import sys
import types
import warnings

import msgpack
import syft as sy
import torch
from syft.workers.websocket_client import WebsocketClientWorker

import cases

HOMES = {"Tensor": torch.Tensor, "torch": torch, "F": torch.nn.functional}
TEXTS = {name: texts for names, texts in cases.CASES.items() for name in names.split()}
LEFT_OUT = re.compile("|".join(" ".join(cases.LEFT_OUT.values()).split()))


def public_names():
    for home, owner in HOMES.items():
        for name in dir(owner):
            value = getattr(owner, name)
            is_public = not name.startswith("_") or (home == "Tensor" and name in TEXTS)
            if is_public and callable(value) and not isinstance(value, (type, types.ModuleType)):
                yield home, name


def plain_name(name):
    return name if name.startswith("__") else name.rstrip("_")


def each(change, value):
    if isinstance(value, dict):
        return {key: each(change, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)) and not isinstance(value, torch.Size):
        return (list if isinstance(value, list) else tuple)(each(change, item) for item in value)
    return change(value) if isinstance(value, torch.Tensor) else value


def tensors_in(value):
    found = []
    each(found.append, value)
    return found


def copied(value):
    return each(lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad), value)


def arguments(text):
    """Each tensor has memory of its own, and keeps its order of dimensions."""
    given = eval(f"(lambda *args, **kwargs: (args, kwargs))({text})", cases.values())
    return each(lambda tensor: tensor.detach().clone(memory_format=torch.preserve_format), given)


def outcome(home, name, text):
    """What torch 1.4 does: its results, the arguments afterwards, and the gradient if there is one."""
    function, (args, kwargs) = getattr(HOMES[home], name), arguments(text)
    if name in ("backward", "retain_grad"):
        args[0].requires_grad_()
    before = arguments(text)
    for new, old in zip(tensors_in(before), tensors_in((args, kwargs))):
        new.requires_grad_(old.requires_grad)
    result = function(*args, **kwargs)
    in_place = home == "Tensor" and (name.startswith("__i") or name == plain_name(name) + "_")
    results = [] if in_place or name == "manual_seed" else copied(tensors_in(result)) or each(None, result)
    return {"given": before, "results": results, "after": copied(tensors_in(args)), "grad": gradient(function, text)}


def gradient(function, text):
    args, kwargs = arguments(text)
    try:
        first = tensors_in(args)[0].requires_grad_()
        result = tensors_in(function(*args, **kwargs))[0]
        result.backward(weights(result))
    except (RuntimeError, IndexError):  # It is in place, or not differentiable.
        return None
    return first.grad if result is not first else None


def weights(result):
    return torch.linspace(0.5, 1.5, max(result.numel(), 2))[: result.numel()].view(result.shape).to(result.dtype)


def remotely(node, command, is_method, given, want_grad):
    def send(tensor):
        return tensor.send(node).child

    args, kwargs = each(send, given)
    pointers = []

    def gather(value):
        if isinstance(value, (list, tuple)):
            list(map(gather, value))
        elif isinstance(value, sy.PointerTensor):
            pointers.append(value)

    gather(args)
    if want_grad is not None:
        sy.local_worker.send_command(node, "requires_grad_", pointers[0])
    result = sy.local_worker.send_command(node, command, args[0] if is_method else None, args[is_method:], kwargs)
    results = [result] if isinstance(result, sy.PointerTensor) else result
    if want_grad is not None:
        sy.local_worker.send_command(node, "backward", results[0], (want_grad,))
    return results, pointers


def assert_same(got, want, name):
    if not isinstance(want, torch.Tensor):
        assert got == want or name in cases.RANDOM, f"got {got!r}, wanted {want!r}"
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (
        f"got {got.dtype} {got.shape}, wanted {want.dtype} {want.shape}"
    )
    if name in cases.RANDOM:
        return
    if want.is_floating_point():
        got, want = (each.detach().double() for each in (got, want))
        got, want = (got.abs(), want.abs()) if name in cases.UP_TO_SIGN else (got, want)
        assert torch.allclose(got, want, 1e-4, 1e-4, equal_nan=True), f"got {got}, wanted {want}"
    else:
        assert got.tolist() == want.tolist(), f"got {got}, wanted {want}"


def check(node, home, name, want):
    base, is_method = plain_name(name), home == "Tensor"
    command = full_name(home, name)
    results, pointers = remotely(node, command, is_method, fresh(want["given"]), None)
    if tensors_in(want["results"]):
        assert len(results) == len(want["results"]), f"{len(results)} results, wanted {len(want['results'])}"
        for pointer, tensor in zip(results, want["results"]):
            assert_same(pointer.get(), tensor, base)
    elif want["results"] not in ([], None):
        assert_same(results, want["results"], base)
    for pointer, tensor in zip(pointers, want["after"]):
        assert_same(pointer.get(), tensor, base)
    if want["grad"] is not None:
        _, pointers = remotely(node, command, is_method, fresh(want["given"]), weights(want["results"][0]))
        assert_same(pointers[0].get().grad, want["grad"], base)


def fresh(given):
    """The same tensors under new ids."""
    return each(lambda tensor: tensor.detach().requires_grad_(tensor.requires_grad), given)


def full_name(home, name):
    return {"Tensor": "", "torch": "torch.", "F": "torch.nn.functional."}[home] + name


def record(path, calls):
    def tree(value):
        return sy.serde.msgpack.serde._simplify(sy.local_worker, value)

    rows = []
    for home, name, text, want in calls:
        for number, tensor in enumerate(tensors_in(want)):
            tensor.id = number
        rule = "random" if plain_name(name) in cases.RANDOM else "sign" if name in cases.UP_TO_SIGN else "close"
        rows.append((full_name(home, name), text, rule, tree(want)))
    with lzma.open(path, "wb") as file:
        file.write(msgpack.packb({"version": 1, "calls": rows}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", required=True)
    parser.add_argument("--id", default="bob")
    parser.add_argument("--record", metavar="FILE")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    names = list(public_names())
    covered = [(home, name) for home, name in names if not LEFT_OUT.fullmatch(name)]
    calls, problems = [], []
    for home, name in covered:  # before PySyft's hook has replaced torch's functions
        texts = TEXTS.get(f"{home}.{plain_name(name)}") or TEXTS.get(plain_name(name)) or []
        made = len(calls)
        for text in texts:
            try:
                calls.append((home, name, text, outcome(home, name, text)))
            except (RuntimeError, TypeError) as error:
                refusal = error
        if len(calls) == made:
            problems.append(f"{home}.{name} has no case that torch 1.4 accepts: {refusal if texts else ''}")

    node = WebsocketClientWorker(sy.TorchHook(torch), "127.0.0.1", options.port, id=options.id)
    for home, name, text, want in calls:
        try:
            check(node, home, name, want)
        except Exception as error:
            problems.append(f"{home}.{name}({text}): {type(error).__name__}: {error}")
    if options.record:
        record(options.record, calls)
    for problem in problems:
        print("FAIL", " ".join(problem.split())[:400])
    print(
        f"{len(covered)} of torch 1.4's {len(names)} public names are served; "
        f"{len(calls)} calls compared, {len(problems)} failed"
    )
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
