"""Django's cache: `get_or_set`, and `delete` after a write."""

import os
import time

from django.conf import settings
from django.core.cache import cache
from django.db import connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

TOP = (settings.SQL / "top.sql").read_text()
PRICE = (settings.SQL / "price.sql").read_text().replace("$1", "%s")
TTL = int(os.environ.get("TTL", "300"))


def count_load() -> None:
    """The service's own count, with which the audit's is compared."""
    with open(os.environ.get("LOADS", os.devnull), "a") as loads:
        print(time.time_ns() // 1000, file=loads)


def load_top() -> list[dict[str, object]]:
    with connection.cursor() as cursor:
        count_load()
        cursor.execute(TOP)
        return [{"name": name, "price": price, "sold": sold} for name, price, sold in cursor.fetchall()]


def health(_: HttpRequest) -> HttpResponse:
    connection.ensure_connection()
    cache.has_key("health")
    return HttpResponse(status=204)


def top(_: HttpRequest) -> HttpResponse:
    return JsonResponse({"top": cache.get_or_set("top", load_top, TTL)})


def members_top(request: HttpRequest) -> HttpResponse:
    return render(request, "top.html", {"user": request.user, "top": cache.get_or_set("top", load_top, TTL)})


def price(request: HttpRequest) -> HttpResponse:
    with connection.cursor() as cursor:
        cursor.execute(PRICE, [int(request.GET["to"])])
    cache.delete("top")
    return HttpResponse(status=204)
