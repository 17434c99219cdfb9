"""What a census needs to know of the loaded modules, without visiting all of them each time.

A visit writes to thousands of reference counts, which makes the process copy pages that it shares.
"""

import itertools
import sys

from .kinds import is_user_module, module_namespace


class _Modules:
    def __init__(self) -> None:
        self._count = 0
        self._newest = ""
        self._namespace_ids: dict[int, None] = {}
        self._users: list[str] = []

    def namespace_ids(self) -> dict[int, None]:
        self._catch_up()
        return self._namespace_ids

    def user_names(self) -> list[str]:
        self._catch_up()
        return self._users

    def _catch_up(self) -> None:
        count = len(sys.modules)
        names = list(itertools.islice(reversed(sys.modules), max(count - self._count, 0) + 1))
        if names[-1] == self._newest and count >= self._count:
            names.pop()
        else:  # some were removed or have moved
            names, self._namespace_ids, self._users = list(reversed(sys.modules)), {}, []
        for name in reversed(names):
            if space := module_namespace(sys.modules.get(name)):
                self._namespace_ids[id(space)] = None
            if is_user_module(name):
                self._users.append(name)
            self._newest = name
        self._count = count


modules = _Modules()
