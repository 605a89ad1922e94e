"""DistilBERT with LoRA on two hospitals' private notes. The sites tokenise, and only the adapters and the head train.

    pip install "syftnode[examples]"
    python examples/training/notes.py

The model (270 MB) is downloaded on first use. The notes are made up.
"""

import csv
import random

import hospitals
import peft
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import syftnode as sy

NAME = "distilbert/distilbert-base-uncased"
OPENINGS = ["Seen on the ward round.", "Reviewed overnight.", "Day {} after surgery.", "Family visited on day {}."]
COURSES = {
    "better": ["the fever has gone", "eating well", "the wound is healing", "walking without help", "free of pain"],
    "worse": ["short of breath", "in severe pain", "the infection has spread", "confused and weak", "bleeding again"],
}


def notes(number, count=80):
    draw = random.Random(number)
    for course in draw.choices(list(COURSES), k=count):
        first, second = draw.sample(COURSES[course], 2)
        yield f"{draw.choice(OPENINGS).format(draw.randint(1, 30))} {first.capitalize()}, and {second}.", course


def export(folder, number):
    with (folder / "notes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("note", "course"), *notes(number)])
    return "notes", folder / "notes.csv", "--text", "note"


def make_model(**settings):
    model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2, **settings)
    return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=8, target_modules=["q_lin", "v_lin"]))


def main(nodes):
    train, validate = sy.Table(nodes, "notes").split(0.25)
    torch.manual_seed(0)
    model, tokenizer = make_model(), AutoTokenizer.from_pretrained(NAME)
    config = sy.TrainConfig(
        inputs=sy.Tokenize("note", tokenizer, max_length=24),
        target="course",
        optimizer="adamw",
        optimizer_args={"lr": 1e-3},
        batch_size=8,
    )
    run = sy.fit(model, train, config, rounds=3, validate=validate, metrics=["auc"])
    print(f"AUC: {run.validation.metrics['auc']:.3f}")
    with torch.no_grad():
        scores = model.eval()(**tokenizer("She feels well and can go home.", return_tensors="pt")).logits
    print("A new note reads as:", run.classes[scores.argmax()])


if __name__ == "__main__":
    with hospitals.running(export) as (nodes, approvals):
        main(nodes)
        print("Approvals from each owner:", dict(approvals))
