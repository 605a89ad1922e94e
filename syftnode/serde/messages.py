"""The layout of every message."""

from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.serde.fields import (
    BYTES,
    COUNT,
    ID,
    LAYOUT,
    TEXT,
    VALUE,
    bare,
    count,
    exactly,
    many,
    optional,
    pair,
    register_record,
)

RNG = optional(bare(lambda field: field if type(field) is bytes else count(field)))
FLAG = bare(lambda field: exactly(bool, field))
PIECE = bare(lambda field: bytes(field) if type(field) is memoryview else exactly(bytes, field))
RESULTS = many(optional(ID))
KEYWORDS = many(pair(TEXT, VALUE))
LAYOUTS = optional(many(optional(LAYOUT)))

register_record(Code.REF, m.Ref, ID, finish=lambda reader, ref: reader.resolve(ref.id))
register_record(Code.OPERATION, m.Operation, TEXT, many(VALUE), RESULTS, KEYWORDS, LAYOUTS, RNG)
register_record(Code.OBJECT_MESSAGE, m.ObjectMessage, ID, VALUE)
register_record(Code.FORCE_DELETE, m.ForceDelete, many(ID))
register_record(Code.LABEL, m.Label, ID, many(TEXT), optional(TEXT))
register_record(Code.RECOVER, m.Recover)

register_record(Code.OBJECT_REQUEST, m.ObjectRequest, ID)
register_record(Code.GET_SHAPE, m.GetShape, ID)
register_record(Code.IS_NONE, m.IsNone, ID)
register_record(Code.SEARCH, m.Search, many(TEXT))
register_record(Code.COUNT_OBJECTS, m.CountObjects)
register_record(Code.CLEAR_OBJECTS, m.ClearObjects)
register_record(Code.LIST_DATASETS, m.ListDatasets)
register_record(Code.OPEN_DATASET, m.OpenDataset, TEXT)
register_record(Code.PUBLISH, m.Publish, ID)
register_record(Code.UNPUBLISH, m.Unpublish, many(TEXT))

register_record(Code.FILE_REQUEST, m.FileRequest, TEXT, VALUE)
register_record(Code.LIST_REQUESTS, m.ListRequests, optional(TEXT))
register_record(Code.GET_RESULT, m.GetResult, TEXT)
register_record(Code.WITHDRAW, m.Withdraw, TEXT)
register_record(Code.REQUEST_STATE, m.RequestState, TEXT, TEXT, TEXT, TEXT, optional(TEXT))

register_record(Code.GET_SIGNER, m.GetSigner, TEXT)
register_record(Code.OPEN_JOB, m.OpenJob, VALUE, TEXT)
register_record(Code.JOB_STATE, m.JobState, TEXT, TEXT, COUNT, VALUE, optional(TEXT))
register_record(Code.JOB_STEP, m.JobStep, TEXT, TEXT, VALUE)
register_record(Code.CLOSE_JOB, m.CloseJob, TEXT, FLAG)
register_record(Code.QUERY, m.Query, TEXT, VALUE, FLAG)
register_record(Code.GET_BUDGET, m.GetBudget, TEXT)
register_record(Code.DESCRIBE_DATASET, m.DescribeDataset, TEXT)

register_record(Code.HAS_PEER, m.HasPeer, TEXT)
register_record(Code.EXPECT, m.Expect)
register_record(Code.SEND_TO_PEER, m.SendToPeer, ID, TEXT, TEXT)
register_record(Code.CLAIM, m.Claim, TEXT)

register_record(
    Code.HELD,
    m.Held,
    ID,
    optional(COUNT),
    optional(LAYOUT),
    many(TEXT),
    optional(TEXT),
    optional(TEXT),
    finish=lambda reader, held: reader.hold(held),
)
register_record(Code.OUTCOME, m.Outcome, many(VALUE), RNG)
register_record(
    Code.DATASET, m.DatasetRecord, TEXT, VALUE, VALUE, many(TEXT), many(TEXT), optional(TEXT), many(TEXT), VALUE
)

register_record(Code.HELLO, m.Hello, many(COUNT))
register_record(Code.WELCOME, m.Welcome, COUNT, TEXT, TEXT, COUNT, TEXT)
register_record(Code.RESUME, m.Resume, optional(BYTES), COUNT)
register_record(Code.RESUMED, m.Resumed, BYTES, COUNT, COUNT)
register_record(Code.ACK, m.Ack, COUNT)
register_record(Code.PING, m.Ping)
register_record(Code.BATCH, m.Batch, many(VALUE))
register_record(Code.CALL, m.Call, ID, VALUE)
register_record(Code.REPLY, m.Reply, ID, VALUE)
register_record(Code.FAILURE, m.Failure, optional(ID), TEXT, TEXT)
register_record(Code.CHUNK, m.Chunk, COUNT, COUNT, COUNT, PIECE)
register_record(Code.CREDIT, m.Credit, COUNT)
register_record(Code.CANCEL, m.Cancel)
register_record(Code.RESET, m.Reset, TEXT, TEXT)
