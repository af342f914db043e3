"""Xet's content-addressed storage, for the real `hf_xet` to upload to and download from.

It follows the Xet protocol specification: a *xorb* holds compressed chunks, and a *shard* says
which chunks make each file. Hashes are taken as the client gives them, and nothing is deduplicated.
"""

import json
import re
import struct
import time
from itertools import accumulate

_ROUTE = re.compile(r"/xet/(?:v(\d)/)?(xorbs|shards|chunks|reconstructions|fetch)(?:/.*?(\w{64}))?")
_RECORD = 48
"""The size of a shard's header, and of each of its entries."""
_HAS_VERIFICATION, _HAS_SHA256 = 1 << 31, 1 << 30
_LZ4, _GROUPED_LZ4 = 1, 2


class Xet:
    def __init__(self):
        self.files = {"0" * 64: b""}
        """Each file's content, by its Xet hash."""
        self.by_sha256 = {}
        self.refusal = None
        """The status with which the storage refuses each xorb."""
        self.token_seconds = 900
        self._xorbs = {}

    def grant(self, request, scope):
        """Answer the Hub's request for a `read` or `write` token of the storage."""
        url, expiry = f"{request.hub.url}/xet", int(time.time()) + self.token_seconds
        headers = {"X-Xet-Cas-Url": url, "X-Xet-Access-Token": scope}
        body = json.dumps({"casUrl": url, "accessToken": scope, "exp": expiry}).encode()
        request.send(200, body, {**headers, "X-Xet-Token-Expiration": expiry})

    def __call__(self, request, path):
        if not (found := _ROUTE.fullmatch(path)):
            return False
        version, kind, digest = found.groups()
        scopes = ("write",) if request.command == "POST" else ("read", "write")
        if kind == "fetch":
            self._fetch(request, digest)
        elif request.bearer not in scopes:
            _reply(request, 401)
        elif kind == "chunks" or version == "2":
            # The client then sends every chunk, and falls back to the first version's routes.
            _reply(request, 404)
        elif kind == "reconstructions":
            self._reconstruct(request, digest)
        elif kind == "shards":
            self._read_shard(request.body)
            _reply(request, 200, result=1)
        elif self.refusal:
            _reply(request, self.refusal)
        else:
            self._xorbs[digest] = list(_chunks(request.body))
            _reply(request, 200, was_inserted=True)
        return True

    def _read_shard(self, shard):
        records = (shard[at : at + _RECORD] for at in range(_RECORD, len(shard), _RECORD))
        while (header := next(records))[:32] != b"\xff" * 32:
            flags, count = struct.unpack_from("<II", header, 32)
            content = b""
            for term in [next(records) for _ in range(count)]:
                start, end = struct.unpack_from("<II", term, 40)
                content += b"".join(self._xorbs[_hex(term)][start:end])
            for _ in range(count if flags & _HAS_VERIFICATION else 0):
                next(records)
            if flags & _HAS_SHA256:
                self.by_sha256[_hex(next(records))] = content
            self.files[_hex(header)] = content

    def _reconstruct(self, request, digest):
        """Describe a file as one xorb of its own, whatever it was uploaded in."""
        size, chunks = len(self.files[digest]), _plain_chunks(self.files[digest])
        start = int(re.match(r"bytes=(\d+)", request.headers.get("Range", "bytes=0"))[1])
        if start >= size:
            _reply(request, 416)
            return
        whole = {"start": 0, "end": len(chunks)}
        place = {
            "range": whole,
            "url": f"{request.hub.url}/xet/fetch/{digest}",
            "url_range": {"start": 0, "end": sum(map(len, chunks)) - 1},
        }
        terms = [{"hash": digest, "unpacked_length": size, "range": whole}]
        _reply(
            request, 200, offset_into_first_range=start, terms=terms, fetch_info={digest: [place]}
        )

    def _fetch(self, request, digest):
        xorb = b"".join(_plain_chunks(self.files[digest]))
        headers = {"Content-Range": f"bytes 0-{len(xorb) - 1}/{len(xorb)}"}
        request.send(206, xorb, {**headers, "Content-Type": "application/octet-stream"})


def _reply(request, status, **body):
    request.send(status, json.dumps(body).encode(), {})


def _hex(record):
    """Return the hash at a record's start, which is written as four little-endian numbers."""
    return "".join(f"{word:016x}" for word in struct.unpack_from("<4Q", record))


def _chunks(xorb):
    """Yield a xorb's chunks. Each has a header: version 0, stored size, compression, real size."""
    at = 0
    while at < len(xorb) and xorb[at] == 0:
        stored, size = (int.from_bytes(xorb[at + n : at + n + 3], "little") for n in (1, 5))
        data, compression = xorb[at + 8 : at + 8 + stored], xorb[at + 4]
        if compression in (_LZ4, _GROUPED_LZ4):
            import pyarrow

            data = pyarrow.decompress(data, size, codec="lz4", asbytes=True)
        yield _ungrouped(data) if compression == _GROUPED_LZ4 else data
        at += 8 + stored


def _ungrouped(data):
    """Undo the grouping of every fourth byte, by which weights compress better."""
    plain = bytearray(len(data))
    ends = [0, *accumulate(len(plain[group::4]) for group in range(4))]
    for group in range(4):
        plain[group::4] = data[ends[group] : ends[group + 1]]
    return bytes(plain)


def _plain_chunks(content):
    parts = [content[at : at + (64 << 10)] for at in range(0, len(content), 64 << 10)]
    return [(b"\0" + len(part).to_bytes(3, "little")) * 2 + part for part in parts]
