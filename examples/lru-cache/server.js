// lru-cache's `fetch`, which keeps its values in this process.
//
// What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
// and `retry-storm`):
//
// - Every herd: Each process has its own cache, and fills it with one query.
// - `origin-down`, by default: Callers wait for the refresh of an expired entry, and get its error.
// - `write-warm`, `write-race`, `write-after-outage`, `holder-pauses`: `delete` reaches only the process that
//   handled the write. That one does not store the overtaken value, but the others keep theirs.
// - `holder-pauses` with errors too, by default: From 7.16.2 on, `delete` aborts a running fetch, and every
//   reader who waits for it fails.
//
// With `ignoreFetchAbort`, from 7.17 on, those readers get the fetch's result, which is still not stored.
//
// The guide's version is the one that npm 10.8 carries. Without npm, this runs on Debian 12's, which is 7.14.
const { appendFileSync, readFileSync } = require("node:fs");
const { createServer } = require("node:http");
// Before version 9, the module is the class.
const { LRUCache = require("lru-cache") } = require("lru-cache");
const { Pool } = require("pg");

const TOP = readFileSync("../top.sql", "utf8");
const PRICE = readFileSync("../price.sql", "utf8");

// pg takes the address and the login from the PG* variables.
const pool = new Pool().on("error", console.error);

async function loadTop() {
  const connection = await pool.connect();
  try {
    // The service's own count, with which the audit's is compared.
    appendFileSync(process.env.LOADS ?? "/dev/null", `${Date.now() * 1000}\n`);
    return (await connection.query(TOP)).rows;
  } finally {
    connection.release();
  }
}

const SAFEST = { allowStale: true, noDeleteOnFetchRejection: true, ignoreFetchAbort: true };
const cache = new LRUCache({
  max: 500,
  ttl: 1000 * (process.env.TTL ?? 300),
  fetchMethod: loadTop,
  ...(process.env.SETTINGS === "safest" && SAFEST),
});

async function route(request, answer) {
  const url = new URL(request.url, "http://shop");
  if (url.pathname === "/top") {
    const body = JSON.stringify({ top: await cache.fetch("top") });
    answer.writeHead(200, { "Content-Type": "application/json" }).end(body);
  } else if (url.pathname === "/price" && request.method === "POST") {
    await pool.query(PRICE, [url.searchParams.get("to")]);
    cache.delete("top");
    answer.writeHead(204).end();
  } else {
    answer.writeHead(404).end();
  }
}

createServer((request, answer) => route(request, answer).catch(() => answer.writeHead(500).end())).listen(
  process.env.PORT,
  "127.0.0.1",
);
