import io

import matplotlib.pyplot as plt

plt.switch_backend("Agg")


def contact_sheet(images):
    figure, axes = plt.subplots(figsize=(4, 1.5))
    try:
        axes.imshow(images[:4].reshape(4, 48, 48).permute(1, 0, 2).flatten(1), cmap="gray")
        axes.set_axis_off()
        encoded = io.BytesIO()
        figure.savefig(encoded, format="png")
        return encoded.getvalue()
    finally:
        plt.close(figure)
