"""A round of `sy.fit` on images and on notes, at a real private node, beside the same loop in plain torch."""

import copy
import sys
import tempfile
import time
from pathlib import Path

import common
import numpy as np
import pandas as pd
import torch
from studies import approved_jobs
from torch import nn

import syftnode as sy

IMAGES, SIDE, IMAGE_BATCH = 768, 72, 32
NOTES, TOKENS, NOTE_BATCH = 64, 64, 16
DISTILBERT = "distilbert/distilbert-base-uncased"


def compare(workload, model, table, config, plain_round):
    """The two take turns, round by round, so that both meet the same load. The first of each is a warm-up."""
    twin, ours, plain, ended = copy.deepcopy(model).train(), [], [], time.perf_counter()

    def take_turn(*_):
        nonlocal ended
        start = time.perf_counter()
        ours.append(start - ended)
        plain_round(twin)
        ended = time.perf_counter()
        plain.append(ended - start)

    run = sy.fit(model, table, config, common.repeats(3) + 1, callbacks=[take_turn], progress=False)
    assert np.isfinite(run.history["loss"]).all()
    common.report("syftnode", workload, ours[1:], "s")
    common.report("local", workload, plain[1:], "s")


def images():
    """ResNet-18 on 768 crops of 64 by 64 pixels. Plain torch has the bytes in memory, and augments row by row."""
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.vision import torchvision, v2

    torch.manual_seed(0)
    data, labels = torch.randint(256, (IMAGES, 3, SIDE, SIDE), dtype=torch.uint8), torch.randint(10, (IMAGES,))
    augment = v2.Compose(
        [
            v2.RandomResizedCrop(64),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    arguments = {"lr": 0.01, "momentum": 0.9}

    def plain_round(model):
        optimizer = torch.optim.SGD(model.parameters(), **arguments)
        for rows in torch.randperm(IMAGES).split(IMAGE_BATCH):
            optimizer.zero_grad()
            batch = torch.stack([augment(data[row]) for row in rows.tolist()])
            nn.functional.cross_entropy(model(batch), labels[rows]).backward()
            optimizer.step()

    config = sy.TrainConfig(optimizer_args=arguments, batch_size=IMAGE_BATCH, augment=augment)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "scans.npz"), data=data, targets=labels)
        with approved_jobs({"site": path}) as (table, _):
            compare("images", torchvision.models.resnet18(num_classes=10), table, config, plain_round)


def made_up_notes():
    draw = np.random.default_rng(0)
    findings = ["a dry cough", "chest pain on exertion", "mild dyspnoea", "no fever", "ankle oedema", "poor sleep"]

    def sentence():
        return f"Reports {draw.choice(findings)} for {draw.integers(2, 30)} days, on {draw.integers(5, 80)} mg daily."

    notes = [" ".join(sentence() for _ in range(draw.integers(2, 8))) for _ in range(NOTES)]
    return pd.DataFrame({"note": notes, "label": [int("chest" in each) for each in notes]})


def lora():
    """Adapters of rank 8, on 64 notes of 64 tokens. Both tokenise each batch, and pad it to that length."""
    import peft
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    frame, tokenizer = made_up_notes(), transformers.AutoTokenizer.from_pretrained(DISTILBERT)
    adapters = peft.LoraConfig(task_type="SEQ_CLS", r=8, lora_dropout=0.1, target_modules=["q_lin", "v_lin"])
    model = peft.get_peft_model(transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT), adapters)
    notes, labels, arguments = frame.note.tolist(), torch.tensor(frame.label), {"lr": 2e-4}

    def plain_round(model):
        optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], **arguments)
        for rows in torch.randperm(NOTES).split(NOTE_BATCH):
            optimizer.zero_grad()
            texts = [notes[row] for row in rows.tolist()]
            batch = tokenizer(texts, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt")
            nn.functional.cross_entropy(model(**batch).logits, labels[rows]).backward()
            optimizer.step()

    text = sy.Tokenize("note", tokenizer, TOKENS)
    config = sy.TrainConfig("cross_entropy", "adamw", arguments, NOTE_BATCH, inputs=text, target="label")
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "notes.csv"), index=False)
        with approved_jobs({"site": path}, flags=("--text", "note")) as (table, _):
            compare("lora", model, table, config, plain_round)


if __name__ == "__main__":
    common.main({"images": images, "lora": lora})
