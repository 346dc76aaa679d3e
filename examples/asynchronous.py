"""The shop for uvicorn, on Starlette and asyncpg. A service adds its cache around `load_top`."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import asyncpg
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from common import PRICE, TOP, Rows, count_load

pool: asyncpg.Pool


@asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[None]:
    global pool
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1) as pool:
        yield


async def load_top() -> Rows:
    async with pool.acquire() as connection:
        # Counted after the round trip that prepares it, during which the instance may be killed.
        query = await connection.prepare(TOP)
        count_load()
        return [dict(row) for row in await query.fetch()]


def shop(top: Callable[[], Awaitable[Rows]], invalidate: Callable[[], Awaitable[object]]) -> Starlette:
    async def read(_: Request) -> Response:
        return JSONResponse({"top": await top()})

    async def write(request: Request) -> Response:
        await pool.execute(PRICE, int(request.query_params["to"]))
        await invalidate()
        return Response(status_code=204)

    return Starlette(routes=[Route("/top", read), Route("/price", write, methods=["POST"])], lifespan=lifespan)
