import numpy as np
import torch
import torch.nn.functional as F
from holter import Beat, recordings
from torch import nn


class Review:
    def __init__(self):
        self.hardest = []

    def consider(self, patient, signal, onsets, losses):
        worst = int(losses.argmax())
        waveform = signal[onsets[worst] : onsets[worst] + 180].copy()
        self.hardest.append(Beat(patient, float(losses[worst]), waveform))


def main():
    model = nn.Sequential(nn.Linear(180, 64), nn.ReLU(), nn.Linear(64, 5))
    optimizer = torch.optim.Adam(model.parameters())
    review = Review()
    for patient, signal, onsets in recordings(120):
        beats = torch.from_numpy(np.stack([signal[start : start + 180] for start in onsets]))
        losses = F.cross_entropy(model(beats), torch.from_numpy(onsets % 5), reduction="none")
        loss = losses.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        review.consider(patient, signal, onsets, losses.detach())
    print(f"hardest patient {max(review.hardest, key=lambda beat: beat.loss).patient}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
