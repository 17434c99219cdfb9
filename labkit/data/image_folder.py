"""A replacement for torchvision's ImageFolder. Its workers share one list of samples."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from torch.utils.data import Dataset

from labkit.data._decoders import DECODERS
from labkit.data._folder_scan import list_classes, list_files
from labkit.data.shared_list import SharedList

_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


class ImageFolder(Dataset[tuple[Any, Any]]):
    """Images laid out as `root/<class>/**/<file>`, read as `(image, class index)`.

    The arguments, attributes and order are those of `torchvision.datasets.ImageFolder`, but
    `samples`, `imgs` and `targets` are read-only `SharedList`s, and hidden folders and `._*` files
    are ignored.

    With either `decoder`, `transform` gets an upright 8-bit RGB Pillow image. `loader`, a function from
    a path to a sample, replaces the decoder.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        loader: Callable[[str], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        decoder: Literal["pillow", "opencv"] = "pillow",
    ) -> None:
        if decoder not in DECODERS:
            raise ValueError(f'decoder must be "pillow" or "opencv", not {decoder!r}.')
        if loader is not None and decoder != "pillow":
            raise ValueError("loader= replaces the decoder. Pass loader= or decoder=, not both.")
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform = transform
        self.target_transform = target_transform
        self.loader = DECODERS[decoder] if loader is None else loader
        self.extensions = _EXTENSIONS if is_valid_file is None else None
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples: Sequence[tuple[str, int]] = SharedList(
            self._find_samples(is_valid_file or _has_image_extension, allow_empty)
        )
        self.imgs = self.samples
        self.targets: Sequence[int] = SharedList(target for _, target in self.samples)

    def find_classes(self, directory: str | os.PathLike[str]) -> tuple[list[str], dict[str, int]]:
        """Return the class names and their indices. Override it to choose or number them yourself."""
        directory = os.path.expanduser(directory)
        classes = list_classes(directory)
        if not classes:
            raise FileNotFoundError(
                f"{directory!r} has no class folders. Put each image in a folder named after its "
                "class, as in root/cat/1.jpg, and pass the root."
            )
        return classes, {name: index for index, name in enumerate(classes)}

    def _find_samples(self, accepts: Callable[[str], bool], allow_empty: bool) -> Iterator[tuple[str, int]]:
        root = os.path.expanduser(self.root)
        empty_classes = []
        for name, target in sorted(self.class_to_idx.items()):
            found = False
            for path in filter(accepts, list_files(root, name)):
                found = True
                yield path, target
            if not found:
                empty_classes.append(name)
        if empty_classes and not allow_empty:
            wanted = f"ends in {', '.join(self.extensions)}" if self.extensions else "passes is_valid_file"
            raise FileNotFoundError(
                f"The classes {empty_classes} in {root!r} have no file that {wanted}. "
                "Remove those folders, or pass allow_empty=True."
            )

    @property
    def transforms(self) -> Callable[[Any, Any], tuple[Any, Any]] | None:
        """Both transforms as one function of an image and a target, or None if neither is set."""
        return None if self.transform is None and self.target_transform is None else self._apply_transforms

    def _apply_transforms(self, image: Any, target: Any) -> tuple[Any, Any]:
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return image, target

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._apply_transforms(self.loader(path), target)

    def __repr__(self) -> str:
        contents = f"{len(self):,} images in {len(self.classes):,} classes"
        return f"<{type(self).__name__} {os.fspath(self.root)!r}: {contents}>"


def _has_image_extension(path: str) -> bool:
    return path.lower().endswith(_EXTENSIONS)
