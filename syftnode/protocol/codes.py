"""The frozen table of type codes. A number is never reused or changed.

Codes below 70 are the ones that PySyft 0.2.9 gave to the same type.
"""

from enum import IntEnum, unique


@unique
class Code(IntEnum):
    DICT = 0
    LIST = 1
    RANGE = 2
    SET = 3
    SLICE = 4
    TUPLE = 6
    ELLIPSIS = 7
    NUMPY_ARRAY = 8
    NUMPY_SCALAR = 9
    DEVICE = 10
    SIZE = 11
    PARAMETER = 13
    TENSOR = 14
    MULTI_POINTER = 19
    PLAN = 21
    PROTOCOL = 24
    POINTER = 25
    OBJECT_WRAPPER = 28
    OPERATION = 33
    OBJECT_MESSAGE = 34
    OBJECT_REQUEST = 35
    IS_NONE = 36
    GET_SHAPE = 37
    FORCE_DELETE = 38
    SEARCH = 39
    MEMORY_FORMAT = 49
    DTYPE = 52
    REF = 56

    BIG_INTEGER = 71
    COMPLEX = 72
    LONG_BYTES = 73
    FROZENSET = 74
    ORDERED_DICT = 75
    TORCH_LAYOUT = 76
    RETURN_TYPE = 77
    HELD = 78
    OUTCOME = 79
    DATASET = 80
    REQUEST_STATE = 81
    LAYER = 82
    PAILLIER = 83
    PAILLIER_KEY = 84

    HELLO = 90
    WELCOME = 91
    BATCH = 92
    CALL = 93
    REPLY = 94
    FAILURE = 95
    CHUNK = 96
    CREDIT = 97
    CANCEL = 98
    RESET = 99
    LABEL = 100
    COUNT_OBJECTS = 101
    LIST_DATASETS = 102
    OPEN_DATASET = 103
    RECOVER = 104
    PUBLISH = 105
    UNPUBLISH = 106
    FILE_REQUEST = 107
    LIST_REQUESTS = 108
    GET_RESULT = 109
    WITHDRAW = 110
    HAS_PEER = 111
    EXPECT = 112
    SEND_TO_PEER = 113
    CLAIM = 114

    RUN_PLAN = 120
    PLAN_OUTCOME = 121
    PLAN_BACKWARD = 122
    OPEN_PLAN = 123
    OPENED_PLAN = 124

    GET_SIGNER = 140
    OPEN_JOB = 141
    JOB_STATE = 142
    JOB_STEP = 143
    CLOSE_JOB = 144
    QUERY = 145
    GET_BUDGET = 146
