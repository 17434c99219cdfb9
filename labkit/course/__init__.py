"""What the lessons import: generated data, diagrams and small measurements."""

from labkit.model.errors import require_unix

require_unix()

from labkit.course.batches import draw_batches
from labkit.course.checks import check
from labkit.course.corpus import write_corpus
from labkit.course.devices import growth, limit_device, pick_device
from labkit.course.diagrams import diagram
from labkit.course.graphs import draw_graph, graph_bytes
from labkit.course.mysteries import guess, investigate, shape_chart
from labkit.course.photos import photo_paths, write_image_folder, write_photos
from labkit.course.recordings import begin
from labkit.course.seat import baseline, fit_to_memory, scratch_folder
from labkit.course.skipped_cells import watch_for_skipped_cells
from labkit.course.threads import wait_for_idle_threads

watch_for_skipped_cells()

__all__ = [
    "baseline",
    "begin",
    "check",
    "diagram",
    "draw_batches",
    "draw_graph",
    "fit_to_memory",
    "graph_bytes",
    "growth",
    "guess",
    "investigate",
    "limit_device",
    "photo_paths",
    "pick_device",
    "scratch_folder",
    "shape_chart",
    "wait_for_idle_threads",
    "write_corpus",
    "write_image_folder",
    "write_photos",
]
