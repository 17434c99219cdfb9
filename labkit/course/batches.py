"""A picture of how well an epoch is shuffled."""

from collections.abc import Mapping, Sequence

import numpy as np

from labkit.course.sketch import Sketch
from labkit.views.style import INK


def draw_batches(orders: Mapping[str, Sequence[int]], batch_size: int) -> Sketch:
    """For each order of class numbers, the share of each class in each batch."""
    sketch = Sketch("the share of each topic in each batch", 14 * len(orders) + 6)
    panels = sketch.figure.subplots(len(orders), sharex=True, squeeze=False)[:, 0]
    sketch.figure.subplots_adjust(left=0.08, right=0.86, top=0.93, bottom=0.13, hspace=0.5)
    for axes, (name, order) in zip(panels, orders.items(), strict=True):
        batches = np.reshape(order[: len(order) // batch_size * batch_size], (-1, batch_size))
        shares = [100 * (batches == topic).mean(1) for topic in range(batches.max() + 1)]
        image = axes.imshow(shares, aspect="auto", cmap="Greys", vmin=0, vmax=50, interpolation="nearest")
        axes.set_title(name, loc="left", size=14, weight="bold", color=INK, parse_math=False)
        axes.set_ylabel("topic", size=13)
        axes.tick_params(labelsize=12)
    panels[-1].set_xlabel("batch", size=13)
    scale = sketch.figure.colorbar(image, sketch.figure.add_axes((0.88, 0.13, 0.02, 0.8)), extend="max")
    scale.set_label("% of the batch", size=13)
    return sketch
