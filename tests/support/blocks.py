"""Takes recordings apart into blocks, and makes those of other hosts from them."""
import struct
from collections import namedtuple

import lz4.block
import xxhash

FILE_HEADER_SIZE = 24
HEADER = struct.Struct("<4sBBHIIIIIQQI")
HEADER_SIZE = HEADER.size + 4
SEGMENT, SAMPLES = 1, 2
INCOMPATIBLE_GUARD = (1 << 32) - 1

Header = namedtuple("Header", "marker type is_compressed lane tag index stored_size size samples "
                              "time_min time_max checksum")
Block = namedtuple("Block", "offset end header")


def blocks(data):
    offset = FILE_HEADER_SIZE
    while offset < len(data):
        header = Header(*HEADER.unpack_from(data, offset))
        yield Block(offset, offset := offset + HEADER_SIZE + header.stored_size, header)


def payload(data, block):
    stored = data[block.offset + HEADER_SIZE:block.end]
    return lz4.block.decompress(stored, block.header.size) if block.header.is_compressed else stored


def framed(header, body):
    packed = HEADER.pack(*header._replace(is_compressed=0, stored_size=len(body), size=len(body),
                                          checksum=xxhash.xxh32_intdigest(body)))
    return packed + struct.pack("<I", xxhash.xxh32_intdigest(packed)) + body


def varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7f | 0x80]) + varint(value >> 7)


def after_varint(data, at):
    """Its value, and where it ends."""
    end = next(i for i in range(at, len(data)) if data[i] < 0x80) + 1
    return sum((byte & 0x7f) << 7 * i for i, byte in enumerate(data[at:end])), end


def with_descriptions(data, change):
    """The same recording, with the payload of each SEGMENT block passed through `change`."""
    return data[:FILE_HEADER_SIZE] + b"".join(
        framed(block.header, change(payload(data, block))) if block.header.type == SEGMENT
        else data[block.offset:block.end] for block in blocks(data))


def as_host(data, name, later_by=0):
    """The same recording from a host of this name, whose clock is later by some nanoseconds."""
    def change(body):
        wall_offset, = struct.unpack_from("<q", body, 24)
        size, start = after_varint(body, 32)
        _, texts = after_varint(body, start)
        recorder, _, rest = body[texts:start + size].split(b"\0", 2)
        stream = body[start:texts] + b"\0".join([recorder, name, rest])
        return (body[:24] + struct.pack("<q", wall_offset + later_by) + varint(len(stream)) +
                stream + body[start + size:])

    return with_descriptions(data, change)


def with_features(data, compatible=0, incompatible=0):
    """The same recording from a writer whose segments also declare these features."""
    def change(body):
        size, start = after_varint(body, 32)
        _, at = after_varint(body, start)
        for _ in range(5):
            at = body.index(0, at) + 1
        for _ in range(3):
            _, at = after_varint(body, at)
        had_compatible, end = after_varint(body, at)
        had_incompatible, end = after_varint(body, end)
        stream = body[start:at] + varint(compatible | had_compatible) + \
            varint(incompatible | had_incompatible) + body[end:start + size]
        guard = varint(INCOMPATIBLE_GUARD) if incompatible and not had_incompatible else b""
        return body[:32] + varint(len(stream)) + stream + guard + body[start + size:]

    return with_descriptions(data, change)


def with_version(data, version):
    header = data[:8] + struct.pack("<I", version) + data[12:20]
    return header + struct.pack("<I", xxhash.xxh32_intdigest(header)) + data[FILE_HEADER_SIZE:]
