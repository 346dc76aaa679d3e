"""cashews on Redis."""

import os

from cashews import cache

from asynchronous import load_top, shop
from common import SAFEST, TTL

if SAFEST:
    cache.setup(os.environ["REDIS_URL"], socket_timeout=0.15)
    # `lock=True` would hold its lock for the entry's whole life if the holder died. `locked` has a lease of its own,
    # and the short entry inside it is how a waiter finds the holder's value.
    top = cache(ttl=2, key="top", tags=["top"])(load_top)
    top = cache.locked(ttl=1.5, key="top", check_interval=0.05)(top)
    top = cache.early(ttl="10m", early_ttl=TTL, key="top", tags=["top"])(top)
    app = shop(top, lambda: cache.delete_tags("top"))
else:
    cache.setup(os.environ["REDIS_URL"])
    app = shop(cache(ttl=TTL, key="top")(load_top), lambda: cache.delete("top"))
