"""A 300 ms query behind dogpile.cache on Redis. Its default lock holds within one process only."""

import os

from dogpile.cache import make_region

from shop import serve, top_products

region = make_region().configure(
    "dogpile.cache.redis",
    expiration_time=600,
    arguments={
        "url": os.environ["REDIS_URL"],
        "distributed_lock": os.environ["DISTRIBUTED_LOCK"] == "on",
        "thread_local_lock": False,
    },
)

application = serve(lambda: region.get_or_create("top", lambda: top_products(0.3)))
