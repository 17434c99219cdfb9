import random

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer

torch.set_num_threads(1)

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = ["printer", "password", "screen", "cannot", "open", "error", "after", "update", "please", "help"]


def read_tickets(count=128):
    rng = random.Random(11)
    tickets = []
    for number in range(count):
        text = " ".join(rng.choices(WORDS, k=rng.randint(5, 12)))
        if number % 150 == 107:
            text += " " + " ".join(f"line {rng.randrange(90)} failed" for _ in range(300))
        tickets.append({"text": text, "team": rng.randrange(5)})
    return tickets


class Collator:
    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)

    def __call__(self, rows):
        texts = [row["text"] for row in rows]
        encoded = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return {
            "input_ids": encoded["input_ids"],
            "attention_mask": encoded["attention_mask"],
            "labels": torch.tensor([row["team"] for row in rows]),
        }


def train(tickets):
    model = AutoModelForSequenceClassification.from_pretrained(CHECKPOINT, num_labels=5)
    model.base_model.embeddings.requires_grad_(False)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=3e-5)
    loader = DataLoader(tickets, batch_size=8, collate_fn=Collator())
    model.train()
    for step, batch in enumerate(loader):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 4 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    train(read_tickets())
