"""What SAE J1939 adds to CAN: values that are none, and messages that span several frames."""

from dataclasses import dataclass, field

from cantools.database.can import Database, Message

from thetahat.clients.reading.formats.can.text_logs import Frame

# The transport protocol's two formats, the first bytes of its control frames, and its longest time-out.
CONTROL, DATA = 0xEC, 0xEB
REQUEST, CLEAR, BROADCAST, ABORT = 16, 17, 32, 255
PATIENCE_SECONDS = 1.25
EVERYONE = 0xFF
#: Databases put this address, which no unit may have, where any will do.
NOBODY = 0xFE


def messages_of(database: Database) -> list[Message]:
    """Those that are marked as J1939, each by itself or all at once."""
    protocol: object = None
    if database.dbc and (definition := database.dbc.attribute_definitions.get("ProtocolType")):
        stated = database.dbc.attributes.get("ProtocolType")
        protocol = stated.value if stated else definition.default_value
        protocol = definition.choices[protocol] if definition.choices and isinstance(protocol, int) else protocol
    throughout = str(protocol).upper().startswith(("J1939", "ISO11783", "NMEA2000"))
    return [m for m in database.messages if m.is_extended_frame and (throughout or m.protocol == "j1939")]


def receiver(identifier: int) -> int:
    """Only the formats below 240 (PDU1) are addressed."""
    return identifier >> 8 & 0xFF if identifier >> 16 & 0xFF < 240 else EVERYONE


def may_reach(identifier: int, known: int) -> bool:
    """Whether a frame is for the unit that the database's message is for."""
    return receiver(known) in (NOBODY, EVERYONE) or receiver(identifier) in (EVERYONE, receiver(known))


def unavailable(raw: float, bits: int) -> bool:
    """The top of each range of whole numbers is kept for "error" and "not available"."""
    if not isinstance(raw, int):
        return False
    return raw >> (bits - 8) > 0xFA if bits >= 8 else bits > 1 and raw >= (1 << bits) - 2


def is_transport(frame: Frame) -> bool:
    return frame.is_extended_id and frame.arbitration_id >> 16 & 0x3FF in (CONTROL, DATA)


@dataclass
class _Transfer:
    group: int
    size: int
    heard: float
    packets: list[bytes] = field(default_factory=list)


class Transport:
    """Listens in on transfers. One that misses a packet is dropped, unless its receiver asks for that again."""

    def __init__(self) -> None:
        self._transfers: dict[tuple[object, int, int], _Transfer] = {}

    def add(self, frame: Frame) -> tuple[int, bytes] | None:
        """If the frame completes a message: the identifier that it would have as one frame, and its bytes."""
        form, target, sender = (frame.arbitration_id & 0xFFFFFF).to_bytes(3)
        data, key = bytes(frame.data), (frame.channel, sender, target)
        if len(data) < 8:
            return None
        if form == CONTROL:
            self._control(data, frame.timestamp, key, (frame.channel, target, sender))
            return None
        if (transfer := self._transfers.get(key)) is None:
            return None
        due = len(transfer.packets) + 1
        if abs(frame.timestamp - transfer.heard) > PATIENCE_SECONDS or (target == EVERYONE and data[0] != due):
            del self._transfers[key]
            return None
        transfer.heard = frame.timestamp
        if 0 < data[0] <= due:
            transfer.packets[data[0] - 1 :] = [data[1:8]]
        if 7 * len(transfer.packets) < transfer.size:
            return None
        del self._transfers[key]
        addressed = (transfer.group >> 8) & 0xFF < 240
        return (transfer.group | target * addressed) << 8 | sender, b"".join(transfer.packets)[: transfer.size]

    def _control(self, data: bytes, t: float, forth: tuple[object, int, int], back: tuple[object, int, int]) -> None:
        group = int.from_bytes(data[5:8], "little") & 0x3FFFF
        if data[0] in (REQUEST, BROADCAST):
            self._transfers[forth] = _Transfer(group, int.from_bytes(data[1:3], "little"), t)
        elif data[0] == CLEAR and back in self._transfers:
            self._transfers[back].heard = t
        elif data[0] == ABORT:
            for key in (forth, back):
                if key in self._transfers and self._transfers[key].group == group:
                    del self._transfers[key]
