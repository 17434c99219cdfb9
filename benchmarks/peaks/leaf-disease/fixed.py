import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModel

torch.set_num_threads(1)
torch.manual_seed(1)

photos = torch.randint(0, 256, (48, 3, 224, 224), dtype=torch.uint8)
diagnoses = torch.randint(0, 12, (48,))
loader = DataLoader(TensorDataset(photos, diagnoses), batch_size=16, shuffle=True)

backbone = AutoModel.from_pretrained("microsoft/resnet-50").eval()
head = nn.Sequential(nn.Dropout(0.2), nn.Linear(2048, 12))
optimizer = torch.optim.SGD(head.parameters(), lr=0.05, momentum=0.9)

for step, (images, labels) in enumerate(loader):
    pixels = (images / 255 - 0.45) / 0.225
    with torch.no_grad():
        features = backbone(pixel_values=pixels).pooler_output.flatten(1)
    loss = nn.functional.cross_entropy(head(features), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}")
