"""Writes columns of numbers, one of them `t`, in each binary format. The tests and the benchmarks share this."""

import json
import struct

import numpy as np


def matlab(path, columns):
    from scipy.io import savemat

    savemat(path, {"meas": {name: values[:, None] for name, values in columns.items()}})


def workbook(path, columns):
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([list(columns), *np.column_stack(list(columns.values())).tolist()]):
            sheet.write_row(number, 0, row)


def tdms(path, columns):
    from nptdms import ChannelObject, TdmsWriter

    timing = {"wf_increment": columns["t"][1] - columns["t"][0], "wf_start_offset": columns["t"][0]}
    with TdmsWriter(path) as writer:
        writer.write_segment([ChannelObject("rig", name, columns[name], timing) for name in columns if name != "t"])


def ulog(path, columns):
    def message(kind, body):
        return struct.pack("<Hc", len(body), kind) + body

    signals = [name for name in columns if name != "t"]
    layout = [("size", "<u2"), ("kind", "S1"), ("id", "<u2"), ("t", "<u8"), *((name, "<f8") for name in signals)]
    rows = np.zeros(len(columns["t"]), layout)
    rows["size"], rows["kind"], rows["t"] = rows.itemsize - 3, b"D", np.round(columns["t"] * 1e6)
    for name in signals:
        rows[name] = columns[name]
    definition = "rig:uint64_t timestamp;" + "".join(f"double {name};" for name in signals)
    opening = b"ULog\x01\x12\x35\x01" + bytes(8) + message(b"F", definition.encode()) + message(b"A", b"\0\0\0rig")
    path.write_bytes(opening + rows.tobytes())


def _ros_messages(columns, ros1):
    """The message type's store, and each message with its time. It is recorded a varying moment after its stamp."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    signals = [name for name in columns if name != "t"]
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    store.register(
        get_types_from_msg("std_msgs/Header header\n" + "".join(f"float64 {s}\n" for s in signals), "rig/msg/Rig")
    )
    header, time, rig = (
        store.types[name] for name in ("std_msgs/msg/Header", "builtin_interfaces/msg/Time", "rig/msg/Rig")
    )
    serialize = store.serialize_ros1 if ros1 else store.serialize_cdr

    def messages():
        for k, (t, *values) in enumerate(np.column_stack([columns[name] for name in ("t", *signals)]).tolist()):
            stamp = round(t * 1e6) * 1000
            message = rig(header(*[k] * ros1, time(*divmod(stamp, 10**9)), ""), *values)
            yield stamp + k % 7 * 1000, bytes(serialize(message, "rig/msg/Rig"))

    return store, messages()


def ros_bag(path, columns):
    from rosbags import rosbag1, rosbag2

    store, messages = _ros_messages(columns, ros1 := path.suffix == ".bag")
    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=8) as bag:
        link = bag.add_connection("/rig", "rig/msg/Rig", typestore=store)
        for recorded, data in messages:
            bag.write(link, recorded, data)


def mcap(path, columns, encoding="cdr"):
    from mcap.writer import Writer

    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        if encoding == "json":
            schema, rows = 0, np.column_stack(list(columns.values())).tolist()
            records = (dict(zip(columns, row, strict=True)) for row in rows)
            messages = ((round(record.pop("t") * 1e6) * 1000, json.dumps(record).encode()) for record in records)
        else:
            store, messages = _ros_messages(columns, ros1 := encoding == "ros1")
            definition = store.generate_msgdef("rig/msg/Rig", ros_version=2 - ros1)[0]
            schema = writer.register_schema("rig/Rig", f"ros{2 - ros1}msg", definition.encode())
        channel = writer.register_channel("/rig", encoding, schema)
        for recorded, data in messages:
            writer.add_message(channel, recorded, data, recorded)
        writer.finish()


WRITERS = {".mat": matlab, ".xlsx": workbook, ".ulg": ulog, ".bag": ros_bag, ".mcap": mcap, ".tdms": tdms}
