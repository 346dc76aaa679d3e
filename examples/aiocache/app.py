"""aiocache on Redis.

What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
and `retry-storm`):

- Every herd, with `cached`: It has no lock, so every request that misses runs the query.
- Every herd, with `cached_stampede`: The lock is in Redis, but waiters wait for an event in their own
  process. Other instances have no such event, so all their users query at once. In `caller-leaves`, the lock
  was also deleted before its holder had stored the value.
- `short-lease`: Waiters wait for one lease at most, and then each runs the query.
- `redis-restart`, `redis-hang`: An error from a read counts as a miss. The command that takes the lock raises
  its error, and ignores `timeout`.
- `origin-down`: Nothing is kept after the expiry.
- `write-race`, `holder-pauses`: The overtaken result is stored after the deletion.
"""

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
