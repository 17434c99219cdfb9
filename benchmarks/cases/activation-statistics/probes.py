from contextlib import ExitStack, contextmanager
from functools import partial


@contextmanager
def recording(model, kind):
    captured = {}

    def keep(name, module, args, output):
        captured.setdefault(name, []).append(output.detach())

    with ExitStack() as stack:
        for name, module in model.named_modules():
            if isinstance(module, kind):
                stack.callback(module.register_forward_hook(partial(keep, name)).remove)
        yield captured


def silent_share(outputs):
    return sum((output == 0).float().mean().item() for output in outputs) / len(outputs)
