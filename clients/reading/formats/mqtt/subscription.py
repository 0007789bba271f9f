"""A subscription whose messages are acknowledged by hand, and which outlives its connections."""

import os
import queue
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

#: How long the broker keeps messages for a bridge that is away.
SESSION_SECONDS = 7 * 86400
IN_FLIGHT = 20_000
CONNECT_SECONDS = 20
BATCH_MESSAGES = 5000
_NOT_KEPT = "no message is kept while the bridge is away"


class Address(NamedTuple):
    host: str
    port: int
    topic: str
    secure: bool
    user: str | None
    password: str | None

    @classmethod
    def parse(cls, url: str) -> "Address":
        # Split by hand, since "#" is a wildcard here.
        scheme, _, rest = url.partition("://")
        authority, _, topic = rest.partition("/")
        parts, secure = urlsplit(f"//{authority}"), scheme == "mqtts"
        topic = topic.replace("%23", "#").replace("%2B", "+")
        if not parts.hostname or not re.fullmatch(r"((\+|[^+#/]*)/)*(\+|#|[^+#/]*)", topic) or not topic:
            raise ValueError("an MQTT source looks like mqtt://HOST:PORT/fleet/+/telemetry; + and # are whole levels.")
        password = unquote(parts.password) if parts.password else os.environ.get("THETAHAT_MQTT_PASSWORD")
        user = parts.username and unquote(parts.username)
        return cls(parts.hostname, parts.port or (8883 if secure else 1883), topic, secure, user, password)

    def __str__(self) -> str:
        return f"{'mqtts' if self.secure else 'mqtt'}://{self.host}:{self.port}/{self.topic}"


class Delivery(NamedTuple):
    message: mqtt.MQTTMessage
    arrival: float
    connection: int


class Subscription:
    """With a `client_id` the broker keeps what is not acknowledged, and what comes while we are away."""

    def __init__(self, address: Address, client_id: str, notice: Callable[[str], None], resumes: bool = False) -> None:
        """`resumes` says that the broker should know this client."""
        self._lasting, self._resumes = bool(client_id), resumes
        self._warned: set[str] = set()
        self.address = address
        self.dropped = 0
        self._granted = 1
        self._notice = notice
        self._queue: queue.SimpleQueue[Delivery] = queue.SimpleQueue()
        self._connection = 0
        self._answered = threading.Event()
        self._refusal: str | None = None
        self._connect(client_id, mqtt.MQTTv5)
        if self._refusal == "Unsupported protocol version":
            self.close()
            self._connect(client_id, mqtt.MQTTv311)
        if self._refusal:
            self.close()
            raise ValueError(f"the broker refused: {self._refusal}.")

    def _connect(self, client_id: str, version: MQTTProtocolVersion) -> None:
        address, modern = self.address, version == mqtt.MQTTv5
        self._client = client = mqtt.Client(
            CallbackAPIVersion.VERSION2, client_id, None if modern else not client_id, protocol=version, manual_ack=True
        )
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_disconnect = self._on_message, self._on_disconnect
        client.reconnect_delay_set(1, 10)
        if address.user:
            client.username_pw_set(address.user, address.password)
        if address.secure:
            client.tls_set()
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = SESSION_SECONDS if client_id else 0
        properties.ReceiveMaximum = IN_FLIGHT
        options: dict[str, Any] = {"clean_start": not client_id, "properties": properties} if modern else {}
        self._answered.clear()
        self._refusal = None
        try:
            client.connect(address.host, address.port, **options)
        except OSError as error:
            raise ValueError(f"the broker cannot be reached ({error.strerror or error}).") from None
        client.loop_start()
        if not self._answered.wait(CONNECT_SECONDS):
            self._refusal = "it does not answer as an MQTT broker"

    def _on_connect(self, client: mqtt.Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._connection += 1
        if reason.is_failure:
            self._refusal = str(reason)
            self._answered.set()
            return
        if self._resumes and not flags.session_present:
            self._notice("The broker has lost this bridge's session, and with it whatever was published meanwhile.")
        if (kept := getattr(properties, "SessionExpiryInterval", SESSION_SECONDS)) < SESSION_SECONDS:
            self._warn_once(f"The broker keeps messages for only {kept:,} s while the bridge is away.")
        self._resumes = self._lasting
        client.subscribe(self.address.topic, qos=1)

    def _warn_once(self, text: str) -> None:
        if self._lasting and text not in self._warned:
            self._warned.add(text)
            self._notice(text)

    def _on_subscribe(self, client: mqtt.Client, data: Any, mid: int, reasons: Any, properties: Any) -> None:
        self._refusal = f"{reasons[0]} (subscribing)" if reasons[0].is_failure else None
        self._granted = reasons[0].value
        if self._granted == 0:
            self._warn_once(f"The broker grants only QoS 0, so {_NOT_KEPT}.")
        self._answered.set()

    def _on_disconnect(self, client: mqtt.Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure and self._answered.is_set() and not self._refusal:
            evicted = " Another bridge has a copy of this one's spool." * (reason == "Session taken over")
            self._notice(f"The broker is away ({reason}).{evicted} Trying again.")

    def _on_message(self, client: mqtt.Client, data: Any, message: mqtt.MQTTMessage) -> None:
        if message.qos == 0 and self._granted:
            self._warn_once(f"Messages are published at QoS 0, so {_NOT_KEPT}. Publish them at QoS 1.")
        # The broker holds back QoS 1 messages while too many are unacknowledged. Nothing holds back the others.
        if message.qos == 0 and self._queue.qsize() > 5 * IN_FLIGHT:
            self.dropped += 1
        else:
            self._queue.put(Delivery(message, time.time(), self._connection))

    def take(self, timeout: float) -> list[Delivery]:
        if self._refusal in ("Not authorized", "Bad user name or password"):
            raise ValueError(f"the broker refused: {self._refusal}.")
        try:
            first = self._queue.get(timeout=timeout)
        except queue.Empty:
            return []
        return [first, *(self._queue.get() for _ in range(min(self._queue.qsize(), BATCH_MESSAGES)))]

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        for message, _, connection in deliveries:
            # On a later connection the same number may stand for another message.
            if connection == self._connection:
                self._client.ack(message.mid, message.qos)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()
