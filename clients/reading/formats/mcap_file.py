"""MCAP, through its own library, with messages of ROS 1, ROS 2 or JSON."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from mcap.reader import make_reader
from mcap.records import Channel, Schema
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.msg import normalize_msgtype

from thetahat.clients.reading.formats.topics import Topics
from thetahat.clients.reading.source import ReadOptions
from thetahat.clients.reading.tables.json_records import decode

Decoder = Callable[[bytes], Any]


class Mcap(Topics):
    kind = "MCAP"

    def __init__(self, label: str, reading: ReadOptions) -> None:
        super().__init__(label, reading)
        self._decoders: dict[int, Decoder | None] = {}

    def topics(self) -> list[str]:
        with open(self.label, "rb") as file:
            reader = make_reader(file)
            if (summary := reader.get_summary()) and summary.channels:
                channels = [(summary.schemas.get(link.schema_id), link) for link in summary.channels.values()]
            else:
                channels = list({link.id: (schema, link) for schema, link, _ in reader.iter_messages()}.values())
        self._decoders = {link.id: _decoder(schema, link) for schema, link in channels}
        if unknown := [
            f"{link.topic} ({link.message_encoding})" for _, link in channels if not self._decoders[link.id]
        ]:
            self.tally.notes["types"] = f"Only messages of ROS and JSON are read, so not {', '.join(unknown[:10])}."
        return list(dict.fromkeys(link.topic for _, link in channels if self._decoders[link.id]))

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        with open(self.label, "rb") as file:
            for _, link, message in make_reader(file, validate_crcs=True).iter_messages(
                list(topics), log_time_order=False
            ):
                if decoder := self._decoders[link.id]:
                    yield link.topic, message.log_time, decoder(message.data)


def _decoder(schema: Schema | None, channel: Channel) -> Decoder | None:
    if channel.message_encoding == "json":
        return decode
    if schema is None or schema.encoding not in ("ros1msg", "ros2msg", "ros2idl") or not schema.data:
        return None
    store, name, text = get_typestore(Stores.EMPTY), normalize_msgtype(schema.name), schema.data.decode()
    if schema.encoding == "ros2idl":
        for definition in text.split("=" * 80 + "\nIDL: ")[1:]:
            store.register(get_types_from_idl(definition.partition("\n")[2]))
    else:
        store.register(get_types_from_msg(text, name))
    return partial(
        store.deserialize_ros1 if channel.message_encoding == "ros1" else store.deserialize_cdr, typename=name
    )


read = Mcap
