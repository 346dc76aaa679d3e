//! Everything that speaks to Redis.
//!
//! `url` and `topology` find the primaries, `link` carries commands to them, and `subscription` hears them.
//! `entries`, `pulse`, `lock` and `preflight` are the commands, and `renewal` keeps leases alive.
//! `outage` says when Redis is not to be relied on, and `witness` whether it may have gone back in time.
//!
//! # The protocol
//!
//! What `stampede-cache` keeps in Redis and what it sends, so that a service in another language can invalidate
//! safely or share the cache. `P` is the prefix and `KEY` the cache key, verbatim. Times are microseconds since 1970
//! on Redis's clock (`TIME`).
//!
//! ## Invalidating from another language
//!
//! The crate's README has the two commands. They are fenced: a load under way finds its generation gone, and is not
//! stored. For a key that may be invalidated more often than it can be loaded, use `invalidate.lua` instead. It lets
//! waiters share an overtaken load, where `DEL` has the instances load in turn. Instances notice `INCR P:namespace`
//! within `memory_lag`.
//!
//! ## Keys
//!
//! - `P:{k:KEY}`, a hash: the entry. It expires at its stale limit; not while a load may need its generation.
//! - `P:{k:KEY}:lock`, a string: the holder's random token. It expires after `lease`.
//! - `P:{k:KEY}:warming`, a string: the warmer's token. It expires after 2 s at most, unless renewed.
//! - `P:{k:KEY}:warmed`, a string: the time of the warmer's last success. It never expires.
//! - `P:namespace`, a string: the namespace's version. It never expires.
//! - `P:probe`, a string: a trial write, at the start and after an outage. It expires after 1 s.
//! - `P:servers`, a string: the namespace's version when the witness was left. It never expires.
//! - `P:unheard`, a string: a random token, set by whoever has invalidated and may not publish. When it changes,
//!   instances stop trusting their memory. It never expires.
//! - `P:restored`, a string: the version at which a lost or doubted namespace was restored. It expires after 10 s.
//!
//! `{k:KEY}` and `{queue}` are hash tags, so in a Cluster one key's entry and locks share a slot, and so does the
//! queue.
//!
//! ## An entry
//!
//! The fields of its hash:
//!
//! - `generation`: Moves on at each invalidation, to Redis's time or the last generation plus one, whichever is
//!   greater. So it does not repeat after an eviction or a restart, unless Redis's clock is set back.
//! - `stamp`: The generation at which the value's load began.
//! - `entry`: The JSON below.
//! - `invalidated`: Set by `invalidate.lua`, which keeps a hash for 10 s even for a key that had none. After an empty
//!   restart it keeps memory from standing in for that key.
//! - `writers`: `TOKEN:RENEWED:DEADLINE;` for each write under way. Once a deadline has passed, the entry is not
//!   current.
//! - `holder`, `passed_over`: Who last took the lease and has not stored, and whose load may be stored although it
//!   loses the lease.
//! - `ran_for`: How long an invalidated load had run when it made way. The next gets twice that.
//! - `slid`: A later `fresh_until`, set by sliding expiry, or 0. It moves `usable_until` by as much.
//!
//! ```text
//! {"format": 1,
//!  "life": {"namespace": 1790000000000000, "stored_at": 1790000005000000, "fresh_until": 1790000065000000,
//!           "usable_until": 1790000125000000, "load_time": 800000, "lifetime": 60000000},
//!  "value": [{"name": "kettle"}]}
//! ```
//!
//! `value` is a list of one value, or empty for a row that does not exist. An entry is **current** if `stamp` equals
//! `generation`, no writer's deadline has passed, and `life.namespace` is at least the namespace's version. A current
//! entry is fresh before `fresh_until`, and may be served stale before `usable_until`. Anything else is a miss. The
//! key's Redis TTL is not its lifetime.
//!
//! ## Messages
//!
//! All go to the channel `P:events`. A message is a word, a space, and the rest. Ignore unknown words.
//!
//! - `invalidated KEY`: the receiver drops the key from memory, and keeps out of memory any value that it began to
//!   fetch earlier.
//! - `writing KEY`: the receiver drops the key from memory, so as to read the writer's deadline from Redis.
//! - `released KEY`: the receiver wakes its waiter for that key.
//! - `namespace VERSION`: the receiver reads `P:namespace` again, if the version is higher than its own.
//!
//! Every third of `memory_lag`, a subscriber publishes `heartbeat ID` on its connection for commands, and waits to
//! hear it. That shows that both connections reach one server. The heartbeat follows every message published before
//! it, so memory is trusted until `memory_lag` after it was sent. What was kept under an earlier subscription is not
//! trusted.
//!
//! The heartbeat goes to `P:events:ID` if the user may use that channel. In a Cluster, an instance subscribes on
//! every primary, and sends each a `PING` instead. As often, every instance reads `TIME`, `P:namespace` and
//! `P:unheard`. It also makes a write that a demoted primary refuses: `SET P:servers VERSION NX` under the fence, and
//! else `DEL P:probe`.
//!
//! Channels span database numbers. Caches with one prefix in two databases stay correct, but drop each other's keys
//! from memory, so give them different prefixes.
//!
//! ## The witness
//!
//! The witness is `witness.lua` under a first line that names the version in `P:servers`, and the servers' `run_id`
//! and `master_replid2` if `INFO` is allowed. An instance calls it by its hash on each new connection, and with each
//! heartbeat or, in a Cluster, each look-up. If a primary lacks it, the instance moves the namespace on, loads a new
//! witness, and sets `P:servers`. Where there is no `P:servers` yet, the first instance trusts what it finds.
//!
//! ## Scripts
//!
//! They are in `lua/`. Put `shared.lua` before each. A script's first lines say what it does, and give its keys and
//! arguments. From `invalidate.lua`, the error `UNHEARD` says that it could do all but publish: then publish
//! yourself, or set `P:unheard`.
//!
//! ## Reading as shield does
//!
//! 1. `HMGET P:{k:KEY} generation stamp entry slid writers`. Serve a current, fresh entry. Otherwise remember the
//!    first generation seen.
//! 2. Run `claim.lua`, which is `SET P:{k:KEY}:lock TOKEN NX PX lease` and then `begin.lua`. An error does not mean
//!    that someone holds it: load without the lock.
//! 3. If it is held, wait for `released KEY` or `lock_poll`, and go to 1. Now also take an entry whose `stamp` is at
//!    least the remembered generation: its load began after every invalidation that came before this reader.
//! 4. With the lock, if the entry that came back is current and fresh, run `release.lua` and serve it.
//! 5. Note the namespace's version, then load. Run `renew.lua` every quarter of the lease.
//! 6. Run `store.lua` with the generation from step 2 and the token, or `release.lua` if the load failed. If it
//!    returns 0, give the value only to readers that arrived before the load began.
//!
//! ## The write-behind queue
//!
//! Its keys never expire.
//!
//! - `P:{queue}:writes`, a hash: each key's latest write: `{"format":1,"sequence":N,"value":[…]}`, with an empty list
//!   to delete.
//! - `P:{queue}:order`, a sorted set: the keys, by how long they have waited.
//! - `P:{queue}:sequence`, a string: the last sequence number, which rises as a generation does.
//! - `P:{queue}:lock`, a string: the flusher's token.
//! - `P:{queue}:receipts`, a hash: the last sequence number that each instance has seen. One that goes back shows a
//!   loss.
//! - `P:{queue}:flushed`, a sorted set: the last sequence number flushed for each of the latest 100,000 keys.
//! - `P:{queue}:spans`, a hash: after a loss, the ranges of sequence numbers that instances saw flushed.
//! - `P:{queue}:rejected`, a hash: each key's last write that was set aside; inspect it and `HDEL` it yourself.
//!
//! ## Format versions
//!
//! Entries and queued writes carry `format`, now 1. Unknown JSON fields are ignored. An entry of another format, or
//! whose value does not decode, is a miss and is overwritten. A queued write of that kind is set aside as rejected.

mod batch;
mod cluster;
mod entries;
mod link;
mod lock;
mod names;
mod outage;
pub mod preflight;
mod pulse;
mod renewal;
pub mod scripts;
mod sentinel;
mod shared;
mod subscription;
mod topology;
mod url;
mod witness;

use std::time::Duration;

pub use entries::{Fence, Record, Redis, Replacement, Stored};
pub use link::Link;
pub use lock::{Attempt, Guard, Locks};
pub use names::Names;
pub use outage::{Bridge, Outage};
pub use renewal::Renewal;
pub use shared::Shared;
pub use subscription::{Listener, Subscriber};
pub use topology::Topology;
pub use witness::Witness;

/// A token that no other instance has.
pub fn token() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// How often Redis is asked for signs of life. Two such rounds fit within `memory_lag`, with time to spare.
pub fn heartbeat(memory_lag: Duration) -> Duration {
    memory_lag.min(Duration::from_secs(3)) / 3
}
