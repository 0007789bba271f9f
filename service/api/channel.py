"""A direct line between a websocket and a shard.

Through ASGI, each message costs a queue, a task switch, and pausing and resuming the socket. So uvicorn's protocol is
extended: the handshake goes through the application as usual, and then all messages of one read are handed over in one
call, and replies are written without waiting.
"""

import asyncio
from collections.abc import Callable, Sequence

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame as WireFrame
from websockets.frames import Opcode
from websockets.http11 import Request
from websockets.protocol import State

from thetahat.service.shards.ports import Frame

EXTENSION = "thetahat.channel"
CLOSE_SECONDS = 5.0
# Looking up a member of an enum takes as long as a small call.
BINARY, TEXT, OPEN = Opcode.BINARY, Opcode.TEXT, State.OPEN


class Tick:
    """Serves together the sockets that one poll found readable: all reading, then all learning, then all writing.

    Each stage then runs from a warm cache, and the replies on one socket share a system call.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._channels: list[Channel] = []

    def add(self, channel: "Channel") -> None:
        if not self._channels:
            self._loop.call_soon(self._run)
        self._channels.append(channel)

    def _run(self) -> None:
        try:
            for channel in self._channels:
                channel.deliver()
        finally:
            channels, self._channels = self._channels, []
            for channel in channels:
                channel.flush()


class Channel:
    """The `Outlet` of a websocket."""

    def __init__(self, protocol: "ChannelProtocol", tick: Tick) -> None:
        self._tick = tick
        self._due = False
        self._arrived: list[Frame] = []
        self._outgoing: list[bytes] = []
        self._outgoing_bytes = 0
        self._protocol = protocol
        self._transport = protocol.transport
        self.receive: Callable[[Sequence[Frame]], None] | None = None
        self.paused = False

    @property
    def is_open(self) -> bool:
        return self._protocol.conn.state is OPEN and not self._transport.is_closing()

    @property
    def unsent(self) -> int:
        return self._transport.get_write_buffer_size() + self._outgoing_bytes if self.is_open else 0

    def send(self, payload: bytes, binary: bool = False) -> None:
        if self.is_open:
            # No extension is ever agreed, so a whole message needs nothing of the connection's state.
            self._outgoing.append(WireFrame(BINARY if binary else TEXT, payload).serialize(mask=False))
            self._outgoing_bytes += len(payload)
            if not self._due:
                self._schedule()

    def arrive(self, frame: Frame) -> None:
        self._arrived.append(frame)
        if not self._due:
            self._schedule()

    def _schedule(self) -> None:
        self._due = True
        self._tick.add(self)

    def deliver(self) -> None:
        if self._arrived:
            arrived, self._arrived = self._arrived, []
            if self.receive is None:  # sent before the handshake was answered
                self._transport.abort()
            else:
                self.receive(arrived)

    def flush(self) -> None:
        self._due = False
        if self._outgoing and not self._transport.is_closing():
            self._transport.write(b"".join(self._outgoing))
        self._outgoing, self._outgoing_bytes = [], 0

    def pause(self) -> None:
        if not self.paused and self.is_open:
            self.paused = True
            self._transport.pause_reading()

    def resume(self) -> None:
        if self.paused and not self._transport.is_closing():
            self.paused = False
            self._transport.resume_reading()

    def close(self, code: int) -> None:
        protocol = self._protocol
        if self.is_open:
            self.flush()
            self.resume()
            protocol.stop_keepalive()
            protocol.queue.put_nowait({"type": "websocket.disconnect", "code": code})
            protocol.conn.send_close(code)
            self._transport.writelines(protocol.conn.data_to_send())
            protocol.close_sent = True
            protocol.close_timer = protocol.loop.call_later(CLOSE_SECONDS, self._transport.abort)


class ChannelProtocol(WebSocketsSansIOProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._channel = Channel(self, self.app_state.setdefault(EXTENSION, Tick(self.loop)))

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if hasattr(self, "scope"):
            self.scope["extensions"][EXTENSION] = {"channel": self._channel}

    def send_receive_event_to_app(self) -> None:
        if not self.close_sent:
            self._channel.arrive((self.curr_msg_data_type == "bytes", b"".join(self.frames)))
        self.frames = []

    def keepalive_timeout(self) -> None:
        if self._channel.paused and not self._channel.unsent:
            # The answer to the ping lies unread because we are slowing this feed down.
            self.pong_timer = None
            self.schedule_ping()
        else:
            super().keepalive_timeout()
            self.transport.abort()

    def shutdown(self) -> None:
        self._channel.deliver()
        self._channel.flush()
        super().shutdown()
        # Closing waits for the peer to take what is unsent, which a stalled one never does.
        self.loop.call_later(1.0, self.transport.abort)
