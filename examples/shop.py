"""What the example services share: the origin query, and a WSGI application around a function."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import psycopg

QUERY = Path(__file__).with_name("top.sql").read_bytes()


def top_products(delay: float) -> bytes:
    """Runs the origin query, which takes about 2 ms and `delay` seconds."""
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as database:
        return json.dumps(database.execute(QUERY, [delay]).fetchall()).encode()


def serve(answer: Callable[[], bytes]) -> WSGIApplication:
    def application(_: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        body = answer()
        length = str(len(body))
        start("200 OK", [("Content-Type", "application/json"), ("Content-Length", length)])
        return [body]

    return application
