"""Where the memory went, for a job that ran out without a leak."""

from labkit.model.report import Share
from labkit.model.trace import Trace
from labkit.model.units import MB


def breakdown(trace: Trace) -> tuple[Share, ...]:
    own = [census for census in trace.censuses if census.worker is None]
    if not own:
        return ()
    census = max(own[-5:], key=lambda census: census.held)
    fullest = max(trace.samples, key=lambda sample: sample.memory)
    uses = census.uses
    shares = {
        "parameters": uses.parameters,
        "gradients": uses.gradients,
        "optimizer state": uses.optimizer,
        "activations": uses.activations,
        "other tensors and arrays": uses.other_tensors,
        "Python objects": uses.objects,
        "workers": sum(process.memory.private or 0 for process in fullest.processes[1:]),
    }
    total = fullest.memory + max(fullest.device_memory, census.device)
    rest = Share("the interpreter, libraries and temporaries", total - sum(shares.values()))
    listed = sorted((Share(use, size) for use, size in shares.items()), key=lambda share: -share.bytes)
    return tuple(share for share in (*listed, rest) if share.bytes >= MB)
