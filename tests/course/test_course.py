import os
import tempfile

import pytest
import torch
from PIL import Image
from torch import nn

import labkit
from labkit import course
from labkit.model.trace import DeviceSample, Sample


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_only_the_last_photo_is_large():
    sizes = [Image.open(path).size for path in course.write_photos(25)]
    assert sizes == [(224, 224)] * 24 + [(1600, 1200)]


@pytest.mark.parametrize("count", [1, 7, 45])
def test_image_folder_holds_decodable_files(count):
    dataset = labkit.ImageFolder(course.write_image_folder(count))
    assert [image.size for image, _ in dataset] == [(32, 32)] * count
    assert len(dataset.classes) == min(count, 10)


def test_photos_are_written_where_links_are_refused(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    sizes = list(map(os.path.getsize, course.write_photos(30)))
    assert len(sizes) == 30 and all(sizes)


def test_graph_bytes_counts_shared_activations_once_and_no_weights():
    model = nn.Sequential(nn.Linear(10, 100), nn.ReLU(), nn.Linear(100, 1))
    output = model(torch.randn(5, 10))
    assert course.graph_bytes([output, output.view(-1)], model) == 5 * 10 * 4 + 5 * 100 * 4
    output.sum().backward()
    assert course.graph_bytes([output], model) == 0


def test_graph_picture_shows_what_backward_left():
    hidden = torch.randn(1000, requires_grad=True).exp()
    outputs = {"loss": hidden.sum(), "side": hidden.tanh()}
    outputs["loss"].backward()
    texts = [text.get_text() for text in course.draw_graph(outputs).figure.axes[0].texts]
    assert texts[texts.index("Exp") + 1] == "holds nothing"
    assert texts[texts.index("Tanh") + 1] == "holds 4.0 KB"


def test_graph_picture_counts_a_tensor_that_two_operations_save_once():
    model = nn.Sequential(nn.Linear(10, 100), nn.ReLU(), nn.Linear(100, 1))
    sketch = course.draw_graph({"output": model(torch.randn(10, 10))}, model)
    texts = [text.get_text() for text in sketch.figure.axes[0].texts]
    assert [text for text in texts if text.startswith(("holds", "shares"))] == [
        "holds 400 bytes",
        "holds 4.0 KB",
        "shares its input",
    ]


def test_bad_requests_say_what_to_do():
    with pytest.raises(ValueError, match="Choose from: shared pages"):
        course.diagram("nothing")
    with pytest.raises(ValueError, match="`x` has no graph"):
        course.draw_graph({"x": torch.ones(1)})
    with pytest.raises(ValueError, match="at least 1"):
        course.write_photos(0)


def test_growth_prefers_the_device_even_when_that_is_flat():
    def run(devices):
        return labkit.Run(
            labkit.Trace(samples=(Sample(0, (), 10, (), devices), Sample(1, (), 90, (), devices)))
        )

    assert course.growth(run(())) == 80
    assert course.growth(run((DeviceSample("cuda:0", 5, 8),))) == 0
