from collections import defaultdict

import torch
import torch.nn.functional as F
from networks import backbone


def tap(model, names):
    outputs = defaultdict(list)

    def listener(name):
        def hook(module, args, output):
            outputs[name].append(output)

        return hook

    for name in names:
        model.get_submodule(name).register_forward_hook(listener(name))

    def latest():
        return [outputs[name][-1] for name in names]

    return latest


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    teacher, student = backbone(48).eval(), backbone(16)
    teacher_features = tap(teacher, ["middle", "top"])
    optimizer = torch.optim.SGD(student.parameters(), lr=0.05, momentum=0.9)
    for step in range(600):
        images = torch.randn(12, 3, 32, 32)
        with torch.no_grad():
            teacher(images)
        middle = student.middle(student.stem(images))
        loss = sum(map(F.mse_loss, [middle, student.top(middle)], teacher_features()))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
