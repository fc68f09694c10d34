"""Serialised messages from one MCAP, SQLite or ROS 1 file, in recording order.

rosbags' ROS 2 readers are not used: they reject a file that is truncated or has one unparseable schema, and they sort
by log time, which interleaves the messages before and after a backward clock step.

The container and compression libraries raise unrelated exception types for damaged data, so handlers catch Exception.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from mcap import records
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk
from rosbags import rosbag1

MAX_RECORD_BYTES = 256 * 2**20  # The largest supported image has 128 MiB.


class Channel(NamedTuple):
    """A topic with its message type, as the file names it, and its serialisation format: cdr or ros1."""

    topic: str
    type_name: str
    serialisation: str


class SerialisedMessage(NamedTuple):
    """One message, with the recorder's time of reception."""

    channel: Channel
    log_time_ns: int
    data: bytes


class StorageFile(Protocol):
    """One file of a bag. Damage costs only the messages that cannot be reached."""

    message_counts: Counter[Channel]
    damage: str  # Empty unless damage has been encountered.

    def read_messages(self, channels: Collection[Channel]) -> Iterator[SerialisedMessage]:
        """Yield the messages of `channels`."""

    def close(self) -> None:
        """Release the file."""


class McapFile:
    """An MCAP file, read sequentially so that it needs no index."""

    def __init__(self, path: Path) -> None:
        self.message_counts, self.damage = Counter[Channel](), ""
        self._path = path
        self._schema_names: dict[int, str] = {}
        self._channels: dict[int, Channel] = {}
        with path.open("rb") as stream:
            reader, summary = SeekingReader(stream, record_size_limit=MAX_RECORD_BYTES), None
            with suppress(Exception):  # A truncated file has no summary section.
                summary = reader.get_summary()
        if summary and summary.statistics and summary.channels and summary.schemas:
            for record in (*summary.schemas.values(), *summary.channels.values()):
                self._register_definition(record)
            for channel_id, count in summary.statistics.channel_message_counts.items():
                self.message_counts[self._channels[channel_id]] += count
        if not self.message_counts:
            self.message_counts.update(message.channel for message in self._scan_messages())

    def read_messages(self, channels: Collection[Channel]) -> Iterator[SerialisedMessage]:
        """Yield the messages of `channels`."""
        return (message for message in self._scan_messages() if message.channel in channels)

    def close(self) -> None:
        """Do nothing, because each scan opens the file itself."""

    def _scan_messages(self) -> Iterator[SerialisedMessage]:
        for record in self._scan_records():
            if not isinstance(record, records.Message):
                self._register_definition(record)
            elif channel := self._channels.get(record.channel_id):
                yield SerialisedMessage(channel, record.log_time, record.data)

    def _scan_records(self) -> Iterator[records.McapRecord]:
        with self._path.open("rb") as stream:
            try:
                for record in StreamReader(stream, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES).records:
                    yield from self._unpack_chunk(record) if isinstance(record, records.Chunk) else [record]
            except Exception:
                self.damage = "it is truncated, and was read up to its last complete chunk"

    def _unpack_chunk(self, chunk: records.Chunk) -> list[records.McapRecord]:
        if chunk.uncompressed_size > MAX_RECORD_BYTES:
            self.damage = f"chunks above the limit of {MAX_RECORD_BYTES // 2**20} MiB were skipped"
            return []
        try:
            return breakup_chunk(chunk, validate_crc=True)
        except Exception:
            self.damage = self.damage or "damaged chunks were skipped"
            return []

    def _register_definition(self, record: records.McapRecord) -> None:
        if isinstance(record, records.Schema):
            self._schema_names[record.id] = record.name
        elif isinstance(record, records.Channel):
            type_name = self._schema_names.get(record.schema_id, "")
            self._channels[record.id] = Channel(record.topic, type_name, record.message_encoding)


class SqliteFile:
    """A rosbag2 SQLite database of any schema version."""

    def __init__(self, path: Path) -> None:
        self.message_counts, self.damage = Counter[Channel](), ""
        # An interrupted recording leaves its last messages in a write-ahead log, which `immutable` would ignore.
        has_write_ahead_log = path.with_name(f"{path.name}-wal").exists()
        uri = f"{path.absolute().as_uri()}?{'mode=ro' if has_write_ahead_log else 'immutable=1'}"
        self._database = sqlite3.connect(uri, uri=True)
        try:
            self._database.execute("PRAGMA writable_schema = ON")  # Accepts a file shorter than its header states.
            rows = self._database.execute("SELECT id, name, type, serialization_format FROM topics")
            self._channels = {topic_id: Channel(*fields) for topic_id, *fields in rows}
        except sqlite3.Error:
            self.close()
            raise
        topic_ids = Counter(topic_id for (topic_id,) in self._select_rows("topic_id", self._channels))
        for topic_id, count in topic_ids.items():
            self.message_counts[self._channels[topic_id]] += count

    def read_messages(self, channels: Collection[Channel]) -> Iterator[SerialisedMessage]:
        """Yield the messages of `channels`."""
        topic_ids = [topic_id for topic_id, channel in self._channels.items() if channel in channels]
        # Without a limit, sqlite3 would read ahead into any damage, and discard the last intact row.
        row_count = sum(self.message_counts[channel] for channel in channels)
        for topic_id, log_time_ns, data in self._select_rows("topic_id, timestamp, data", topic_ids, row_count):
            yield SerialisedMessage(self._channels[topic_id], log_time_ns, data)

    def close(self) -> None:
        """Close the database."""
        self._database.close()

    def _select_rows(self, columns: str, topic_ids: Collection[int], limit: int = -1) -> Iterator[tuple]:
        placeholders = ",".join("?" * len(topic_ids))
        query = f"SELECT {columns} FROM messages WHERE topic_id IN ({placeholders}) ORDER BY id LIMIT ?"
        try:
            yield from self._database.execute(query, [*topic_ids, limit])
        except sqlite3.DatabaseError:
            self.damage = "it is damaged, and was read up to its last intact message"


class Ros1File:
    """An indexed ROS 1 bag."""

    def __init__(self, path: Path) -> None:
        self.message_counts, self.damage = Counter[Channel](), ""
        self._reader = rosbag1.Reader(path)
        self._reader.open()
        self._channels = {item.id: Channel(item.topic, item.msgtype, "ros1") for item in self._reader.connections}
        for connection_id, index in self._reader.indexes.items():
            index.sort(key=lambda entry: (entry.chunk_pos, entry.offset))
            self.message_counts[self._channels[connection_id]] += len(index)

    def read_messages(self, channels: Collection[Channel]) -> Iterator[SerialisedMessage]:
        """Yield the messages of `channels`, which must include one that the file has."""
        connections = [item for item in self._reader.connections if self._channels[item.id] in channels]
        try:
            for connection, log_time_ns, data in self._reader.messages(connections):
                yield SerialisedMessage(self._channels[connection.id], log_time_ns, data)
        except Exception:
            self.damage = "it is damaged, and was read up to its last intact chunk"

    def close(self) -> None:
        """Close the file."""
        self._reader.close()
