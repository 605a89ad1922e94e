"""Tokenising at a site beside the libraries' own results, and text models beside plain torch."""

import contextlib
import copy
import json
import random

import msgspec
import pandas as pd
import pytest
import tokenizers
import torch
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers
from torch import nn
from torch.nn import functional

import syftnode as sy

WORDS = "the patient has no fever mild severe cough pain since Monday café 120/80 mg , . 頭痛".split()  # noqa: SIM905
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
LENGTH, ROWS = 12, 16


def notes(count, most, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(2, most))) for _ in range(count)]


def trained(model, trainer, **parts):
    tokenizer = tokenizers.Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.train_from_iterator(notes(30, 9), trainer)
    return tokenizer


def word_piece():
    vocabulary = [*SPECIAL, *"the patient has no fever mild se ##vere cough pain since mon ##day cafe , .".split()]  # noqa: SIM905
    tokenizer = tokenizers.Tokenizer(models.WordPiece({each: at for at, each in enumerate(vocabulary)}))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]:1", None, [("[CLS]", 2), ("[SEP]", 3)])
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def byte_pairs():
    trainer = trainers.BpeTrainer(vocab_size=60, special_tokens=SPECIAL, show_progress=False)
    return trained(models.BPE(), trainer, pre_tokenizer=pre_tokenizers.ByteLevel(add_prefix_space=False))


def unigram():
    pieces = [*SPECIAL, *(f"▁{each}" for each in WORDS[::2]), *sorted(set("▁".join(WORDS)))]
    tokenizer = tokenizers.Tokenizer(models.Unigram([(each, -1.0) for each in pieces], 1))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    return tokenizer


def wrapped(tokenizer, **settings):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **{"pad_token": "[PAD]"} | settings)


def encoded(tokenizer, texts):
    return dict(tokenizer(texts, padding="max_length", truncation=True, max_length=LENGTH, return_tensors="pt"))


TEXTS = [
    *("", " ", "Café [SEP] pain", "\0\u200b🙂", "x" * 3000, " " * 3000 + "pain", "pain" + " " * 3000, "1234567 " * 400),
    *notes(10, 9),
    *notes(20, 900),
]


@pytest.mark.parametrize("make", [word_piece, byte_pairs, unigram])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"padding_side": "left", "truncation_side": "left"},
        {"split_special_tokens": True, "model_input_names": ["input_ids", "token_type_ids", "attention_mask"]},
    ],
    ids=["usual", "left", "types"],
)
def test_the_tokens_are_those_of_transformers(make, settings):
    tokenizer = wrapped(make(), **settings)
    wanted = encoded(tokenizer, [*TEXTS, ""])  # This leaves its padding and truncation in the tokenizer.
    torch.testing.assert_close(sy.Tokenize("note", tokenizer, LENGTH).record().encode([*TEXTS, None]), wanted)


def test_the_tokens_are_those_of_a_bare_tokenizer():
    tokenizer = word_piece()
    tokenizer.enable_truncation(LENGTH, direction="left")
    tokenizer.enable_padding(direction="left", pad_id=3, length=LENGTH)
    found, wanted = sy.Tokenize("note", tokenizer, LENGTH).record().encode(TEXTS), list(map(tokenizer.encode, TEXTS))
    assert found["input_ids"].tolist() == [each.ids for each in wanted]
    assert found["attention_mask"].tolist() == [each.attention_mask for each in wanted]


def test_private_training_reads_64_characters_for_each_token():
    record, texts = sy.Tokenize("note", word_piece(), LENGTH).record(), ["no" + " " * 64 * LENGTH + "pain", "no"]
    assert record.encode(texts)["attention_mask"].sum(1).tolist() == [4, 3]
    assert record.encode(texts, private=True)["attention_mask"].sum(1).tolist() == [3, 3]


def test_only_stock_parts_are_vetted():
    vetted = [sy.Tokenize("note", make(), LENGTH).record().vetted for make in (word_piece, byte_pairs, unigram)]
    assert vetted == [True, True, False]


RECORD = sy.Tokenize("note", word_piece(), LENGTH).record()
PARTS = json.loads(RECORD.definition)
_TEXT = {"Sequence": {"id": "A", "type_id": 0}}


def with_model(**changes):
    return {"model": PARTS["model"] | changes}


def replacing(pattern, content):
    return {"normalizer": {"type": "Replace", "pattern": pattern, "content": content}}


def normalising(kind, count):
    return {"normalizer": {"type": "Sequence", "normalizers": [{"type": kind}] * count}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": None}, "malformed"),
        (with_model(vocab=7), "malformed"),
        ({"added_tokens": [{"content": "a"}]}, "malformed"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "!"}}, "malformed"),
        ({"post_processor": PARTS["post_processor"] | {"special_tokens": {}}}, "malformed"),
        (with_model(type="Python"), "unknown kind of model"),
        (with_model(dropout=0.1), "dropout"),
        (with_model(unk_token="absent"), "word that it does not know"),
        (with_model(max_input_chars_per_word=10**6), "words of more than"),
        (with_model(vocab={"[UNK]": 0, "a" * 2000: 1}), "token of more than"),
        (with_model(vocab={"[UNK]": 2**30}), "token's id"),
        ({"pre_tokenizer": {"type": "Other"}}, "pre_tokenizer of the kind 'Other'"),
        (replacing({"Regex": "(a+)+$"}, ""), "regular expression of its own"),
        (replacing({"String": "a"}, "aa"), "by a longer one"),
        (replacing({"String": ""}, ""), "empty"),
        (normalising("NFKD", 3), "thousands of times as long"),
        (normalising("Nmt", 40), "more than 32 parts"),
        ({"post_processor": PARTS["post_processor"] | {"single": [_TEXT, _TEXT]}}, "repeats a text"),
    ],
)
def test_a_definition_that_a_site_must_not_run_is_refused(changes, words):
    with pytest.raises(sy.TrainingError, match=words):
        msgspec.structs.replace(RECORD, definition=json.dumps(PARTS | changes)).check()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"definition": "{"}, "malformed"),
        ({"definition": "[" * 100_000}, "malformed"),
        ({"max_length": 2}, "no room for text"),
        ({"max_length": 10**9}, "max_length"),
        ({"pad_id": -1}, "padding token"),
        ({"padding_side": "up"}, "malformed"),
        ({"outputs": ("attention_mask",)}, "input_ids"),
        ({"column": ""}, "name of a column"),
    ],
)
def test_malformed_settings_are_refused(changes, words):
    with pytest.raises(sy.TrainingError, match=words):
        msgspec.structs.replace(RECORD, **changes).check()


def test_a_tokenizer_that_is_code_is_refused():
    own = word_piece()
    own.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(object())
    with pytest.raises(sy.TrainingError, match="is Python code"):
        sy.Tokenize("note", own)
    with pytest.raises(sy.TrainingError, match="needs a fast tokenizer"):
        sy.Tokenize("note", str.split)


FRAME = pd.DataFrame({"note": notes(ROWS, 14), "age": [at / 7 for at in range(ROWS)], "label": [0, 1] * (ROWS // 2)})
NOTES, LABELS = FRAME.note.tolist(), torch.tensor(FRAME.label)


@pytest.fixture(scope="module")
def table():
    with contextlib.ExitStack() as stack:
        held = {"a": FRAME[:6], "b": FRAME[6:]}
        nodes = [sy.VirtualWorker(id=name, datasets={"notes": held[name]}, text=["note"]) for name in held]
        yield sy.Table(list(map(stack.enter_context, nodes)), "notes")


@pytest.fixture(scope="module")
def tokenizer():
    return wrapped(word_piece())


def config(**settings):
    return sy.TrainConfig(**{"optimizer_args": {"lr": 0.5}, "batch_size": ROWS, "target": "label"} | settings)


def check_round(model, table, settings, loss, **options):
    """`loss` is a function of the model, on all the rows."""
    plain = copy.deepcopy(model).train()
    loss(plain).backward()
    torch.optim.SGD(plain.parameters(), 0.5).step()
    run = sy.fit(model, table, settings, 1, **options)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    return run, pytest.approx(loss(plain.eval()).item(), rel=1e-5)


def distilbert(vocabulary, positions=LENGTH):
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    sizes = {"dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 16, "max_position_embeddings": positions}
    certain = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0, "initializer_range": 0.3}
    return DistilBertForSequenceClassification(DistilBertConfig(vocab_size=vocabulary, **sizes, **certain))


@pytest.mark.parametrize("lora", [pytest.param(False, marks=pytest.mark.slow), True], ids=["whole", "lora"])
def test_a_stock_classifier(table, tokenizer, lora):
    model, given = distilbert(len(tokenizer)), encoded(tokenizer, NOTES)
    if lora:
        import peft

        adapters = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["q_lin", "v_lin"], init_lora_weights=False)
        model = peft.get_peft_model(model, adapters)
    settings = config(inputs=sy.Tokenize("note", tokenizer, LENGTH))
    run, after = check_round(model, table, settings, lambda model: model(**given, labels=LABELS).loss, validate=table)
    assert run.history["val_loss"][0] == after


def test_a_stock_language_model(table):
    from transformers import GPT2Config, GPT2LMHeadModel

    tokenizer = wrapped(byte_pairs(), pad_token=None, eos_token="[SEP]")
    text, sizes = sy.Tokenize("note", tokenizer, LENGTH), {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 16}
    certain = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0) | {"bos_token_id": 3, "eos_token_id": 3}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **sizes, **certain))
    tokenizer.pad_token = tokenizer.eos_token
    given = encoded(tokenizer, NOTES[6:])
    labels = given["input_ids"].masked_fill(given["attention_mask"] == 0, -100)
    assert (labels == -100).any()
    settings, rows = config(inputs=text, target=text, loss="next_token"), table.at("b")
    run, after = check_round(model, rows, settings, lambda model: model(**given, labels=labels).loss, validate=rows)
    assert run.history["val_loss"][0] == after


class Bag(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.words, self.head = nn.Embedding(vocabulary, 4), nn.Linear(4, 2)

    def forward(self, tokens, mask):
        return self.head((self.words(tokens) * mask.unsqueeze(2)).sum(1) / mask.sum(1, keepdim=True))


class NoteAndAge(Bag):
    def forward(self, note, age):
        return super().forward(note["input_ids"], note["attention_mask"]) * age


@pytest.mark.parametrize("kind", ["tokens", "tokens and mask", "beside a table"])
def test_a_model_of_ones_own(table, tokenizer, kind):
    text, given, size = sy.Tokenize("note", tokenizer, LENGTH), encoded(tokenizer, NOTES), len(tokenizer)
    model, inputs, arguments = {
        "tokens": (nn.Sequential(nn.Embedding(size, 2), nn.Flatten(), nn.Linear(24, 2)), text, [given["input_ids"]]),
        "tokens and mask": (Bag(size), text, [given["input_ids"], given["attention_mask"]]),
        "beside a table": (NoteAndAge(size), {"note": text, "age": ["age"]}, [given, torch.arange(ROWS)[:, None] / 7]),
    }[kind]
    settings = config(inputs=inputs)
    _, after = check_round(model, table, settings, lambda model: functional.cross_entropy(model(*arguments), LABELS))
    assert sy.evaluate(model, table).loss == after


def test_private_training_follows_the_gradient(table, tokenizer):
    model, given = Bag(len(tokenizer)), encoded(tokenizer, NOTES)
    functional.cross_entropy(model(given["input_ids"], given["attention_mask"]), LABELS * 0).backward()
    before, gradient = model.head.weight.detach().clone(), model.head.weight.grad.clone()
    settings = config(inputs=sy.Tokenize("note", tokenizer, LENGTH), target="label > 1")
    sy.fit(model, table, settings, 1, dp=sy.DP(1e6, clip=1, noise_multiplier=0.1))
    assert torch.cosine_similarity((before - model.head.weight).flatten(), gradient.flatten(), 0) > 0.8


def test_a_tokenizer_with_more_tokens_than_the_model_is_refused_before_any_job(table, tokenizer):
    with pytest.raises(sy.TrainingError, match=r"tokenizer has 20 tokens.*model's own tokenizer"):
        sy.fit(Bag(10), table, config(inputs=sy.Tokenize("note", tokenizer, LENGTH)), 1)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ("note", r"give it as sy.Tokenize\('note', tokenizer\)"),
        (sy.Tokenize("age", word_piece()), "not as text"),
        (sy.Tokenize("letter", word_piece()), "--text"),
    ],
)
def test_the_column_must_be_text_and_be_tokenised(table, inputs, words):
    with pytest.raises(sy.SyftError, match=words):
        sy.fit(Bag(30), table, config(inputs=inputs), 1)
