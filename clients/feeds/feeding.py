"""Feeds any source to the server, each in the way that suits it."""

import hashlib
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import platformdirs

from thetahat.clients.feeds.destination import Destination, Stopped
from thetahat.clients.feeds.file_feed import replay
from thetahat.clients.feeds.relay import Receiver, Relay, bus_receiver
from thetahat.clients.feeds.spool import Spool
from thetahat.clients.reading.accounts import Account
from thetahat.clients.reading.binding import Binding
from thetahat.clients.reading.formats import blamed_on, extra, is_can_bus, is_mqtt, open_source
from thetahat.clients.reading.source import ReadOptions, Source


def feed(
    location: str,
    session: str | None,
    reading: ReadOptions,
    destination: Destination,
    speed: float = 0,
    spool_folder: Path | None = None,
) -> Account:
    """Returns at the source's end, or once the destination's `stop` is set."""
    if is_mqtt(location):
        return _feed_mqtt(location, session, reading, destination, spool_folder)
    if session is None:
        raise ValueError("say which session to feed: --session ID.")
    setup = destination.setup(session, live=True)
    if setup.remark:
        destination.notice(setup.remark)
    account = Account(source=location, read=0, used=0, skipped={}, unreadable={}, clock=None)
    with blamed_on(location), suppress(Stopped):
        if is_can_bus(location, reading):
            source = open_source(location, reading)
            binding = Binding.of(setup.channels, source)
            receiver = bus_receiver(source, binding, session, destination.notice)
            return _relay(source, binding, receiver, _identity(source, session, destination), destination, spool_folder)
        while True:
            source = destination.unless_stopped(partial(open_source, location, reading))
            account = replay(source, session, destination, speed)
            if not source.replaced:
                break
            destination.notice(f"{location} was replaced. Following the new file.")
            reading = replace(reading, header=source.header)
    return account


def _feed_mqtt(
    url: str, session: str | None, reading: ReadOptions, destination: Destination, folder: Path | None
) -> Account:
    with extra("mqtt"):
        from thetahat.clients.feeds.mqtt_bridge import MqttBridge, has_wildcard
    source = MqttBridge(url, reading, destination.notice)
    if has_wildcard(source.address.topic):
        setup = destination.request.resolve()
    elif session is None:
        raise ValueError("say which session to feed with --session ID, or put a + where the topic names the vehicle.")
    else:
        setup = destination.setup(session, live=True)
    binding = Binding(setup.channels, None)
    identity = _identity(source, session, destination)
    needs_time = not setup.needs.static and setup.needs.dt is None
    receiver = partial(source.bridge, binding, session, needs_time)
    with blamed_on(source.label):
        return _relay(source, binding, receiver, identity, destination, folder, has_wildcard(source.address.topic))


def _identity(source: Source, session: str | None, destination: Destination) -> str:
    """The same command finds its spool again."""
    return hashlib.sha256(repr((source.label, session, destination.client.url)).encode()).hexdigest()[:14]


def _relay(
    source: Source,
    binding: Binding,
    receiver: Receiver,
    identity: str,
    destination: Destination,
    folder: Path | None,
    many: bool = False,
) -> Account:
    path = (folder or platformdirs.user_state_path("thetahat") / "spool") / f"{identity}.sqlite"
    with closing(Spool(path, binding.names, destination.spool_limit)) as spool:
        relay = Relay(spool, binding, destination, many)
        relay.run(receiver)
        if spool.size > 1024:
            destination.notice(f"{spool.size:,} bytes wait in {path}. The same command will send them.")
    for lane in relay.lanes.values():
        source.tally.skip("none of the wanted signals", lane.aligner.unrelated)
    return Account.of(source, *(lane.aligner for lane in relay.lanes.values()))
