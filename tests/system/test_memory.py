"""Reading memory where /proc has less than Linux's, as under gVisor."""

import pytest

from labkit.system.memory import read_memory

MAPPING = "Rss: 30 kB\nPss: 20 kB\nPrivate_Clean: 1 kB\nPrivate_Dirty: 5 kB\nAnonymous: 9 kB\n"


@pytest.mark.parametrize(
    ("smaps", "share", "private"), [(MAPPING * 2, 40 * 1024, 10 * 1024), (None, 60 * 1024, None)]
)
def test_falls_back_to_smaps_and_then_to_rss(tmp_path, smaps, share, private):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/status").write_text("Name:\tpython\nVmRSS:\t60 kB\n")
    if smaps:
        (tmp_path / "7/smaps").write_text(smaps)
    reading = read_memory(7, proc=str(tmp_path))
    assert (reading.share, reading.memory.private) == (share, private)
