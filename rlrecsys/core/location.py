"""A file or folder, on a disk or in any storage that PyArrow reaches."""

import atexit
import shutil
import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import Self

from pyarrow import ArrowException, fs

from rlrecsys.core.errors import InputError
from rlrecsys.core.files import written_whole


@dataclass(frozen=True)
class Location:
    system: fs.FileSystem
    path: str

    @classmethod
    def of(cls, where: str | Path) -> Self:
        """A path, or a URI such as `s3://bucket/runs/first`."""
        if "://" not in str(where):
            return cls(fs.LocalFileSystem(), str(Path(where).expanduser().resolve()))
        try:
            system, path = fs.FileSystem.from_uri(where)
        except (OSError, ArrowException) as error:
            raise InputError(f"{where}: cannot be opened: {error}") from None
        return cls(system, path.rstrip("/"))

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.on_disk else f"{self.system.type_name}://{self.path}"

    @property
    def on_disk(self) -> bool:
        return isinstance(self.system, fs.LocalFileSystem)

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def with_name(self, name: str) -> Self:
        return replace(self, path=str(PurePosixPath(self.path).with_name(name)))

    def is_file(self) -> bool:
        return self.system.get_file_info(self.path).is_file

    def files(self) -> list[str]:
        """The files at any depth below this folder, relative to it."""
        below = self.system.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        return sorted(entry.path.removeprefix(f"{self.path}/") for entry in below if entry.is_file)

    def read(self) -> bytes:
        with self.system.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write(self, content: bytes) -> None:
        """The file appears whole or not at all."""
        if self.on_disk:
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
            with written_whole(Path(self.path)) as scratch:
                scratch.write_bytes(content)
        else:  # an object exists only once its upload is complete
            with self.system.open_output_stream(self.path, compression=None) as stream:
                stream.write(content)

    def copy_files(self, destination: "Location", names: list[str] | None = None) -> None:
        """Copy the named files in order, by default all."""
        for name in self.files() if names is None else names:
            (destination / name).write((self / name).read())

    def remove(self) -> None:
        self.system.delete_file(self.path)

    def remove_folder(self) -> None:
        with suppress(FileNotFoundError):
            self.system.delete_dir(self.path)


class Scratch:
    """An empty folder, by default a temporary one. It goes with this object, and not with a pickled copy."""

    def __init__(self, folder: Location | None = None) -> None:
        self.folder = folder or Location.of(mkdtemp(prefix="rlrecsys-"))
        if folder:
            folder.remove_folder()
        weakref.finalize(self, self.folder.remove_folder)


def fetched(folder: str) -> str:
    """A path as it is. For a URI, a copy that lasts as long as this process."""
    source = Location.of(folder)
    if source.on_disk:
        return source.path if "://" in folder else folder
    copy = mkdtemp(prefix="rlrecsys-")
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    try:
        if not (names := source.files()):
            raise InputError(f"{source}: there is nothing there.")
        source.copy_files(Location.of(copy), names)
    except OSError as error:
        raise InputError(f"{source}: cannot be read: {error}") from None
    return copy
