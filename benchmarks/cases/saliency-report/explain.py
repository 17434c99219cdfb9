import torch


class ActivationMap:
    def __init__(self, model, layer):
        self.model = model
        self.armed = False
        self.activations = None
        self.handle = layer.register_forward_hook(self.capture)

    def capture(self, module, args, output):
        if self.armed:
            self.activations = output

    @torch.no_grad()
    def __call__(self, images, class_weights):
        self.armed = True
        classes = self.model(images).argmax(1)
        self.armed = False
        return torch.einsum("nchw,nc->nhw", self.activations, class_weights[classes]).relu()

    def close(self):
        self.handle.remove()
