"""Bags of ROS 1 and ROS 2, through rosbags."""

import weakref
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from thetahat.clients.reading.formats.damage import unless_damaged
from thetahat.clients.reading.formats.topics import Topics
from thetahat.clients.reading.source import ReadOptions


class RosBag(Topics):
    kind = "ROS bag"

    def __init__(self, label: str, reading: ReadOptions) -> None:
        super().__init__(label, reading)
        # Older bags of ROS 2 do not define their messages, so only the standard ones can be read.
        standard = None if label.endswith(".bag") else get_typestore(Stores.LATEST)
        with unless_damaged(self.kind):
            self._bag = AnyReader([Path(label)], default_typestore=standard)
            self._bag.open()
        weakref.finalize(self, self._bag.close)

    def topics(self) -> list[str]:
        known = self._bag.typestore.fielddefs
        if unknown := sorted({link.topic for link in self._bag.connections if link.msgtype not in known}):
            self.tally.notes["types"] = f"The bag does not define the messages of {', '.join(unknown[:10])}."
        return [topic for topic in self._bag.topics if topic not in unknown]

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        links = [link for link in self._bag.connections if link.topic in topics]
        for link, recorded, data in self._bag.messages(links):
            yield link.topic, recorded, self._bag.deserialize(data, link.msgtype)


read = RosBag
