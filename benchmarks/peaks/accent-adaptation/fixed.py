import torch
from torch.utils.data import DataLoader, Dataset
from transformers import WhisperForConditionalGeneration

torch.set_num_threads(1)

BATCH_SIZE = 1
ACCUMULATE = 5


class Recordings(Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return {"input_features": torch.randn(80, 3000), "labels": torch.randint(0, 50_000, (12,))}


def main():
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    model.model.decoder.requires_grad_(False)
    model.train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-5)
    loader = DataLoader(Recordings(), batch_size=BATCH_SIZE, shuffle=True)
    for step, batch in enumerate(loader, 1):
        loss = model(**batch).loss
        (loss / ACCUMULATE).backward()
        if step % ACCUMULATE == 0:
            optimizer.step()
            optimizer.zero_grad()
            print(f"update {step // ACCUMULATE}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
