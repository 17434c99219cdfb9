"""The job's own source, and the lines that are running now. It lasts for one census."""

import functools
import linecache
import re
from collections.abc import Iterable
from types import FrameType

from ...model.frame import Frame
from ..source import cell_files, is_user_file
from .kinds import file_of_module
from .modules import Modules
from .statements import Sources
from .stores import Match, StoreFinder

_MOST_FILES = 200


class JobCode:
    def __init__(self, frames: Iterable[FrameType], modules: Modules) -> None:
        frames = list(frames)
        self.frames = [frame for frame in frames if is_user_file(frame.f_code.co_filename)]
        self.running = {(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames}
        self.sources = Sources()
        self._modules = modules
        self._finders: dict[tuple[str, ...], StoreFinder] = {}

    @functools.cached_property
    def files(self) -> list[str]:
        running = [frame.f_code.co_filename for frame in self.frames]
        imported = filter(None, map(file_of_module, self._modules.user_names))
        return list(dict.fromkeys([*running, *cell_files(), *imported]))[:_MOST_FILES]

    @functools.cached_property
    def words(self) -> set[str]:
        return set(words_in("".join(line for file in self.files for line in linecache.getlines(file))))

    def finder(self, first_files: Iterable[str] = ()) -> StoreFinder:
        first = tuple(filter(None, first_files))
        if first not in self._finders:
            self._finders[first] = StoreFinder(self.sources, [*first, *self.files], self.running)
        return self._finders[first]

    def place_of(self, match: Match | None) -> Frame | None:
        return self.sources.place_of(match.statement) if match else None


def words_in(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)
