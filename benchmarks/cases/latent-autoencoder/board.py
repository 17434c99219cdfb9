import io


class Board:
    def __init__(self, directory):
        self.directory = directory

    def add_scalar(self, tag, value, step):
        with open(self.directory / f"{tag}.csv", "a") as stream:
            stream.write(f"{step},{value}\n")

    def add_figure(self, tag, figure, step):
        encoded = io.BytesIO()
        figure.savefig(encoded, format="jpeg")
        (self.directory / f"{tag}-{step:06d}.jpg").write_bytes(encoded.getvalue())
