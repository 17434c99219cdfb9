"""Convert one item to bytes and back: a string as its UTF-8, anything else as a pickle."""

import io
import operator
import pickle
import sys
from types import FunctionType
from typing import Any

# Every pickle starts with this byte and no UTF-8 text does, so items need no type tag.
PICKLE_MARK = b"\x80"
_PROTOCOL = 5


class ItemEncoder(pickle.Pickler):
    """Encodes items. Classes and functions that cannot be imported get a number in `definitions`.

    An example is a class from a notebook cell. Such definitions stay outside the bytes, so they reach
    another process as they would from a `list`: cloudpickle sends them by value.
    """

    def __init__(self) -> None:
        self.definitions: dict[Any, int] = {}
        self._output = io.BytesIO()
        super().__init__(self._output, _PROTOCOL)

    def encode(self, item: object) -> bytes:
        if type(item) is str:
            try:
                return item.encode()
            except UnicodeEncodeError:
                pass  # lone surrogates, as in undecodable file names
        self._output.seek(0)
        self._output.truncate()
        self.dump(item)
        self.memo = {}  # clear_memo() stays slow after one large item
        return self._output.getvalue()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType) and (obj.__module__ == "__main__" or "<" in obj.__qualname__):
            return operator.getitem, (_Definitions, self.definitions.setdefault(obj, len(self.definitions)))
        if _is_tensor_view(obj):
            # A pickled view includes its whole storage, so each row would store the whole tensor.
            compact = obj.detach().clone().requires_grad_(obj.requires_grad)
            vars(compact).update(vars(obj))
            return compact.__reduce_ex__(_PROTOCOL)
        return NotImplemented


def _is_tensor_view(obj: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or type(obj) is not torch.Tensor or obj.layout != torch.strided or obj.is_nested:
        return False
    return bool(obj.untyped_storage().nbytes() > obj.nbytes)


class _Definitions:
    """A placeholder for the list's definitions in an item's pickle. Saved lists refer to this name."""


class _ItemDecoder(pickle.Unpickler):
    definitions: tuple[Any, ...]

    def find_class(self, module: str, name: str) -> Any:
        if name == _Definitions.__name__ and module.startswith("labkit."):
            return self.definitions
        return super().find_class(module, name)


def decode_item(encoded: bytes, definitions: tuple[Any, ...]) -> Any:
    if encoded[:1] != PICKLE_MARK:
        return encoded.decode()
    if not definitions:
        return pickle.loads(encoded)
    decoder = _ItemDecoder(io.BytesIO(encoded))
    decoder.definitions = definitions
    return decoder.load()
