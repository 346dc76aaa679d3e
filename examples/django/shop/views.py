"""Django's cache: `get_or_set`, and after a write `delete` or a new version.

What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
and `retry-storm`):

- Every herd: `get_or_set` reads, calls your function and adds the result, with no lock, so every thread that
  misses runs the query.
- `redis-restart`, `redis-hang`: The backend passes Redis's errors on to your view. It sets no timeout, so
  redis-py's default applies, which is 5 s in 8.2.
- `origin-down`: Redis deletes the entry when it expires, so there is no old value to serve.
- `write-race`, `holder-pauses`, with `delete`: The overtaken result is stored after the deletion.

The 24 queries are our 3 instances of 8 threads. A timeout turns a hang into quick errors.
"""

import os
import secrets
import time

from django.conf import settings
from django.core.cache import cache
from django.db import connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

TOP = (settings.SQL / "top.sql").read_text()
PRICE = (settings.SQL / "price.sql").read_text().replace("$1", "%s")
PRODUCT = (settings.SQL / "product.sql").read_text().replace("$1", "%s")
TTL = int(os.environ.get("TTL", "300"))
PRODUCT_TTL = 3600
SAFEST = os.environ.get("SETTINGS") == "safest"


def count_load() -> None:
    """The service's own count, with which the audit's is compared."""
    with open(os.environ.get("LOADS", os.devnull), "a") as loads:
        print(time.time_ns() // 1000, file=loads)


def load_top() -> list[dict[str, object]]:
    with connection.cursor() as cursor:
        count_load()
        cursor.execute(TOP)
        return [{"name": name, "price": price, "sold": sold} for name, price, sold in cursor.fetchall()]


def load_product(number: int) -> dict[str, object] | None:
    with connection.cursor() as cursor:
        count_load()
        cursor.execute(PRODUCT, [number])
        row = cursor.fetchone()
        return {"id": row[0], "name": row[1]} if row else None


def new_version() -> int:
    """Random, because a counter that Redis had lost would repeat its numbers."""
    return secrets.randbits(63)


def cached_top() -> object:
    version = cache.get_or_set("top-version", new_version, None) if SAFEST else None
    return cache.get_or_set("top", load_top, TTL, version=version)


def health(_: HttpRequest) -> HttpResponse:
    connection.ensure_connection()
    cache.has_key("health")
    return HttpResponse(status=204)


def top(_: HttpRequest) -> HttpResponse:
    return JsonResponse({"top": cached_top()})


def members_top(request: HttpRequest) -> HttpResponse:
    return render(request, "top.html", {"user": request.user, "top": cached_top()})


def product(_: HttpRequest, number: int) -> HttpResponse:
    found = cache.get_or_set(f"product:{number}", lambda: load_product(number), PRODUCT_TTL)
    return JsonResponse(found) if found else HttpResponse(status=404)


def price(request: HttpRequest) -> HttpResponse:
    with connection.cursor() as cursor:
        cursor.execute(PRICE, [int(request.GET["to"])])
    if SAFEST:
        # Not `incr_version`, which moves the old value to the new version.
        cache.set("top-version", new_version(), None)
    else:
        cache.delete("top")
    return HttpResponse(status=204)
