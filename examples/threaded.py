"""The shop for gunicorn, on psycopg. A service adds its cache around `load_top`."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import psycopg
from psycopg.rows import dict_row

from common import PRICE, PRODUCT, TOP, Row, Rows, count_load

PRODUCT_PATH = re.compile(r"/products/([0-9]{1,9})")
per_thread = threading.local()


def load_top() -> Rows:
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, row_factory=dict_row) as database:
        count_load()
        return list(database.execute(TOP).fetchall())


def load_product(number: int) -> Row | None:
    # Each thread keeps its connection, or thousands of fills would mostly measure connecting.
    if not hasattr(per_thread, "database") or per_thread.database.closed:
        per_thread.database = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, row_factory=dict_row)
    count_load()
    row: Row | None = per_thread.database.execute(PRODUCT.replace("$1", "%s"), [number]).fetchone()
    return row


def set_price(price: str) -> None:
    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        database.execute(PRICE.replace("$1", "%s"), [price])


def send(start: StartResponse, value: object) -> Iterable[bytes]:
    body = json.dumps(value).encode()
    start("200 OK", [("Content-Type", "application/json"), ("Content-Length", str(len(body)))])
    return [body]


def shop(
    top: Callable[[], Rows],
    invalidate: Callable[[], object],
    product: Callable[[int], Row | None] = lambda _: None,
) -> WSGIApplication:
    def application(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        match request["REQUEST_METHOD"], request["PATH_INFO"]:
            case "GET", "/top":
                return send(start, {"top": top()})
            case "GET", path if (page := PRODUCT_PATH.fullmatch(path)) and (row := product(int(page[1]))):
                return send(start, row)
            case "POST", "/price":
                set_price(parse_qs(request["QUERY_STRING"])["to"][0])
                invalidate()
                start("204 No Content", [])
            case _:
                start("404 Not Found", [("Content-Length", "0")])
        return []

    return application
