"""FastAPI and asyncpg, with cashews's lock in Redis."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
from cashews import cache
from fastapi import FastAPI

SQL = Path(__file__).resolve().parents[1]
TOP = (SQL / "top.sql").read_text()
PRICE = (SQL / "price.sql").read_text()
TTL = int(os.environ.get("TTL", "300"))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    cache.setup(os.environ["REDIS_URL"])
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1) as app.state.pool:
        yield


app = FastAPI(lifespan=lifespan)


def count_load() -> None:
    """The service's own count, with which the audit's is compared."""
    with open(os.environ.get("LOADS", os.devnull), "a") as loads:
        print(time.time_ns() // 1000, file=loads)


@cache(ttl=TTL, key="top", lock=True)  # type: ignore[untyped-decorator]
async def load_top() -> list[dict[str, object]]:
    async with app.state.pool.acquire() as connection:
        count_load()
        return [dict(row) for row in await connection.fetch(TOP)]


@app.get("/top")  # type: ignore[untyped-decorator]
async def top() -> dict[str, object]:
    return {"top": await load_top()}


@app.post("/price", status_code=204)  # type: ignore[untyped-decorator]
async def price(to: int) -> None:
    await app.state.pool.execute(PRICE, to)
    await cache.delete("top")
