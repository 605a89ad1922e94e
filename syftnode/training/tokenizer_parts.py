"""Which tokenizers a site runs, judged from their JSON before the `tokenizers` library sees it.

A tokenizer comes from a client, and runs on private texts. It must not hang on one, or make it grow without bound.
"""

import base64
import math
from collections.abc import Iterator, Mapping
from typing import Any

from syftnode.protocol.errors import TrainingError

Part = Mapping[str, Any]

MAX_ID = 1 << 24
MAX_TOKEN_CHARACTERS = 1024
_MAX_PARTS, _MAX_GROWTH, _MAX_ADDED_TOKENS = 32, 2048, 100_000
_MAX_WORD, _MAX_VETTED_WORD = 1000, 200  # WordPiece's time grows with the square of a word's length.

# For each stage, the key of a Sequence's items, and how many characters each kind of part can make of one.
_STAGES: dict[str, tuple[str, dict[str, int]]] = {
    "normalizer": (
        "normalizers",
        {"NFKC": 18, "NFKD": 18, "NFC": 3, "NFD": 4, "BertNormalizer": 4, "ByteLevel": 4, "Lowercase": 2, "Prepend": 2}
        | dict.fromkeys(("StripAccents", "Strip", "Nmt", "Replace", "Precompiled"), 1),
    ),
    "pre_tokenizer": (
        "pretokenizers",
        {"ByteLevel": 5, "Metaspace": 2}
        | dict.fromkeys(("BertPreTokenizer", "Whitespace", "WhitespaceSplit", "Punctuation", "Digits"), 1)
        | dict.fromkeys(("Split", "CharDelimiterSplit", "UnicodeScripts"), 1),
    ),
    "post_processor": (
        "processors",
        dict.fromkeys(("TemplateProcessing", "BertProcessing", "RobertaProcessing", "ByteLevel"), 1),
    ),
}
_MODELS = ("WordPiece", "BPE", "WordLevel", "Unigram")
# A client's own table or pattern decides what these do, or they are known to fail on some texts.
_UNVETTED = frozenset({"Precompiled", "Replace", "Prepend", "Strip", "Split", "UnicodeScripts", "Unigram"})

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_STOCK_PATTERNS = (
    " {2,}",
    r"\s+",
    r"\s{2,}|[\n\r\t]",
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    _WORDS % r"\p{N}",
    _WORDS % r"\p{N}{1,3}",
)


def _refuse_if(condition: Any, cause: str, way_out: str = "use a tokenizer without that") -> None:
    if condition:
        raise TrainingError(f"a site does not run a tokenizer that {cause}; {way_out}")


def _parts(definition: Part, stage: str) -> Iterator[Part]:
    items, kinds = _STAGES[stage]
    waiting = [] if definition.get(stage) is None else [definition[stage]]
    for count, part in enumerate(waiting):
        _refuse_if(count == _MAX_PARTS, f"has more than {_MAX_PARTS} parts in its {stage}", "use fewer")
        if part["type"] == "Sequence":
            waiting += part[items]
        else:
            _refuse_if(part["type"] not in kinds, f"has a {stage} of the kind {ascii(part['type'])[:40]}")
            yield part


def _growth(part: Part) -> float:
    """Of a part that holds texts of the client's own."""
    if part["type"] == "Precompiled":  # a trie's size in bytes, the trie, and the replacements with a NUL after each
        table = base64.b64decode(part["precompiled_charsmap"], validate=True)
        replacements = table[4 + int.from_bytes(table[:4], "little") // 4 * 4 :].decode().split("\0")
        return max(1, *map(len, replacements))
    if part["type"] == "Prepend":
        _refuse_if(len(part["prepend"]) > 1, "puts more than one character before a text")
    if part["type"] in ("Replace", "Split"):
        ((kind, pattern),) = part["pattern"].items()
        _refuse_if(kind != "String" and pattern not in _STOCK_PATTERNS, "has a regular expression of its own")
        _refuse_if(not 0 < len(pattern) <= MAX_TOKEN_CHARACTERS, "looks for an empty or a very long text")
        shortest = len(pattern) if kind == "String" else 1
        _refuse_if(len(part.get("content", "")) > shortest, "replaces a text by a longer one")
    return 1


def _check_template(part: Part) -> None:
    texts = [piece["Sequence"]["id"] for piece in part["single"] if "Sequence" in piece]
    _refuse_if(texts != ["A"], "repeats a text, or leaves it out, in its template")
    lengths = [len(part["single"]), *(len(each["ids"]) for each in part["special_tokens"].values())]
    _refuse_if(max(lengths) > _MAX_PARTS, f"has a template of more than {_MAX_PARTS} tokens")


def _check_model(model: Part) -> None:
    kind, vocabulary = model["type"], model["vocab"]
    _refuse_if(kind not in _MODELS, "has an unknown kind of model", f"use one of {', '.join(_MODELS)}")
    _refuse_if(model.get("dropout"), "has BPE dropout, which draws at random", "set its model's dropout to None")
    _refuse_if(
        model.get("max_input_chars_per_word", 0) > _MAX_WORD,
        f"splits words of more than {_MAX_WORD} characters",
        "lower its max_input_chars_per_word",
    )
    if kind == "Unigram":
        tokens, has_unknown = [token for token, _ in vocabulary], model.get("unk_id") is not None
    else:
        tokens, unknown = list(vocabulary), model.get("unk_token")
        has_unknown = unknown in vocabulary or (kind == "BPE" and unknown is None)
    _refuse_if(not has_unknown, "fails on a word that it does not know", "put its unk_token into its vocabulary")
    affixes = (model.get(name) or "" for name in ("continuing_subword_prefix", "end_of_word_suffix"))
    _refuse_if(max(map(len, affixes)) > _MAX_PARTS, f"marks subwords with more than {_MAX_PARTS} characters")
    _check_tokens(tokens)


def _check_tokens(tokens: list[str]) -> None:
    longest = max(map(len, tokens), default=0)
    _refuse_if(longest > MAX_TOKEN_CHARACTERS, f"has a token of more than {MAX_TOKEN_CHARACTERS} characters")


def check_parts(definition: Part) -> bool:
    """Whether it is vetted: made only of parts whose time and failures no text can steer much.

    It raises a TrainingError if it must not run at all, and any other error if it is malformed.
    """
    model, added = definition["model"], definition.get("added_tokens", [])
    _check_model(model)
    _refuse_if(len(added) > _MAX_ADDED_TOKENS, f"has more than {_MAX_ADDED_TOKENS:,} added tokens")
    _check_tokens([each["content"] for each in added])
    parts = [(stage, part) for stage in _STAGES for part in _parts(definition, stage)]
    growth = math.prod(_STAGES[stage][1][part["type"]] * _growth(part) for stage, part in parts)
    _refuse_if(growth > _MAX_GROWTH, "could make a text thousands of times as long", "use fewer normalizers")
    framing = [part for stage, part in parts if stage == "post_processor" and part["type"] != "ByteLevel"]
    _refuse_if(len(framing) > 1, "adds special tokens in more than one step")
    for part in framing:
        if part["type"] == "TemplateProcessing":
            _check_template(part)
    kinds = [model["type"], *(part["type"] for stage, part in parts if stage != "post_processor")]
    # A token that takes the spaces beside it fails if the next token starts among them.
    strips = any(each["lstrip"] or each["rstrip"] for each in added)
    return (
        _UNVETTED.isdisjoint(kinds)
        and len(set(kinds)) == len(kinds)
        and model.get("max_input_chars_per_word", 0) <= _MAX_VETTED_WORD
        and not (strips and any(each["content"] != each["content"].strip() for each in added))
    )
