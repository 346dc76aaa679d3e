"""The shop for gunicorn, on psycopg. A service adds its cache around `load_top`."""

import json
import os
from collections.abc import Callable, Iterable
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import psycopg
from psycopg.rows import dict_row

from common import PRICE, TOP, Rows, count_load


def load_top() -> Rows:
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, row_factory=dict_row) as database:
        count_load()
        return list(database.execute(TOP).fetchall())


def set_price(price: str) -> None:
    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        database.execute(PRICE.replace("$1", "%s"), [price])


def shop(top: Callable[[], Rows], invalidate: Callable[[], object]) -> WSGIApplication:
    def application(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        match request["REQUEST_METHOD"], request["PATH_INFO"]:
            case "GET", "/top":
                body = json.dumps({"top": top()}).encode()
                start("200 OK", [("Content-Type", "application/json"), ("Content-Length", str(len(body)))])
                return [body]
            case "POST", "/price":
                set_price(parse_qs(request["QUERY_STRING"])["to"][0])
                invalidate()
                start("204 No Content", [])
            case _:
                start("404 Not Found", [("Content-Length", "0")])
        return []

    return application
