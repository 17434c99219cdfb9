"""How the runs of `labkit.explore` are named and listed."""

from labkit.model.trace import Trace
from labkit.views.explored import NumberedRun, names_in_plot, runs_table


def numbered(*settings):
    knobs = ("parent_threads", "worker_threads", "start")
    return [
        NumberedRun(number, dict(zip(knobs, values.split(), strict=True)), Trace(outcome="finished"))
        for number, values in enumerate(settings, 1)
    ]


def test_runs_are_named_by_the_knobs_that_differ():
    runs = numbered("4 0 fork", "4 2 fork", "4 2 fork")
    assert names_in_plot(runs) == ("", ["1: worker_threads=0", "2: worker_threads=2", "3: worker_threads=2"])
    assert runs_table(runs).header[:3] == ["run", "`worker_threads`", "outcome"]


def test_long_names_keep_their_values_and_the_heading_names_the_knobs():
    runs = numbered("4 0 fork", "4 2 spawn")
    assert names_in_plot(runs) == ("run: worker_threads, start", ["1: 0, fork", "2: 2, spawn"])


def test_while_no_knob_differs_the_table_shows_them_all():
    runs = numbered("4 0 fork", "4 0 fork")
    assert names_in_plot(runs) == ("", ["run 1", "run 2"])
    assert runs_table(runs).rows[1][:5] == ("2", "4", "0", "fork", "finished")
