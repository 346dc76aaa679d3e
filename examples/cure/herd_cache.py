"""A cache on redis-py that survives `stampede audit`. Copy it, and keep it for threaded servers.

    cache = HerdCache(os.environ["REDIS_URL"], fresh_for=60)
    top = cache.get("top", load_top)    # values must fit JSON
    cache.invalidate("top")             # after the database has committed

One lease in Redis does three jobs. Only its holder loads. It is short and renewed, so a dead holder is soon replaced
and a slow one is not. And an invalidation deletes it, so a load that began before a write is never stored.

Limits: a reader who joins a load that a write overtakes gets the old value, once. While Redis is out, `invalidate`
raises, and each process may serve its own copy for `fresh_for`.
"""

import json
import logging
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Any

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

LEASE_MS = 1000
POLL = 0.025
LONGEST_WAIT = 30.0
REDIS_TIMEOUT = 0.5
REDIS_REST = 1.0  # After an error, Redis is left alone for this long, so that a hung one does not slow every read.
COPIES = 1000

# An entry outlives its freshness by `stale_for`, so its time to live tells its age on Redis's own clock.
CLAIM = """
if redis.call('PTTL', KEYS[1]) > tonumber(ARGV[3]) then return redis.call('GET', KEYS[1]) end
return redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0"""
RENEW = "return redis.call('GET', KEYS[2]) == ARGV[1] and redis.call('PEXPIRE', KEYS[2], ARGV[2])"
STORE = """
if redis.call('GET', KEYS[2]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return redis.call('DEL', KEYS[2])"""

Load = Callable[[], Any]


class HerdCache:
    def __init__(self, url: str, fresh_for: float, stale_for: float = 300) -> None:
        timeouts = {"socket_timeout": REDIS_TIMEOUT, "socket_connect_timeout": REDIS_TIMEOUT}
        self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0), **timeouts)
        self._fresh_for, self._stale_ms = fresh_for, round(1000 * stale_for)
        self._rest_until = 0.0
        self._lock = Lock()
        self._flights: dict[str, Future[bytes]] = {}
        self._copies: OrderedDict[str, tuple[bytes, float]] = OrderedDict()

    def get(self, key: str, load: Load) -> Any:
        text, fresh_for = self._look(key)
        if fresh_for <= 0:
            flight = self._join(key, load)
            # An expired value is served while it is refreshed, and for as long as the refresh fails.
            text = text or flight.result(LONGEST_WAIT)
        return json.loads(text)

    def invalidate(self, key: str) -> None:
        with self._lock:
            self._copies.pop(key, None)
        self._redis.delete(*self._names(key))

    def _names(self, key: str) -> tuple[str, str]:
        return f"value:{{{key}}}", f"lease:{{{key}}}"

    def _ask(self, call: Callable[[], Any]) -> Any:
        """Redis's reply, or None while it is out."""
        if time.monotonic() >= self._rest_until:
            try:
                return call()
            except RedisError:
                self._rest_until = time.monotonic() + REDIS_REST
        return None

    def _look(self, key: str) -> tuple[bytes, float]:
        """The value, which is empty if there is none, and for how many more seconds it is fresh."""
        name, _ = self._names(key)
        reply = self._ask(lambda: self._redis.pipeline().get(name).pttl(name).execute())
        if reply is None:
            text, fresh_until = self._copies.get(key, (b"", 0.0))
            left = fresh_until - time.monotonic()
            return (text, left) if left > 0 else (b"", 0)
        text, left = reply[0] or b"", (reply[1] - self._stale_ms) / 1000
        self._keep(key, text, left)
        return text, left

    def _keep(self, key: str, text: bytes, fresh_for: float) -> None:
        with self._lock:
            self._copies[key] = text, time.monotonic() + fresh_for
            self._copies.move_to_end(key)
            if len(self._copies) > COPIES:
                self._copies.popitem(last=False)

    def _join(self, key: str, load: Load) -> Future[bytes]:
        """One thread in each process fills a key, however many ask."""

        def lead(flight: Future[bytes]) -> None:
            try:
                flight.set_result(self._fill(key, load))
            except Exception as error:
                logging.getLogger(__name__).exception("cannot load %s", key)
                flight.set_exception(error)
            finally:
                del self._flights[key]

        with self._lock:
            if (flight := self._flights.get(key)) is None:
                flight = self._flights[key] = Future()
                Thread(target=lead, args=[flight], daemon=True).start()
            return flight

    def _fill(self, key: str, load: Load) -> bytes:
        names, owner = self._names(key), uuid.uuid4().hex

        def run(script: str, *arguments: str | bytes | int) -> Any:
            return self._redis.eval(script, 2, *names, owner, *arguments)

        # The claim looks at the entry again, so a waiter never loads what the last holder has just stored.
        while (claim := self._ask(lambda: run(CLAIM, LEASE_MS, self._stale_ms))) == 0:
            time.sleep(POLL)
        if isinstance(claim, bytes):
            return claim
        text, fresh_until = self._copies.get(key, (b"", 0.0))
        if claim is None and fresh_until > time.monotonic():
            return text

        def renew() -> None:
            while not loaded.wait(LEASE_MS / 4000):
                with suppress(RedisError):
                    run(RENEW, LEASE_MS)

        loaded = Event()
        Thread(target=renew, daemon=True).start()
        try:
            text = json.dumps(load()).encode()
        finally:
            # A load that failed leaves its lease to run out, which spaces the attempts.
            loaded.set()
        if self._ask(lambda: run(STORE, text, round(1000 * self._fresh_for) + self._stale_ms)) != 0:
            self._keep(key, text, self._fresh_for)
        return text
