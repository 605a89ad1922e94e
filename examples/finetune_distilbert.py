"""Fine-tunes a pretrained DistilBERT on a node, and compares the weights with those of the same loop run locally.

    pip install "syftnode[examples]"
    python examples/finetune_distilbert.py [LINK]

The model (270 MB) is downloaded on first use. Without a link, a node is started here.
"""

import argparse
import contextlib

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import syftnode as sy

# Made-up ward notes: 1 if the patient is getting better, 0 if worse.
NOTES = [
    ("The fever has gone and she is eating well.", 1),
    ("His breathing became much worse overnight.", 0),
    ("The wound is clean and healing nicely.", 1),
    ("She is in severe pain and cannot sleep.", 0),
    ("He walked the whole corridor without help today.", 1),
    ("The infection has spread despite the antibiotics.", 0),
    ("Blood pressure is back to normal.", 1),
    ("He is confused and weaker than yesterday.", 0),
]
UNSEEN = ["She feels well and is ready to go home.", "The pain is worse and he is very weak."]


def train(model, batch, steps):
    torch.manual_seed(1)  # Dropout on the node follows this seed.
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=5e-5)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    optimizer.zero_grad()
    optimizer.state.clear()  # It would follow the model home, and it is twice the model's size.
    return losses


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("link", nargs="?", help="the link of a running node")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased", help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=12)
    options = parser.parse_args()

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=2)
    texts, labels = zip(*NOTES, strict=True)
    batch = {**tokenizer(list(texts), padding=True, return_tensors="pt"), "labels": torch.tensor(labels)}

    with contextlib.ExitStack() as stack:
        link = options.link or stack.enter_context(sy.launch_node("--id", "ward")).link
        node = stack.enter_context(sy.connect(link))
        local = model.copy()
        model.send(node)
        with sy.auto_send():  # The library makes positions and masks of its own.
            losses = train(model, {name: tensor.send(node) for name, tensor in batch.items()}, options.steps)
        model.get()

    local_losses = train(local, batch, options.steps)
    print("step  loss on the node  loss locally")
    for step, (remote_loss, local_loss) in enumerate(zip(losses, local_losses, strict=True), 1):
        print(f"{step:4}  {remote_loss:16.6f}  {local_loss:12.6f}")
    with torch.no_grad():
        chances = model.eval()(**tokenizer(UNSEEN, padding=True, return_tensors="pt")).logits.softmax(1)[:, 1]
        gap = max((a - b).abs().max() for a, b in zip(model.parameters(), local.parameters(), strict=True))
    for text, chance in zip(UNSEEN, chances, strict=True):
        print(f"{chance:4.0%} improving: {text}")
    print(f"Largest difference from the same loop run locally: {gap:.1e}")


if __name__ == "__main__":
    main()
