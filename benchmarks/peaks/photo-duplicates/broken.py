import torch
from transformers import AutoModel

torch.set_num_threads(1)
device = torch.accelerator.current_accelerator()

model = AutoModel.from_pretrained("facebook/dinov2-small")
model.to(device).eval()

album = torch.randn(16, 3, 224, 224)
album[11] = album[2] + 0.01 * torch.randn(3, 224, 224)

descriptors = []
with torch.no_grad():
    for photos in album.split(4):
        descriptors.append(model(pixel_values=photos.to(device)).pooler_output.cpu())

unit = torch.nn.functional.normalize(torch.cat(descriptors), dim=1)
similarity = (unit @ unit.T).triu(1)
first, second = divmod(similarity.argmax().item(), len(album))
print(f"closest pair: photos {first} and {second} ({similarity.max():.4f})")
