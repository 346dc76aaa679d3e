// Go's singleflight before Redis. singleflight has no cache of its own, so the reads and writes of Redis are ours.
//
// What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
// and `retry-storm`):
//
// - Every herd: It merges calls within one process, and claims no more, so each instance runs the query once.
// - `redis-restart`: It forgets a result as soon as the call ends, so a result that Redis could not store is
//   queried again.
// - `redis-hang`, by default: Our Redis client, redigo, has no read timeout unless it is given one.
// - `origin-down`: It keeps no old value, and gives the query's error to every caller.
// - `write-race`, `holder-pauses`: The overtaken result is stored after the deletion. `Forget` does not stop
//   a running call.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/gomodule/redigo/redis"
	_ "github.com/lib/pq"
	"golang.org/x/sync/singleflight"
)

var (
	safest   = os.Getenv("SETTINGS") == "safest"
	topSQL   = string(must(os.ReadFile("../top.sql")))
	priceSQL = string(must(os.ReadFile("../price.sql")))
	database = must(sql.Open("postgres", os.Getenv("DATABASE_URL")))
	pool     = &redis.Pool{MaxIdle: 16, Dial: dial}
	flights  singleflight.Group
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func dial() (redis.Conn, error) {
	var options []redis.DialOption
	if safest {
		limit := 400 * time.Millisecond
		options = append(options, redis.DialConnectTimeout(limit), redis.DialReadTimeout(limit))
	}
	return redis.DialURL(os.Getenv("REDIS_URL"), options...)
}

func ask(command string, arguments ...any) (any, error) {
	connection := pool.Get()
	defer connection.Close()
	return connection.Do(command, arguments...)
}

// The service's own count, with which the audit's is compared.
func countLoad() {
	if loads, err := os.OpenFile(os.Getenv("LOADS"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644); err == nil {
		fmt.Fprintln(loads, time.Now().UnixMicro())
		loads.Close()
	}
}

func loadTop(ctx context.Context) ([]byte, error) {
	// A pooled connection may be dead, and a query that never left is not to be counted.
	if err := database.PingContext(ctx); err != nil {
		return nil, err
	}
	countLoad()
	rows, err := database.QueryContext(ctx, topSQL)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var top []map[string]any
	for rows.Next() {
		var name string
		var price, sold int
		if err := rows.Scan(&name, &price, &sold); err != nil {
			return nil, err
		}
		top = append(top, map[string]any{"name": name, "price": price, "sold": sold})
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return json.Marshal(map[string]any{"top": top})
}

// An error from Redis counts as a miss.
func cached() ([]byte, bool) {
	body, err := redis.Bytes(ask("GET", "top"))
	return body, err == nil
}

func cachedOrLoaded() (any, error) {
	if body, found := cached(); found {
		return body, nil
	}
	return loaded()
}

func loaded() (any, error) {
	body, err := loadTop(context.Background())
	if err == nil {
		ask("SET", "top", body, "EX", os.Getenv("TTL"))
	}
	return body, err
}

func read() (body any, err error) {
	if safest {
		// With the look inside the flight, a reader cannot miss just before one flight ends and then start another.
		body, err, _ = flights.Do("top", cachedOrLoaded)
	} else if hit, found := cached(); found {
		body = hit
	} else {
		body, err, _ = flights.Do("top", loaded)
	}
	return body, err
}

func top(answer http.ResponseWriter, _ *http.Request) {
	body, err := read()
	if err != nil {
		http.Error(answer, err.Error(), http.StatusInternalServerError)
		return
	}
	answer.Header().Set("Content-Type", "application/json")
	answer.Write(body.([]byte))
}

func price(answer http.ResponseWriter, request *http.Request) {
	_, err := database.Exec(priceSQL, request.FormValue("to"))
	if err == nil {
		_, err = ask("DEL", "top")
	}
	if err != nil {
		http.Error(answer, err.Error(), http.StatusInternalServerError)
		return
	}
	if safest {
		flights.Forget("top")
	}
	answer.WriteHeader(http.StatusNoContent)
}

func main() {
	http.HandleFunc("/top", top)
	http.HandleFunc("/price", price)
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil))
}
