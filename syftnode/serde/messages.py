"""Registers the core messages, and names the fields of an operation that other values have too."""

from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.serde.fields import field_for, register_messages, register_record

RESULTS, KEYWORDS, RNG = (field_for(m.Operation.__annotations__[name]) for name in ("results", "kwargs", "rng"))

register_record(Code.REF, m.Ref, finish=lambda reader, ref: reader.resolve(ref.id))
register_record(Code.HELD, m.Held, finish=lambda reader, held: reader.hold(held))
register_record(Code.DATASET, m.DatasetRecord)
register_messages(m.__name__)
