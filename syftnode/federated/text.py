"""`sy.Tokenize`: a text column as a model's input."""

from dataclasses import dataclass, field
from typing import Any, get_args

import msgspec

from syftnode.protocol.errors import TrainingError
from syftnode.training.text import UNUSED, Output, Tokenizing

_PADDING_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>", "<eos>", "[EOS]", "[SEP]")


def _definition(tokenizer: Any) -> str:
    """Without the padding and truncation that each call of a Hugging Face tokenizer leaves behind in it."""
    try:
        saved = tokenizer.to_str()
    except Exception:
        raise TrainingError(
            "the tokenizer has a part that is Python code, and only its data can go to a site; "
            "build it from the parts that the tokenizers library has"
        ) from None
    return msgspec.json.encode(msgspec.json.decode(saved) | UNUSED).decode()


def _bare_settings(tokenizer: Any) -> dict[str, Any]:
    padding, truncation = tokenizer.padding or {}, tokenizer.truncation or {}
    usual = (found for token in _PADDING_TOKENS if (found := tokenizer.token_to_id(token)) is not None)
    return {
        "pad_id": padding.get("pad_id", next(usual, 0)),
        "pad_type_id": padding.get("pad_type_id", 0),
        "padding_side": padding.get("direction", "right"),
        "truncation_side": truncation.get("direction", "right"),
        "split_special_tokens": tokenizer.encode_special_tokens,
    }


def _wrapped_settings(tokenizer: Any) -> dict[str, Any]:
    names = tuple(tokenizer.model_input_names)
    if others := [name for name in names if name not in get_args(Output)]:
        raise TrainingError(
            f"the tokenizer's model takes {others[0]!r}, which a site cannot make from a text; "
            "leave it out of the tokenizer's model_input_names if the model can do without"
        )
    return {
        "pad_id": next((each for each in (tokenizer.pad_token_id, tokenizer.eos_token_id) if each is not None), 0),
        "pad_type_id": tokenizer.pad_token_type_id,
        "padding_side": tokenizer.padding_side,
        "truncation_side": tokenizer.truncation_side,
        "split_special_tokens": bool(tokenizer.split_special_tokens),
        "outputs": names,
    }


@dataclass(frozen=True, init=False)
class Tokenize:
    """Each site tokenises its own texts in `column`, which its owner has allowed with `--text`.

    `tokenizer` is a Hugging Face fast tokenizer or a `tokenizers.Tokenizer`. Only its data is kept, as it is now. Each
    text is padded or cut to `max_length` tokens.
    """

    column: str
    max_length: int
    _record: Tokenizing = field(repr=False)

    def __init__(self, column: str, tokenizer: Any, max_length: int = 128) -> None:
        if not isinstance(column, str):
            raise TrainingError('Tokenize takes the name of a column first, as in Tokenize("note", tokenizer)')
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if not hasattr(backend, "to_str"):
            raise TrainingError(
                f"Tokenize needs a fast tokenizer, whose data can go to a site, and got a {type(tokenizer).__name__}; "
                "pass AutoTokenizer.from_pretrained(...) or a tokenizers.Tokenizer"
            )
        settings = _bare_settings(backend) if backend is tokenizer else _wrapped_settings(tokenizer)
        record = Tokenizing(column, _definition(backend), max_length, **settings)
        record.check()
        vars(self).update(column=column, max_length=max_length, _record=record)

    def record(self) -> Tokenizing:
        return self._record
