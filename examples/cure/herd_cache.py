"""A cache on redis-py that survives `stampede audit`. Copy it. It works under threads, gevent and forks.

    cache = HerdCache(os.environ["REDIS_URL"], prefix="shop", fresh_for=60)    # once, in a module

    key = f"top:{tenant}:{language}"    # name all that the value depends on
    top = cache.get(key, load_top)      # the caller runs `load_top`, whose result must fit JSON
    cache.invalidate(key)               # after the commit. In Django: transaction.on_commit(lambda: ...)

Only the holder of a lease in Redis loads. The lease is short and renewed, so a dead holder is soon replaced
and a slow one is not. Meanwhile others get the expired value, or wait if there is none. A load that a write
overtakes is not stored, so no read that begins after `invalidate` has returned gets the old value.

- When a value has expired, one reader refreshes it. For `stale_for` (300 s), the others get the old value,
  and so does that reader if the load fails.
- When a load with no old value fails, its caller gets the error, and a waiter takes over. Those who have
  waited through two failures, and for 1 s, get `LoadFailed`.
- When a load hangs, after `longest_load` (30 s), another reader starts one. Waiters get `LoadFailed` after
  twice that.
- When Redis is away, each process loads a key once, and keeps it until Redis is back. `invalidate` tries for
  3 s and raises, and the process sends it when it can.
- When Redis is full, leases and invalidations still work, and new values are kept for 1 s.

Limits:
- A process that has lost Redis loads each key for itself, and hears of no other's writes until it is back in
  touch, which it tries every 25 ms. Its `invalidate` raises after 3 s, and is sent later if the process lives.
- What Redis had before a restart or a failover is loaded again. If `INFO` is denied, those go unnoticed.
- What a loader sees is cached for all, so call `get` outside transactions that write or keep a snapshot.
"""

import _thread
import json
import logging
import os
import sys
import time
import uuid
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

# Times are in seconds.
LEASE = 1.0
POLL = 0.025
REDIS_TIMEOUT = 0.5
BLIP = 0.25  # Readers wait this long for Redis to come back, before they do without it.
INVALIDATE_TIMEOUT = 3.0
MOST_UNSENT = 100_000
BATCH = 200  # So many invalidations are sent at once.
MOST_COPIES = 1000
MOST_BYTES = 32_000_000

# A full Redis refuses a script's writes, unless the first is a deletion. So leases work there too.
OPEN = f"""
local entry, lease, owner, lease_ms = KEYS[1], KEYS[2], ARGV[1], {LEASE * 1000:.0f}
local time, info = redis.call('TIME'), redis.pcall('INFO', 'server')
local now = time[1] + time[2] / 1e6
local server = type(info) == 'string' and info:match('run_id:(%x+)') or ''
if redis.call('HGET', entry, 'server') ~= server then redis.call('DEL', entry) end
local holder = redis.call('GET', lease)
"""
CLAIM = f"""{OPEN}
local text, stored, failures = unpack(redis.call('HMGET', entry, 'text', 'stored', 'failures'))
local age = now - (stored or 0)
text, failures = age < tonumber(ARGV[3]) and text or '', tonumber(failures or 0)
if age < tonumber(ARGV[2]) or (holder and holder ~= owner) then return {{text, failures, ''}} end
redis.call('DEL', lease)
redis.call('SET', lease, owner, 'NX', 'PX', lease_ms)
redis.call('HSET', entry, 'server', server)
redis.call('HSETNX', entry, 'permit', time[1] .. '.' .. time[2])
redis.call('PEXPIRE', entry, ARGV[4])
return {{text, failures, redis.call('HGET', entry, 'permit')}}"""
# The permit outlasts the lease. Only an invalidation or another's result takes it away.
STORE = f"""{OPEN}
if redis.call('HGET', entry, 'permit') ~= ARGV[2] then return holder == owner and redis.call('DEL', lease) end
local is_full = type(redis.pcall('HSET', entry, 'stored', now)) == 'table'
redis.call('DEL', entry, lease)
redis.call('HSET', entry, 'server', server, 'stored', now, 'text', ARGV[3])
redis.call('PEXPIRE', entry, is_full and lease_ms or ARGV[4])"""
FAIL = f"""{OPEN}
if holder ~= owner then return end
redis.call('DEL', lease)
redis.call('HINCRBY', entry, 'failures', 1)
redis.call('PEXPIRE', entry, 2 * lease_ms)"""
RENEW = f"{OPEN}if holder == owner then redis.call('PEXPIRE', lease, lease_ms) end"
FORGET = "return redis.call('DEL', KEYS[1], KEYS[2])"

log = logging.getLogger(__name__)
_loading: ContextVar[tuple[tuple[int, str], ...]] = ContextVar("loading", default=())


class LoadFailed(RuntimeError):
    """The loads that this reader waited for failed or hung. Their own callers got the cause."""


class HerdCache:
    """`prefix` names the application. An expired value is served for `stale_for` while it is refreshed, or
    cannot be. After `longest_load`, another reader may start the load again."""

    def __init__(
        self, url: str, fresh_for: float, stale_for: float = 300, *, prefix: str, longest_load: float = 30
    ) -> None:
        if not prefix or "{" in prefix:
            raise ValueError("prefix must name this application, without braces")
        if not (fresh_for > 0 and stale_for >= 0 and longest_load > 0):
            raise ValueError("fresh_for and longest_load must be above 0, and stale_for at least 0")
        self._prefix = prefix
        self._settings = (url, fresh_for, fresh_for + stale_for, longest_load)
        self._workers: dict[int, _Worker] = {}

    def get(self, key: str, load: Callable[[], Any]) -> Any:
        if (id(self), key) in _loading.get():
            raise RecursionError(f"the loader of {key!r} reads that key")
        outer = _loading.set((*_loading.get(), (id(self), key)))
        try:
            return json.loads(self._worker().read(f"{self._prefix}:{{{key}}}", load))
        finally:
            _loading.reset(outer)

    def invalidate(self, key: str) -> None:
        self._worker().forget(f"{self._prefix}:{{{key}}}")

    def _worker(self) -> "_Worker":
        """Made on first use in each process, so a fork inherits no load, lock or connection."""
        pid = os.getpid()
        if pid not in self._workers and self._workers.setdefault(pid, new := _Worker(*self._settings)) is new:
            # A real thread, since under gevent a driver such as psycopg2 blocks every greenlet.
            gevent = sys.modules.get("gevent.monkey")
            start = gevent.get_original("_thread", "start_new_thread") if gevent else _thread.start_new_thread
            start(new.keep_up, (weakref.ref(self),))
        return self._workers[pid]


@dataclass
class _Load:
    owner: str = field(default_factory=lambda: uuid.uuid4().hex)
    began: float = field(default_factory=time.monotonic)
    text: str = ""


@dataclass
class _Copy:
    """Stands in for an entry and its lease while Redis is out."""

    text: str = ""
    stored: float = float("-inf")
    failures: int = 0
    held_until: float = 0


@dataclass
class _Outage:
    """Copies last for one outage. One from before it might have been invalidated."""

    probe: str = ""  # Nobody's key. Deleting it shows that Redis takes writes again.
    began: float = field(default_factory=time.monotonic)
    copies: dict[str, _Copy] = field(default_factory=dict)


class _Claim(NamedTuple):
    text: str  # Empty if there is no value to serve.
    failures: int
    permit: str | _Copy  # Empty unless this reader is to load.


def _eval(redis: Redis, script: str, key: str, *arguments: Any) -> Any:
    return redis.eval(script, 2, f"{key}:value", f"{key}:lease", *arguments)


class _Worker:
    """One process's part. It waits only by `time.sleep`, which is right whenever gevent does its patching."""

    def __init__(self, url: str, fresh_for: float, usable_for: float, longest_load: float) -> None:
        self.fresh_for = fresh_for
        self.usable_for = usable_for
        self.longest_load = longest_load
        self.life_ms = round(1000 * (usable_for + 2 * longest_load))
        options: dict[str, Any] = {"socket_timeout": REDIS_TIMEOUT, "socket_connect_timeout": REDIS_TIMEOUT}
        options |= {"retry": Retry(NoBackoff(), 0), "max_connections": sys.maxsize, "decode_responses": True}
        self.redis = Redis.from_url(url, **options)
        self.upkeep_redis = Redis.from_url(url, **options)
        self.outage: _Outage | None = None
        self.copies_lock = _thread.allocate_lock()
        self.loads: dict[str, _Load] = {}
        self.pollers: dict[str, _Load] = {}
        self.unsent: dict[object, str] = {}

    def read(self, key: str, load: Callable[[], Any]) -> str:
        mine = _Load()
        joined = None
        first = claim = self.claim(key, mine)
        try:
            while not claim.text and not claim.permit:
                # A load that began after this read did is good for it, even if a write keeps it from Redis.
                if not joined and (latest := self.loads.get(key)) and latest.began > mine.began:
                    joined = latest
                if joined and joined.text:
                    return joined.text
                # One failure may be chance, and quick ones, such as a 404, are for each reader to meet.
                patience = LEASE if claim.failures >= first.failures + 2 else 2 * self.longest_load
                if time.monotonic() > mine.began + patience:
                    raise LoadFailed(f"cannot load {key!r}")
                self.pollers.setdefault(key, mine)
                time.sleep(POLL)
                if self.pollers.get(key, mine) is mine:
                    claim = self.claim(key, mine)
        finally:
            if self.pollers.get(key) is mine:
                del self.pollers[key]
        return self.run(key, load, _Load(mine.owner), claim) if claim.permit else claim.text

    def claim(self, key: str, mine: _Load) -> _Claim:
        if reply := self.ask(CLAIM, key, mine.owner, self.fresh_for, self.usable_for, self.life_ms):
            return _Claim(*reply)
        copies = (self.outage or _Outage()).copies
        with self.copies_lock:
            # Put back last, so the first is the one that has been unused for longest.
            copy = copies[key] = copies.pop(key, _Copy())
            now = time.monotonic()
            text = copy.text if now < copy.stored + self.usable_for else ""
            if now < max(copy.stored + self.fresh_for, copy.held_until):
                return _Claim(text, copy.failures, "")
            copy.held_until = now + self.longest_load
            while len(copies) > MOST_COPIES or sum(len(it.text) for it in copies.values()) > MOST_BYTES:
                del copies[next(iter(copies))]
            return _Claim(text, copy.failures, copy)

    def run(self, key: str, load: Callable[[], Any], mine: _Load, claim: _Claim) -> str:
        self.loads[key] = mine
        try:
            mine.text = json.dumps(load())
        except Exception:
            if not claim.text:
                raise
            log.exception("cannot refresh %r, so its expired value is served", key)
        finally:
            try:
                self.settle(key, mine, claim)
            finally:
                if self.loads.get(key) is mine:
                    self.loads.pop(key, None)
        return mine.text or claim.text

    def settle(self, key: str, mine: _Load, claim: _Claim) -> None:
        """Nobody waits for a refresh. If one fails, its lease is left to run out, which spaces the attempts."""
        if isinstance(copy := claim.permit, _Copy):
            if mine.text:
                copy.text, copy.stored, copy.held_until = mine.text, time.monotonic(), 0
            else:
                copy.failures += 1
                copy.held_until = time.monotonic() + LEASE if claim.text else 0
        elif mine.text:
            self.ask(STORE, key, mine.owner, claim.permit, mine.text, self.life_ms)
        elif not claim.text:
            self.ask(FAIL, key, mine.owner)

    def forget(self, key: str) -> None:
        deadline = time.monotonic() + INVALIDATE_TIMEOUT
        with self.copies_lock:
            (self.outage or _Outage()).copies.pop(key, None)
        ticket = object()
        has_room = len(self.unsent) < MOST_UNSENT
        deleted = None
        try:
            deleted = self.ask(FORGET, key)
        finally:
            if deleted is None and has_room:
                self.unsent[ticket] = key
        if deleted is None and not has_room:
            raise RedisError(f"Redis is out and too many invalidations wait, so that of {key!r} may be lost")
        while ticket in self.unsent:
            if time.monotonic() > deadline:
                raise RedisError(f"Redis is out, so {key!r} will be invalidated only when it is back")
            time.sleep(POLL)

    def ask(self, script: str, key: str, *arguments: Any) -> Any:
        """Redis's reply, or None while it is out."""
        for _ in range(2):
            while outage := self.outage:
                if time.monotonic() > outage.began + BLIP:
                    return None
                time.sleep(POLL)
            try:
                return _eval(self.redis, script, key, *arguments)
            except RedisError as error:
                # The address may lead to another server by now.
                self.redis.connection_pool.disconnect(inuse_connections=False)
                if not self.outage:
                    self.outage = _Outage(f"{key}:probe")
                    log.warning("doing without Redis until it answers: %s", error)
        return None

    def keep_up(self, cache: Callable[[], object]) -> None:
        """Renews leases, sends the invalidations that failed, and ends an outage once they have arrived."""
        renewed = 0.0
        while cache() or self.unsent:
            time.sleep(POLL)
            now = time.monotonic()
            outage = self.outage
            unsent = dict(list(self.unsent.copy().items())[:BATCH])
            if not (outage or unsent or (self.loads and now > renewed + LEASE / 4)):
                continue
            renewed = now
            batch = self.upkeep_redis.pipeline(transaction=False)
            for key, load in self.loads.copy().items():
                if now < load.began + self.longest_load:
                    _eval(batch, RENEW, key, load.owner)
            for key in unsent.values():
                _eval(batch, FORGET, key)
            if outage:
                _eval(batch, FORGET, outage.probe)
            try:
                batch.execute()
            except Exception:  # noqa: BLE001 (without this thread, no outage would end)
                self.upkeep_redis.connection_pool.disconnect()
                continue
            for ticket in unsent:
                del self.unsent[ticket]
            if outage and len(unsent) < BATCH:
                self.outage = None
