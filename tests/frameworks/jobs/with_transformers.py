"""A Trainer job. Its arguments name faults and options; a line to be blamed ends in its fault's name."""

import json
import sys

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    integrations,
)


class FileLogger(TrainerCallback):
    def on_log(self, args, state, control, logs, **kwargs):
        with open("logs.jsonl", "a") as file:
            print(json.dumps(logs), file=file)


def texts(count):
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(2000, (count, 32))]


torch.set_num_threads(1)
integrations.integration_utils.INTEGRATION_TO_CALLBACK["file"] = FileLogger  # placed as TensorBoard's is
config = GPT2Config(
    vocab_size=2000, n_positions=32, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
callbacks = []
if "callback" in sys.argv:
    from labkit.integrations.transformers import MemoryCallback

    callbacks.append(MemoryCallback(save="run.json"))
arguments = TrainingArguments(
    "checkpoints",
    max_steps=150,
    per_device_train_batch_size=4,
    per_device_eval_batch_size=8,
    save_steps=50,
    logging_steps=50,
    gradient_checkpointing="compile" not in sys.argv,
    torch_compile_backend="aot_eager" if "compile" in sys.argv else None,
    use_cpu=True,
    report_to=["file"],
    disable_tqdm=True,
)
trainer = Trainer(
    GPT2LMHeadModel(config),
    arguments,
    train_dataset=texts(400),
    eval_dataset=texts(800),
    compute_metrics=lambda result: {"rows": len(result.predictions)},
    preprocess_logits_for_metrics=None if "logits" in sys.argv else lambda logits, _: logits.argmax(-1),
    callbacks=callbacks,
)
trainer.evaluate()  # logits
trainer.train()
