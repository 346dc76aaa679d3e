"""Flask-Caching on Redis: a `cached` view, or a `memoize`d function, whose key has a version.

What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
and `retry-storm`):

- Every herd: Neither decorator has a lock, so every thread that misses runs the query.
- `redis-hang`, by default: It sets no timeout, so users wait for Redis.
- `redis-restart`, and `redis-hang` with a timeout: After an error from Redis, it calls your function, so
  every request runs the query.
- `origin-down`: Nothing is kept after the expiry.
- `write-race`, `holder-pauses`, with `cached`: The overtaken result is stored after the deletion.

The version is set by a read and then a write. So threads that meet an empty cache can each make one, and then
query again. Each fill also writes the version back, which would undo an invalidation that fell between those
two commands.
"""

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
