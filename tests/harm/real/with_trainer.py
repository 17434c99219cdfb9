"""Fine-tunes a small pretrained model with the Hugging Face Trainer. Arguments: steps, model."""

import random
import sys

import torch
import transformers
from scaffold import digest, job

MOODS = (["dull", "slow", "broken", "rude"], ["bright", "quick", "sound", "kind"])
THINGS = ["service", "screen", "delivery", "manual", "battery"]


def reviews(tokenizer, count):
    for index in range(count):
        parts = [
            f"the {random.choice(THINGS)} was {random.choice(MOODS[index % 2])}"
            for _ in range(random.randint(1, 4))
        ]
        yield {**tokenizer(" and ".join(parts)), "label": index % 2}


def main():
    steps, name = int(sys.argv[1]), sys.argv[2]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
    arguments = transformers.TrainingArguments(
        "checkpoints",
        max_steps=steps,
        per_device_train_batch_size=8,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=max(steps // 2, 1),
        save_strategy="no",  # a checkpoint holds timings
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=list(reviews(tokenizer, 400)),
        eval_dataset=list(reviews(tokenizer, 16)),
        processing_class=tokenizer,
    )
    trainer.remove_callback(transformers.PrinterCallback)  # and so does its output
    trainer.train()
    model.save_pretrained("tuned")
    losses = [row[key] for row in trainer.state.log_history for key in ("loss", "eval_loss") if key in row]
    print("weights", digest(model.parameters()), "losses", digest([torch.tensor(losses)]))


if __name__ == "__main__":
    with job():
        main()
