"""Keep values out of reports. A dict's key is a value: it may be a token, or a patient's name."""

import re

from .job_code import JobCode, words_in

_KEY = re.compile(r'\["([^"]*)"\]')


class DictKeys:
    def __init__(self) -> None:
        self._shown_as: dict[str, str] = {}

    def hide(self, name: str, code: JobCode) -> str:
        """A key stays in `name` only if the job's source has each of its words, or it is a small number."""

        def shown(match: re.Match[str]) -> str:
            if match[1] not in self._shown_as:
                words = [word for word in words_in(match[1]) if not re.fullmatch(r"\d{1,3}", word)]
                hidden = f"[<key {1 + sum('<' in label for label in self._shown_as.values())}>]"
                self._shown_as[match[1]] = match[0] if code.words.issuperset(words) else hidden
            return self._shown_as[match[1]]

        return _KEY.sub(shown, name)
