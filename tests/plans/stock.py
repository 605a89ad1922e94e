"""Tiny models from transformers, PEFT, torchvision and torch, each behind one float32 input, with rows for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from tests.vision import torchvision

Tensor = torch.Tensor
TOKENS, VOCABULARY = 6, 23


class Text(nn.Module):
    """A row has its tokens and then its attention mask."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, rows: Tensor) -> Tensor:
        tokens = rows.shape[1] // 2
        ids, mask = rows[:, :tokens].to(torch.int64), rows[:, tokens:].to(torch.int64)
        return self.model(input_ids=ids, attention_mask=mask).logits


class Picked(nn.Module):
    def __init__(self, model: nn.Module, call: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, rows: Tensor) -> Tensor:
        return self.call(self.model, rows)


def padded_text(rows: int) -> Tensor:
    mask = torch.arange(TOKENS) < (2 + torch.arange(rows)[:, None] * 2 % (TOKENS - 1))
    return torch.cat([torch.randint(2, VOCABULARY, (rows, TOKENS)) * mask, mask], 1).float()


def noise(*shape: int) -> Callable[[int], Tensor]:
    return lambda rows: torch.randn(rows, *shape)


def transformer(name: str, attention: str, lora: bool) -> tuple[nn.Module, Callable[[int], Tensor]]:
    import peft
    import transformers as hf

    text = {"vocab_size": VOCABULARY, "pad_token_id": 0, "max_position_embeddings": 16}
    bert = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    gpt2 = {"n_embd": 8, "n_layer": 1, "n_head": 2, "bos_token_id": 1, "eos_token_id": 1}
    distilbert = {"dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 16}
    kind, sizes, adapted, head = {
        "distilbert": ("DistilBertForSequenceClassification", text | distilbert, ["q_lin", "v_lin"], "classifier"),
        "bert": ("BertForSequenceClassification", text | bert, ["query", "value"], "classifier"),
        "roberta": ("RobertaForSequenceClassification", text | bert, ["query", "value"], "classifier"),
        "gpt2": ("GPT2ForSequenceClassification", text | gpt2, ["c_attn"], "score"),
        "gpt2_lm": ("GPT2LMHeadModel", text | gpt2, ["c_attn"], None),
        "vit": ("ViTForImageClassification", bert | {"image_size": 8, "patch_size": 4}, "all-linear", "classifier"),
    }[name]
    cls = getattr(hf, kind)
    model = cls(cls.config_class(**sizes, attn_implementation=attention, initializer_range=0.3))
    if lora:
        config = peft.LoraConfig(
            task_type={"vit": None, "gpt2_lm": "CAUSAL_LM"}.get(name, "SEQ_CLS"),
            r=2,
            lora_dropout=0.1,
            target_modules=adapted,
            modules_to_save=head and [head],
            fan_in_fan_out=name.startswith("gpt2"),
            init_lora_weights=False,
        )
        model = peft.get_peft_model(model, config)
    if name == "vit":
        return Picked(model, lambda model, rows: model(pixel_values=rows).logits), noise(3, 8, 8)
    return Text(model), padded_text


def _segmenter() -> nn.Module:
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    return Picked(model, lambda model, rows: model(rows)["out"])


def _recurrent(cls: type[nn.RNNBase]) -> nn.Module:
    model = cls(3, 4, num_layers=2, batch_first=True, bidirectional=True, dropout=0.2)
    return Picked(model, lambda model, rows: model(rows)[0][:, -1])


def _padding(rows: Tensor) -> Tensor:
    return (rows[..., 0] > 0) & (torch.arange(rows.shape[1]) > 1)


def _attention() -> nn.Module:
    model = nn.MultiheadAttention(4, 2, dropout=0.2, batch_first=True)
    return Picked(model, lambda model, rows: model(rows, rows, rows, key_padding_mask=_padding(rows))[0])


def _encoder() -> nn.Module:
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
    return Picked(model, lambda model, rows: model(rows, src_key_padding_mask=_padding(rows))[:, 0])


def _with(make: Callable[[], nn.Module], *shape: int) -> Callable[[], tuple[nn.Module, Callable[[int], Tensor]]]:
    return lambda: (make(), noise(*shape))


_vision = torchvision.models
STOCK = {
    f"{name}-{attention}{'-lora' * lora}": partial(transformer, name, attention, lora)
    for name in ("distilbert", "bert", "roberta", "gpt2", "gpt2_lm", "vit")
    for attention in ("eager", "sdpa")
    for lora in (False, True)
} | {
    "lstm": _with(partial(_recurrent, nn.LSTM), 5, 3),
    "gru": _with(partial(_recurrent, nn.GRU), 5, 3),
    "attention": _with(_attention, 5, 4),
    "encoder": _with(_encoder, 5, 4),
    "resnet18": _with(_vision.resnet18, 3, 40, 40),
    "mobilenet_v3_small": _with(_vision.mobilenet_v3_small, 3, 40, 40),
    "efficientnet_b0": _with(_vision.efficientnet_b0, 3, 40, 40),
    "densenet121": _with(_vision.densenet121, 3, 64, 64),
    "vision_transformer": _with(partial(_vision.VisionTransformer, 8, 4, 1, 2, 8, 16, 0.1, 0.1, 3), 3, 8, 8),
    "segmenter": _with(_segmenter, 3, 40, 40),
}
