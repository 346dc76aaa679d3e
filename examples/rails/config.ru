# Rails's cache without the rest of Rails: `fetch`, and after a write `delete` or a new version.
#
# What it loses in the audit, and why:
#
# - `cold-start`, `holder-dies`, `caller-leaves`, `retry-storm`: `fetch` has no lock, and `race_condition_ttl`
#   helps only where an expired entry is still there.
# - `expiry`, by default: Without `race_condition_ttl`, every thread that finds the entry expired runs the
#   query.
# - `redis-restart`, `redis-hang`: The store turns each error from Redis into a miss, so every request runs
#   the query.
# - `origin-down`: The user who refreshes the entry gets the query's error, even while others get the old
#   value.
# - `write-race`, `holder-pauses`, with `delete`: The overtaken result is stored after the deletion. Under a
#   versioned key, nobody reads it.
# - `write-in-outage`: `delete` and `write` do not raise Redis's errors, so the write is acknowledged though
#   its invalidation was lost.
#
# The 15 queries are our 3 instances of 5 threads. `race_condition_ttl` extends the entry by a read and then a
# write, so two threads can still both refresh it.
#
# Active Record's `cache_key_with_version` makes a versioned key from `updated_at`, which for a relation takes
# a query. Our service has no Active Record, so it keeps a version in the cache, and each write replaces that.
require "active_support"
require "active_support/cache"
require "active_support/core_ext/numeric/time"
require "json"
require "pg"
require "redis"
require "securerandom"
require "uri"

TOP = File.read("../top.sql")
PRICE = File.read("../price.sql")
PRODUCT = File.read("../product.sql")
TTL = Integer(ENV.fetch("TTL", "300"))
SAFEST = ENV["SETTINGS"] == "safest"
TIMEOUTS = SAFEST ? { connect_timeout: 0.25, read_timeout: 0.25, write_timeout: 0.25 } : {}
LIFETIME = SAFEST ? { expires_in: TTL, race_condition_ttl: 10 } : { expires_in: TTL }
PRODUCT_LIFETIME = LIFETIME.merge(expires_in: 3600)
CACHE = ActiveSupport::Cache::RedisCacheStore.new(url: ENV.fetch("REDIS_URL"), **TIMEOUTS)

def database
  connection = PG.connect(ENV.fetch("DATABASE_URL"))
  yield connection
ensure
  connection&.close
end

# The service's own count, with which the audit's is compared.
def count_load
  File.write(ENV.fetch("LOADS", File::NULL), "#{(Time.now.to_r * 1_000_000).to_i}\n", mode: "a")
end

def load_top
  database do |connection|
    count_load
    connection.exec_params(TOP, []).to_a
  end
end

# Each thread keeps its connection, or thousands of fills would mostly measure connecting.
def load_product(id)
  connection = Thread.current[:database] ||= PG.connect(ENV.fetch("DATABASE_URL"))
  connection.reset unless connection.status == PG::CONNECTION_OK
  count_load
  connection.exec_params(PRODUCT, [id]).first
end

# Like a record's `cache_key_with_version`, which ends in its `updated_at`.
def top_key
  SAFEST ? "top/#{CACHE.read("top-version")}" : "top"
end

def invalidate
  SAFEST ? CACHE.write("top-version", SecureRandom.hex) : CACHE.delete("top")
end

shop = lambda do |request|
  case request.values_at("REQUEST_METHOD", "PATH_INFO")
  in ["GET", "/top"]
    top = CACHE.fetch(top_key, LIFETIME) { load_top }
    [200, { "Content-Type" => "application/json" }, [JSON.generate(top: top)]]
  in ["GET", %r{\A/products/(\d{1,9})\z}]
    id = Regexp.last_match(1).to_i
    product = CACHE.fetch("product/#{id}", PRODUCT_LIFETIME) { load_product(id) }
    product ? [200, { "Content-Type" => "application/json" }, [JSON.generate(product)]] : [404, {}, []]
  in ["POST", "/price"]
    price = URI.decode_www_form(request["QUERY_STRING"]).to_h.fetch("to")
    database { |connection| connection.exec_params(PRICE, [price]) }
    invalidate
    [204, {}, []]
  else
    [404, {}, []]
  end
end

run shop
