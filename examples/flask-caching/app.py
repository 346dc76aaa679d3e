"""Flask-Caching on Redis: a `cached` view, or a `memoize`d function, whose key has a version."""

import os

from flask import Flask, request
from flask_caching import Cache

from common import SAFEST, TTL, Rows
from threaded import load_top, set_price

application = Flask(__name__)
config = {
    "CACHE_TYPE": "RedisCache",
    "CACHE_REDIS_URL": os.environ["REDIS_URL"],
    "CACHE_OPTIONS": {"socket_timeout": 0.5} if SAFEST else None,
}
cache = Cache(application, config=config)


def page() -> dict[str, Rows]:
    return {"top": load_top()}


def price() -> tuple[str, int]:
    set_price(request.args["to"])
    if SAFEST:
        # Given no arguments of the function, it replaces the version. Given some, it would only delete a key.
        cache.delete_memoized(top)
    else:
        cache.delete_cached(top, "/top")
    return "", 204


top = cache.memoize(timeout=TTL)(page) if SAFEST else cache.cached(timeout=TTL)(page)
application.add_url_rule("/top", view_func=top)
application.add_url_rule("/price", view_func=price, methods=["POST"])
