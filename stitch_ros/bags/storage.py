"""A bag's files as one stream of deserialised messages."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import zstandard
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from stitch_ros.bags.storage_files import MAX_RECORD_BYTES, Channel, McapFile, Ros1File, SqliteFile, StorageFile
from stitch_ros.errors import InputError
from stitch_ros.io.yaml_file import read_yaml
from stitch_ros.sensors.messages import Message

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, ODOMETRY, TF_MESSAGE = "sensor_msgs/msg/CameraInfo", "nav_msgs/msg/Odometry", "tf2_msgs/msg/TFMessage"

_FILE_TYPES: dict[str, Callable[[Path], StorageFile]] = {".mcap": McapFile, ".db3": SqliteFile, ".bag": Ros1File}
_REPAIR_COMMANDS = {".mcap": "mcap recover", ".db3": "sqlite3 FILE .recover", ".bag": "rosbag reindex"}
_COMPRESSED_SUFFIX = ".zstd"


class LoggedMessage(NamedTuple):
    """The message at position `sequence` of `topic`. `message` is None if it cannot be deserialised."""

    topic: str
    sequence: int
    log_time_ns: int
    message: Message | None


class BagStorage:
    """The topics and messages of `files`, by name. Only the topics that are requested are deserialised."""

    def __init__(self, files: dict[str, StorageFile], open_errors: list[str]) -> None:
        self._files, self._open_errors = files, open_errors
        self._channels: set[Channel] = set()
        self.message_types: dict[str, str] = {}
        self.message_counts = Counter[str]()
        for channel, count in sum((file.message_counts for file in files.values()), Counter()).most_common():
            # If publishers disagree on a topic's type, the most frequent type is kept.
            message_type = _normalise_type_name(channel.type_name)
            if self.message_types.setdefault(channel.topic, message_type) == message_type:
                self._channels.add(channel)
                self.message_counts[channel.topic] += count

    def get_topics(self, *message_types: str) -> list[str]:
        """Return the sorted names of the topics that have messages of one of `message_types`."""
        return sorted(topic for topic, message_type in self.message_types.items() if message_type in message_types)

    def read_messages(
        self, topics: Collection[str], is_selected: Callable[[str, int], bool] | None = None
    ) -> Iterator[LoggedMessage]:
        """Yield the messages of `topics` in recording order, if `is_selected(topic, sequence)` is true."""
        channels, next_sequences = {channel for channel in self._channels if channel.topic in topics}, Counter[str]()
        for file in self._files.values():
            message_count = sum(file.message_counts[channel] for channel in channels)
            for channel, log_time_ns, data in islice(file.read_messages(channels), message_count):
                sequence = next_sequences[channel.topic]
                next_sequences[channel.topic] += 1
                if is_selected is None or is_selected(channel.topic, sequence):
                    message = _deserialise(data, self.message_types[channel.topic], channel.serialisation)
                    yield LoggedMessage(channel.topic, sequence, log_time_ns, message)

    def describe_damage(self) -> list[str]:
        """Return one line for each file that has been found damaged."""
        return [*self._open_errors, *(f"{name}: {file.damage}" for name, file in self._files.items() if file.damage)]


@contextmanager
def open_storage(path: Path) -> Iterator[BagStorage]:
    """Open `path`: a bag directory, or one MCAP, SQLite or ROS 1 file. Raise InputError if no message is readable."""
    try:
        paths = _list_files(path)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from error
    with ExitStack() as stack:
        files, open_errors = {}, []
        for file_path in paths:
            try:
                files[file_path.name] = file = _open_file(file_path, stack)
                stack.callback(file.close)
            except Exception as error:  # Each container and compression library has its own exception types.
                open_errors.append(f"{file_path.name} cannot be read ({error})")
        storage = BagStorage(files, open_errors)
        if not storage.message_types:
            damage = "; ".join(storage.describe_damage())
            advice = f": {damage}. `{_REPAIR_COMMANDS[_get_storage_suffix(paths[0])]}` may repair it" if damage else ""
            raise InputError(f"it has no readable messages{advice}")
        yield storage


def _get_storage_suffix(path: Path) -> str:
    return Path(path.name.removesuffix(_COMPRESSED_SUFFIX)).suffix.lower()


def _is_storage_file(path: Path) -> bool:
    return _get_storage_suffix(path) in _FILE_TYPES and path.is_file()


def _list_files(path: Path) -> list[Path]:
    """Return the storage files of `path` in recording order. Only the file list of metadata.yaml is used."""
    if not path.exists():
        raise InputError("it does not exist")
    if _is_storage_file(path):
        return [path]
    directory = path.parent if path.name == "metadata.yaml" else path
    if not directory.is_dir():
        raise InputError(f"it must be a bag directory, or a file that ends in {', '.join(_FILE_TYPES)}")
    with suppress(InputError, LookupError, TypeError):
        names = read_yaml(directory / "metadata.yaml")["rosbag2_bagfile_information"]["relative_file_paths"]
        if (paths := [directory / Path(name).name for name in names]) and all(map(_is_storage_file, paths)):
            return paths
    # Playback leaves a decompressed copy beside each compressed file, and macOS leaves ._NAME files.
    paths_by_name = {
        file.name.removesuffix(_COMPRESSED_SUFFIX): file
        for file in sorted(directory.iterdir(), reverse=True)
        if _is_storage_file(file) and not file.name.startswith(".")
    }
    if not paths_by_name:
        raise InputError(f"the directory has no file that ends in {', '.join(_FILE_TYPES)}")
    return [paths_by_name[name] for name in sorted(paths_by_name, key=_pad_numbers)]


def _pad_numbers(name: str) -> str:
    """Return a sort key for `name` in which bag_2 precedes bag_10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), name)


def _open_file(path: Path, stack: ExitStack) -> StorageFile:
    """Open `path`. A compressed file is first decompressed into a temporary directory that `stack` owns."""
    if path.suffix == _COMPRESSED_SUFFIX:
        decompressed_path = Path(stack.enter_context(TemporaryDirectory()), path.stem)
        with zstandard.open(path, "rb") as source, decompressed_path.open("wb") as destination:
            shutil.copyfileobj(source, destination)
        path = decompressed_path
    return _FILE_TYPES[_get_storage_suffix(path)](path)


def _normalise_type_name(type_name: str) -> str:
    """Return the ROS 2 name of `type_name`, which may be a ROS 1 name."""
    type_name = type_name.replace("/", "/msg/") if type_name.count("/") == 1 else type_name
    return TF_MESSAGE if type_name == "tf/msg/tfMessage" else type_name


@cache
def get_ros2_typestore() -> Typestore:
    """Return the standard ROS 2 types. The five that are read are equal in all distributions."""
    return get_typestore(Stores.ROS2_JAZZY)


@cache
def _get_ros1_typestore() -> Typestore:
    typestore = get_typestore(Stores.ROS1_NOETIC)
    typestore.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE))
    return typestore


def _deserialise(data: bytes, message_type: str, serialisation: str) -> Message | None:
    try:
        if serialisation == "ros1":
            message: Message = _get_ros1_typestore().deserialize_ros1(data, message_type)
            if message_type == CAMERA_INFO:
                message.d, message.k, message.r, message.p = message.D, message.K, message.R, message.P
            return message
        if data.startswith(zstandard.FRAME_HEADER):  # Compression mode `message`. CDR starts with a zero byte.
            if zstandard.frame_content_size(data) > MAX_RECORD_BYTES:
                return None
            data = zstandard.decompress(data, MAX_RECORD_BYTES)
        return get_ros2_typestore().deserialize_cdr(data, message_type)
    except Exception:  # The generated deserialisers raise whichever error their indexing of `data` causes.
        return None
