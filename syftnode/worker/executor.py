"""Runs one connection's Operations as they arrive: reads each from its tree, and stores its results under their ids.

The client does not wait, so more work is usually queued behind an operator that fails. That operator's results become
`Failed`, and the tensors that it should have written to are marked as spoiled. An operator that reads either fails with
the same error, and all others carry on.
"""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from syftnode.ops import allowlist, traits
from syftnode.ops.allowlist import Operator
from syftnode.ops.conform import matches
from syftnode.process.devices import Device
from syftnode.process.failures import explain
from syftnode.process.ipc import IDLE
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import EncodingError, ProtocolError, SyftError
from syftnode.protocol.messages import Outcome
from syftnode.serde import fields
from syftnode.serde.messages import KEYWORDS, RNG
from syftnode.serde.registry import Reader, Tree, array
from syftnode.tensors.kind import TensorKind
from syftnode.worker.kernels import Kernels, check_dense, check_not_resized, conformed
from syftnode.worker.recorder import Recorder
from syftnode.worker.store import OVERWRITES, Failed, Inherited, Namespace, as_entry, fills_storage

Tensor = torch.Tensor
_REF, _LIST = int(Code.REF), int(Code.LIST)
_NO_FIELDS = (None,) * 6


class _LenientReader(Reader):
    """Reads a failed operation's arguments, with None for each that cannot be read."""

    def __init__(self, objects: dict[Any, Any]) -> None:
        super().__init__()
        self._objects = objects

    def resolve(self, object_id: Any) -> Any:
        return self._objects.get(object_id)

    def value(self, tree: Tree) -> Any:
        with contextlib.suppress(Exception):
            return super().value(tree)


class Executor:
    def __init__(self, namespace: Namespace, device: Device, running: Any) -> None:
        self._namespace = namespace
        self._store = namespace.store
        self._kernels = Kernels(device, running, self._store.before_write)
        self._running = running
        self._recorder = Recorder(namespace, device)
        # For the storage of a status, the ids of the results that are valid only if that status passes its check.
        self._unchecked: weakref.WeakKeyDictionary[Any, Sequence[Any]] = weakref.WeakKeyDictionary()

    def run(self, operation: Sequence[Tree], called: bool, refusal: SyftError | None) -> Outcome | None:
        """Raises a SyftError, or `Inherited`. With a `refusal`, the operation fails for that reason without running."""
        if len(operation) != 6:
            if len(operation) > 6:
                raise ProtocolError("an Operation has at most six fields; see docs/protocol.md")
            operation = (*operation, *_NO_FIELDS)[:6]
        try:
            if refusal is not None:
                raise Inherited(refusal)
            return self._run(operation, called)
        except Inherited as inherited:
            self._mark_failed(operation, inherited.error, called)
            raise
        except Exception as cause:
            name = operation[0][:80] if type(operation[0]) is str else "?"
            error = explain(cause, f"aten.{name}", self._store.node)
        finally:
            self._running[0] = IDLE
        self._mark_failed(operation, error, called)
        raise type(error)(*error.args)

    def _run(self, operation: Sequence[Tree], called: bool) -> Outcome | None:
        name, trees, ids, keywords, layouts, rng = operation
        namespace, store = self._namespace, self._store
        objects = namespace.objects
        op = allowlist.find(name if type(name) is str else fields.exactly(str, name))
        args = self._values(trees if type(trees) is tuple else array(trees or ()), True)
        kwargs = dict(KEYWORDS.read(namespace, keywords)) if keywords else {}

        if store.records and self._recorder.is_needed(args, kwargs):
            return self._record(op, args, kwargs, operation, called)
        if store.spoiled:
            self._check_unspoiled(op, args, kwargs)
        if op.writes or op.random:
            rng = RNG.read(namespace, rng) if op.random else None
            result, rng, written = self._kernels.call_on_stored(op, args, kwargs, rng, called or bool(ids))
        else:
            result, rng, written = self._kernels.call(op, args, kwargs), None, ()

        # The usual case: one new tensor, just as the client assumed.
        if op.single and not (called or written) and type(layouts) is tuple and type(ids) is tuple:
            object_id = ids[0] if len(ids) == len(layouts) == 1 else None
            if (
                type(object_id) is int
                and layouts[0]
                and type(result) is Tensor
                and not result.is_meta
                and matches(result, layouts[0])
            ):
                store.charge(0 if op.views else result.nbytes)
                objects[object_id] = result
                return None

        if written and not (called or ids):  # The usual update in place, which stores nothing.
            check_not_resized(written)
            return None

        results = check_dense(op.flatten(result))
        if called and not ids:
            if sizes := [result.nbytes for result in results if isinstance(result, Tensor)]:  # item() stores nothing.
                store.charge(sum(sizes))
            lent = tuple(namespace.lend(r) if isinstance(r, Tensor) else r for r in results)
            if op.packet in traits.WITH_STATUS:
                self._note_status([held.id for held in lent])
            return Outcome(lent, rng)
        if kept := conformed(op, results, ids := array(ids) if ids else (), layouts, written):
            self._keep(kept, ids)
            if op.packet in traits.WITH_STATUS:
                self._note_status(ids)
        return Outcome((), rng) if called else None

    def _values(self, trees: Sequence[Tree], is_outermost: bool) -> list[Any]:
        """Nearly every argument is a number, a stored tensor or a list of those, so they take a short cut."""
        objects, values = self._namespace.objects, []
        for tree in trees:
            kind = type(tree)
            if kind is int or kind is float:
                values.append(tree)
                continue
            if kind is tuple and len(tree) == 2 and type(code := tree[0]) is int and type(body := tree[1]) is tuple:
                if code == _REF and len(body) == 1 and type(value := objects.get(body[0])) is Tensor:
                    values.append(value)
                    continue
                if code == _LIST and is_outermost:
                    values.append(self._values(body, False))
                    continue
            values.append(self._namespace.value(tree))
        return values

    def _note_status(self, ids: Sequence[Any]) -> None:
        if type(status := self._namespace.objects.get(ids[-1])) is Tensor:
            self._unchecked[status.untyped_storage()] = ids[:-1]

    def _record(
        self, op: Operator, args: list[Any], kwargs: dict[str, Any], operation: Sequence[Tree], called: bool
    ) -> Outcome | None:
        _, _, ids, _, layouts, rng = operation
        if TensorKind.among(args, kwargs):
            raise EncodingError(
                "an encoded tensor on a node cannot meet private data; encode the private pointer instead"
            )
        ids = [object_id if object_id is None else fields.identifier(object_id) for object_id in array(ids or ())]
        layouts = array(layouts or (None,) * len(ids))
        known = not called and all(layout or object_id is None for object_id, layout in zip(ids, layouts, strict=True))
        self._running[0] = op.number
        results, rng = self._recorder.record(
            op, args, kwargs, layouts if known else None, RNG.read(self._namespace, rng)
        )
        if called and not ids:
            return Outcome(tuple(r if r is None else self._namespace.lend(r) for r in results), rng)
        self._keep(conformed(op, results, ids, None, ()), ids)
        return Outcome((), rng) if called else None

    def _keep(self, results: Sequence[Any], ids: Sequence[Any]) -> None:
        for result, object_id in zip(results, ids, strict=True):
            if object_id is None:
                continue
            if type(object_id) is not int:
                fields.identifier(object_id)
            if isinstance(result, Tensor):
                self._store.charge(result.nbytes if isinstance(result, TensorKind) or type(result) is Tensor else 0)
            self._namespace.objects[object_id] = result if isinstance(result, Tensor | Failed) else as_entry(result)

    def _check_unspoiled(self, op: Operator, args: list[Any], kwargs: dict[str, Any]) -> None:
        if (op.views and not op.composite) or op.relayouts:
            return  # A view reads no value, and shares its base's storage, so it is spoiled too.
        renewed = op.packet in OVERWRITES and bool(args) and fills_storage(args[0])
        self._store.check_unspoiled((args[1:] if renewed else args, kwargs))
        if renewed:
            self._store.spoiled.pop(args[0].untyped_storage(), None)

    def _mark_failed(self, operation: Sequence[Tree], error: SyftError, called: bool) -> None:
        name, trees, ids, keywords = operation[:4]
        objects = self._namespace.objects
        # A client that waited gets the error at once, as from local torch, so it knows that the write did not happen.
        if not called and type(name) is str and name in allowlist.NAMES:
            op, reader = allowlist.find(name), _LenientReader(objects)
            with contextlib.suppress(SyftError, ValueError):
                kwargs = dict(KEYWORDS.read(reader, keywords))
                args = reader.values(trees or ())
                self._store.spoil(() if op.relayouts else op.written(args, kwargs), error)
                if op.packet in traits.CHECKS_OF_STATUS and type(status := op.argument("info", args, kwargs)) is Tensor:
                    ids = [each for each in self._unchecked.get(status.untyped_storage(), ()) if each in objects]
        for object_id in ids if type(ids) in (tuple, list) else ():
            if type(object_id) in (int, str):
                objects[object_id] = Failed(error)
