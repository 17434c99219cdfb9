"""Train a small vector-quantised autoencoder on synthetic frames."""

import torch
from torch import nn
from vector_quantize_pytorch import VectorQuantize

torch.manual_seed(0)
torch.set_num_threads(1)

encoder = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 32))
quantizer = VectorQuantize(dim=32, codebook_size=256, decay=0.9)
decoder = nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 64))
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-3)
basis = torch.randn(8, 64)

for step in range(250):
    frames = torch.randn(8, 128, 8) @ basis
    quantized, _, commitment = quantizer(encoder(frames))
    loss = nn.functional.mse_loss(decoder(quantized), frames) + commitment.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"step {step}: loss {loss.item():.4f}")
