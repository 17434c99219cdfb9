import tempfile

import torch
from transformers import AutoModelForSeq2SeqLM, Trainer, TrainingArguments, set_seed

torch.set_num_threads(1)


def make_examples(count):
    return [
        {
            "input_ids": torch.randint(2, 32_000, (24,)),
            "attention_mask": torch.ones(24, dtype=torch.long),
            "labels": torch.randint(2, 32_000, (8,)),
        }
        for _ in range(count)
    ]


def main(output_dir):
    set_seed(7)
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    arguments = TrainingArguments(
        output_dir=output_dir,
        per_device_train_batch_size=2,
        num_train_epochs=1,
        learning_rate=3e-4,
        logging_steps=2,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
    )
    trainer = Trainer(model=model, args=arguments, train_dataset=make_examples(10))
    result = trainer.train()
    print(f"final loss {result.training_loss:.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
