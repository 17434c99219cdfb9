import torch
from encoder import LENGTH, VOCABULARY, Encoder


class Projector:
    def __init__(self):
        self.vectors = []

    def add(self, embeddings):
        self.vectors.append(embeddings.detach().cpu())

    def principal_values(self):
        return torch.pca_lowrank(torch.cat(self.vectors), q=3)[1].tolist()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Encoder()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    projector = Projector()
    for step in range(480):
        tokens = torch.randint(VOCABULARY, (16, LENGTH))
        result = model(tokens)
        loss = torch.nn.functional.cross_entropy(result["logits"], tokens[:, 0] % 4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        projector.add(result["pooled"])
        if step % 80 == 0:
            print(f"step {step} loss {loss.item():.3f}")
    print("principal values", projector.principal_values())


if __name__ == "__main__":
    main()
