"""Cache-aside with no protection, before a query that is quick on test data."""

import os

from redis import Redis

from shop import serve, top_products

redis = Redis.from_url(os.environ["REDIS_URL"])


def cached() -> bytes:
    body = redis.get("quick")
    if not isinstance(body, bytes):
        body = top_products(0)
        redis.set("quick", body, ex=600)
    return body


application = serve(cached)
