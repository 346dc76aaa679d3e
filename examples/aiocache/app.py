"""aiocache on Redis."""

import os
from urllib.parse import urlsplit

from aiocache import Cache, cached, cached_stampede

from asynchronous import load_top, shop
from common import SAFEST, TTL

url = urlsplit(os.environ["REDIS_URL"])
redis = {"cache": Cache.REDIS, "endpoint": url.hostname, "port": url.port, "password": url.password}

if SAFEST:
    top = cached_stampede(lease=2, ttl=TTL, key="top", timeout=0.5, **redis)(load_top)
else:
    top = cached(ttl=TTL, key="top", **redis)(load_top)

app = shop(top, lambda: top.cache.delete("top"))
