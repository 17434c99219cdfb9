import random

import torch
from transformers import AutoModel, AutoTokenizer

torch.set_num_threads(1)
random.seed(0)
device = torch.accelerator.current_accelerator()

NAME = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = ["graph", "protein", "neural", "survey", "method", "cell", "quantum", "data", "learning", "climate"]


class PaperIndex:
    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(NAME)
        self.encoder = AutoModel.from_pretrained(NAME).to(device).eval()
        self.vectors = None

    @torch.no_grad()
    def encode(self, texts):
        tokens = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
        hidden = self.encoder(**tokens).last_hidden_state
        mask = tokens["attention_mask"].unsqueeze(-1)
        pooled = (hidden * mask).sum(1) / mask.sum(1)
        return torch.nn.functional.normalize(pooled, dim=1).detach().cpu()

    def build(self, abstracts, batch_size=40):
        starts = range(0, len(abstracts), batch_size)
        self.vectors = torch.cat([self.encode(abstracts[i : i + batch_size]) for i in starts])

    def search(self, query, count=3):
        return (self.vectors @ self.encode([query])[0]).topk(count).indices.tolist()


if __name__ == "__main__":
    corpus = [" ".join(random.choices(WORDS, k=random.randint(100, 126))) for _ in range(120)]
    index = PaperIndex()
    index.build(corpus)
    print(index.search("neural method for protein data"))
