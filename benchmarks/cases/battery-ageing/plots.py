import matplotlib.pyplot as plt

plt.switch_backend("Agg")


def save_curves(path, history, predicted, measured):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4))
    left.semilogy(history)
    right.scatter(measured, predicted, s=4)
    figure.savefig(path, dpi=110)
    plt.close(figure)
