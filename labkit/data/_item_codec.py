"""One item to bytes and back: a string as its UTF-8, anything else as a pickle."""

import io
import pickle
import sys
from typing import Any

# Every pickle starts with this byte and no UTF-8 text does, so items need no type tag.
PICKLE_MARK = b"\x80"


class ItemEncoder(pickle.Pickler):
    def __init__(self) -> None:
        self._output = io.BytesIO()
        super().__init__(self._output, protocol=5)

    def encode(self, item: object) -> bytes:
        if type(item) is str:
            try:
                return item.encode()
            except UnicodeEncodeError:
                pass  # lone surrogates, as in undecodable file names
        self._output.seek(0)
        self._output.truncate()
        self.dump(item)
        self.memo = {}  # not clear_memo(), which stays as slow as the largest item made it
        return self._output.getvalue()

    def reducer_override(self, obj: Any) -> Any:
        # A pickled view carries its whole storage, so each row of a table would store the table.
        torch = sys.modules.get("torch")
        if torch is None or type(obj) is not torch.Tensor or obj.layout != torch.strided or obj.is_nested:
            return NotImplemented
        if obj.untyped_storage().nbytes() <= obj.nbytes:
            return NotImplemented
        compact = obj.detach().clone().requires_grad_(obj.requires_grad)
        vars(compact).update(vars(obj))
        return compact.__reduce_ex__(5)


def decode_item(encoded: bytes) -> Any:
    return pickle.loads(encoded) if encoded[:1] == PICKLE_MARK else encoded.decode()
