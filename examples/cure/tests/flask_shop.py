"""A loader that needs Flask's request, and blocks in psycopg2."""

import os
from contextlib import closing

import psycopg2
from flask import Flask, request
from herd_cache import HerdCache

cache = HerdCache(os.environ["REDIS_URL"], prefix="shop", fresh_for=60)
application = Flask(__name__)
# Under --preload, this runs before the fork, and before gevent patches anything.
cache.get("settings", dict)


def load_top() -> str:
    with open(os.environ["LOADS"], "a") as loads:
        print(os.getpid(), file=loads)
    with closing(psycopg2.connect(os.environ["DATABASE_URL"])) as database:
        database.cursor().execute("SELECT pg_sleep(%s)", [float(request.args["takes"])])
    return f"{request.args['tenant']} {request.accept_languages.best}"


def top() -> str:
    return str(cache.get(f"top:{request.args['tenant']}:{request.accept_languages.best}", load_top))


application.add_url_rule("/top", view_func=top)
