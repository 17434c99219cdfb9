"""A Lightning job. Its arguments name faults and options; a line to be blamed ends in its fault's name."""

import sys
import time

import lightning
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset


class Tagger(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2000))
        self.auroc = torchmetrics.classification.BinaryAUROC(validate_args=False)
        self.outputs = []

    def training_step(self, batch, index):
        time.sleep(0.01)
        logits = self.net(batch[0])
        scores = logits.detach().sigmoid()[:, :300].flatten()
        self.auroc.update(scores, (scores > 0.5).long())  # metric
        if "outputs" in sys.argv:
            self.outputs.append(logits.detach())  # outputs
        loss = logits.square().mean()
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, index):
        self.log("validation_loss", self.net(batch[0]).square().mean())

    def on_train_epoch_end(self):
        if "metric" not in sys.argv:
            self.auroc.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


torch.set_num_threads(1)
model = Tagger()
if "compile" in sys.argv:
    model.net = torch.compile(model.net, backend="aot_eager")
callbacks = [ModelCheckpoint("checkpoints", save_top_k=2, monitor="validation_loss")]
if "callback" in sys.argv:
    from labkit.integrations.lightning import MemoryCallback

    callbacks.append(MemoryCallback(save="run.json"))
trainer = lightning.Trainer(
    max_epochs=6, accelerator="cpu", logger=CSVLogger("logs"), callbacks=callbacks, enable_progress_bar=False
)
trainer.fit(model, *(DataLoader(TensorDataset(torch.randn(rows, 32)), 64) for rows in (3200, 256)))
