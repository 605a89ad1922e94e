"""A PySyft client's tensor commands: on tensors, on datasets and plans, and within plans."""

from collections.abc import Callable
from typing import Any

import torch

from syftnode.compat.codec import codes, writing
from syftnode.compat.codec.objects import Chain, PySyftDataset, PySyftPlan, StoredObject, innermost, mapped, new_id
from syftnode.compat.codec.reading import PySyftReader, body_of, placeholder_id
from syftnode.compat.worker import chains, moves, names, triples
from syftnode.compat.worker.guard import Guard
from syftnode.compat.worker.user_objects import UserObjects
from syftnode.plans.structure import leaves
from syftnode.process.devices import Device
from syftnode.protocol.errors import OperationError, OperatorNotAllowedError, PlanError
from syftnode.protocol.messages import Id
from syftnode.serde import fields
from syftnode.serde.registry import Tree
from syftnode.worker.store import Store

Tensor = torch.Tensor


class Commands:
    def __init__(self, objects: UserObjects, store: Store, device: Device, running: Any) -> None:
        self.doing = "a request"  # for the message, if it fails
        self._objects = objects
        self._store = store
        self._device = device
        self._reader = PySyftReader(store.node, device, objects.find)
        self._guard = Guard(store, device, running)
        self._own: dict[tuple[type, str], Callable[..., Any]] = {
            (PySyftDataset, "__len__"): lambda dataset: len(innermost(dataset.data.value)),
            (PySyftDataset, "__getitem__"): self._row,
            (PySyftDataset, "get_data"): lambda dataset: dataset.data.value,
            (PySyftDataset, "get_targets"): _targets,
            (PySyftPlan, "run"): self._run_plan,
            (PySyftPlan, "parameters"): lambda plan: tuple(each.value for each in plan.state.values()),
        }
        self._sharing: dict[str, Callable[..., Any]] = {
            triples.PREFIX + "spdz_mask": objects.triples.mask,
            triples.PREFIX + "spdz_compute": objects.triples.compute,
        }

    def perform(self, action: Tree) -> Tree:
        """The reply."""
        if action[0] == codes.COMMUNICATION:
            return self._move(*action[1][:4])
        tree, target, args, kwargs, ids, by_value = body_of(codes.COMPUTATION, action)
        reader = self._reader
        name = fields.exactly(str, reader.value(tree))
        self.doing = repr(name[:80])
        ids = [reader.id(each) for each in ids[1]]
        if target is not None and (type(target) is int or target[0] == codes.STR):
            given = (self._target(reader.id(target)), *reader.value(args))
        else:
            given = (*(() if target is None else (reader.value(target),)), *reader.value(args))
        keywords = fields.exactly(dict, reader.value(kwargs))
        try:
            with self._guard:
                result = self._call(name, target is not None, given, keywords)
        except triples.NoTriple as shortage:
            return writing.no_triple(shortage.wanted)
        if result is None or (target is not None and names.is_in_place(name)):
            return None
        if by_value is True and name in self._sharing:  # The client would never delete these.
            return writing.PySyftWriter().value(result)
        return self._keep(result, ids, by_value is True)

    def _target(self, name: Id) -> Any:
        """A stored object's id or, failing that, a search with one hit."""
        if type(name) is str and len(hits := self._objects.search([name])) == 1:
            return hits[0].value
        return self._objects.find(name).value

    def _call(self, name: str, is_method: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        own = self._own.get((type(args[0]), name)) if is_method else self._sharing.get(name)
        return own(*args, **kwargs) if own else chains.call(name, is_method, args, kwargs)

    def _keep(self, result: Any, ids: list[Id], by_value: bool) -> Tree:
        tensors = [each for each in leaves(result) if isinstance(each, Tensor | Chain)]
        if not tensors and result != ():
            return writing.PySyftWriter().value(result)
        if any(inner.is_meta or inner.layout is not torch.strided for inner in map(innermost, tensors)):
            raise OperationError("only dense tensors with values can be held on a node")
        named = [*ids, *(new_id() for _ in tensors[len(ids) :])][: len(tensors)]
        kept = [StoredObject(object_id, tensor) for object_id, tensor in zip(named, tensors, strict=True)]
        try:
            for stored in kept:
                self._objects.keep(stored)
        except BaseException:
            for object_id in named:
                self._objects.drop(object_id)
            raise
        if by_value:
            entries = iter(kept)
            reply = mapped(lambda each: next(entries) if isinstance(each, Tensor | Chain) else each, result)
            return writing.PySyftWriter().value(reply)
        return None if len(named) == len(ids) else writing.more_results(named)

    def _row(self, dataset: PySyftDataset, index: Any) -> tuple[Any, ...]:
        parts = dataset.data.value, _targets(dataset)
        return tuple(chains.call("__getitem__", True, (part, index), {}) for part in parts)

    def _run_plan(self, plan: PySyftPlan, inputs: Any, _: Any = None) -> Any:
        given = list(leaves(inputs))
        if len(given) != len(plan.inputs):
            raise PlanError(f"the plan takes {len(plan.inputs)} tensors, and was given {len(given)}")
        bound = {holder: each.value for holder, each in plan.state.items()} | dict(zip(plan.inputs, given, strict=True))
        reader = PySyftReader(self._store.node, self._device, self._objects.find, bound)
        for action in plan.actions:
            if action[0] != codes.COMPUTATION:
                raise PlanError("a plan that sends, moves or shares tensors cannot run on a node")
            name, target, args, kwargs, ids, _ = action[1]
            name = fields.exactly(str, reader.value(name))
            self.doing = f"{name[:80]!r} in a plan"
            arguments = (*(() if target is None else (reader.value(target),)), *reader.value(args))
            result = chains.call(name, target is not None, arguments, fields.exactly(dict, reader.value(kwargs)))
            if result is not None and ids is not None:
                bound.update(zip(map(placeholder_id, ids[1]), leaves(result), strict=False))
        outputs = tuple(bound[holder] for holder in plan.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _move(self, name: Tree, pointer: Tree, peers: Tree, options: Tree) -> None:
        reader = self._reader
        self.doing = "move"
        _, object_id, _, path, *_ = body_of(codes.POINTER, pointer)
        if reader.value(name) != "remote_send" or path is not None or reader.value(options).get("requires_grad"):
            raise OperatorNotAllowedError("a node moves whole tensors, and sends no gradient back; move a copy()")
        (peer,) = reader.value(peers)
        stored = self._objects.find(reader.id(object_id))
        moves.send(stored, str(peer), self._store)
        self._objects.drop(stored.id)


def _targets(dataset: PySyftDataset) -> Any:
    if dataset.targets is None:
        raise OperationError("this dataset has no targets; use its .data")
    return dataset.targets.value
