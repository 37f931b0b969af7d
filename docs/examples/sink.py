"""Copy the events of a Hedgerow type into SQLite, each exactly once.

The node sends an event again until it is acknowledged. Two rules make that exact:
acknowledge only what is committed, and ignore an event that the table has already.

The environment gives HEDGEROW_URL, HEDGEROW_TOKEN_FILE and, if needed, HEDGEROW_CA.
"""

import argparse
import base64
import http.client
import json
import logging
import os
import queue
import socket
import sqlite3
import ssl
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

log = logging.getLogger("sink")

# The node sends a heartbeat every 15 seconds, so a longer silence means that it has gone.
SILENCE_SECONDS = 45
RETRY_SECONDS = 1

SCHEMA = """
PRAGMA journal_mode = WAL;  -- Other programs can read while the sink writes.
PRAGMA synchronous = FULL;  -- A commit outlasts a power cut.
CREATE TABLE IF NOT EXISTS events (
    feed TEXT NOT NULL, seq INTEGER NOT NULL, publisher TEXT NOT NULL, time TEXT NOT NULL,
    data TEXT, attrs TEXT, bytes BLOB,
    PRIMARY KEY (feed, seq)
);
CREATE TABLE IF NOT EXISTS gaps (envelope TEXT PRIMARY KEY, noted TEXT DEFAULT CURRENT_TIMESTAMP);
"""
# SQLite cuts the JSON out of the line as text, so no number passes through a float.
INSERT_EVENT = """
INSERT INTO events VALUES (
    :feed, :seq, :publisher, :time,
    json_extract(:line, '$.data'), json_extract(:line, '$.attrs'), :bytes
) ON CONFLICT DO NOTHING
"""
INSERT_GAP = "INSERT INTO gaps (envelope) VALUES (json_remove(?, '$.ack')) ON CONFLICT DO NOTHING"


class RefusedError(Exception):
    """Trying again would not help, as with a wrong token or a bad filter."""


class Node:
    """Makes requests with http.client, which hands the token to no proxy and no redirect."""

    def __init__(self, url: str, token: str, ca: str | None) -> None:
        self.url = urlsplit(url.rstrip("/"))
        self.headers = {"Authorization": f"Bearer {token}"}
        self.tls = ssl.create_default_context(cafile=ca)
        if self.url.scheme != "https" and self.url.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise RefusedError("the URL needs https://, or the token would travel unencrypted")

    @contextmanager
    def request(self, method: str, path: str) -> Iterator[http.client.HTTPResponse]:
        connection = (
            http.client.HTTPSConnection(self.url.netloc, timeout=SILENCE_SECONDS, context=self.tls)
            if self.url.scheme == "https"
            else http.client.HTTPConnection(self.url.netloc, timeout=SILENCE_SECONDS)
        )
        with closing(connection):
            connection.request(method, self.url.path + path, headers=self.headers)
            sock = connection.sock
            try:
                response = connection.getresponse()
                if response.status >= 300:
                    reason = f"{response.status} {response.read().decode(errors='replace').strip()}"
                    # After a crash, 409 says that the node has yet to notice the old stream's end.
                    passing = response.status in (409, 429) or response.status >= 500
                    raise ConnectionError(reason) if passing else RefusedError(reason)
                yield response
            finally:
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)  # This wakes a thread that is still reading.


def batches(stream: http.client.HTTPResponse) -> Iterator[list[str]]:
    """Yield all the lines that have come since the last batch, until the stream fails.

    A lone event is thus stored at once, while a backlog shares few commits. The node
    pauses at 4,096 unacknowledged envelopes, which bounds the queue.
    """
    arrived: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()

    def read() -> None:
        try:
            while (line := stream.readline()).endswith(b"\n"):
                arrived.put(line.decode())
            arrived.put(ConnectionError("the stream ended"))
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        items = [arrived.get()]
        items += [arrived.get() for _ in range(arrived.qsize())]
        yield [item for item in items if isinstance(item, str)]
        if isinstance(items[-1], Exception):
            raise items[-1]


def store(db: sqlite3.Connection, line: str) -> str | None:
    """Add an envelope to the open transaction, and return its "ack" if it has one."""
    # Integers stay text, since Python refuses those of over 4,300 digits.
    envelope = json.loads(line, parse_int=str)
    match envelope["kind"]:
        case "event":
            encoded = envelope.get("data_base64")
            payload = None if encoded is None else base64.b64decode(encoded)
            db.execute(INSERT_EVENT, envelope | {"line": line, "bytes": payload})
        case "gap":
            log.warning("events may be missing: %s", line.strip())
            db.execute(INSERT_GAP, [line])
        case "ready":
            log.info("connected: %s", line.strip())
        case "error":
            final = envelope.get("code") in ("denied", "invalid")
            raise (RefusedError if final else ConnectionError)(envelope["error"])
    ack: str | None = envelope.get("ack")
    return ack


def copy(node: Node, db: sqlite3.Connection, event_type: str, event_filter: str, name: str) -> None:
    """Copy events for as long as one connection lasts."""
    # The node heeds "since" only for a name that it has not seen before.
    query = urlencode({"filter": event_filter, "durable": name, "ack": "true", "since": "all"})
    with node.request("GET", f"/v1/subscribe/{quote(event_type, safe='')}?{query}") as stream:
        for batch in batches(stream):
            with db:  # The batch is committed at the end of this block, or not at all.
                acks = [ack for line in batch if (ack := store(db, line))]
            if acks:
                # One acknowledgement covers all earlier envelopes.
                with node.request("POST", f"/v1/durable/{quote(name, safe='')}/ack/{acks[-1]}"):
                    pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("type", help="the type of the events")
    parser.add_argument("name", help="the durable name under which the node keeps the sink's place")
    parser.add_argument("database", help="the SQLite file")
    parser.add_argument("filter", nargs="?", default="", help="which events; all by default")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")

    url, token_file = os.getenv("HEDGEROW_URL"), os.getenv("HEDGEROW_TOKEN_FILE")
    if not url or not token_file:
        parser.error("set HEDGEROW_URL and HEDGEROW_TOKEN_FILE")
    node = Node(url, Path(token_file).read_text("utf-8-sig").strip(), os.getenv("HEDGEROW_CA"))
    with closing(sqlite3.connect(args.database)) as db:
        db.executescript(SCHEMA)
        while True:
            try:
                copy(node, db, args.type, args.filter, args.name)
            except (OSError, http.client.HTTPException) as error:
                log.warning("disconnected, and trying again: %s", error)
                time.sleep(RETRY_SECONDS)


if __name__ == "__main__":
    try:
        main()
    except RefusedError as refusal:
        sys.exit(f"refused: {refusal}")
    except KeyboardInterrupt:
        pass  # The sink may stop at any moment, so there is nothing to tidy up.
