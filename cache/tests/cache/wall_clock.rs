//! An instance whose wall clock is wrong. This binary's own `clock_gettime` sets one thread's clock off.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use stampede_cache::{Event, Seed, Source};

use crate::support::*;

thread_local! {
    static SECONDS_OFF: Cell<i64> = const { Cell::new(0) };
}

type ClockGettime = unsafe extern "C" fn(c_int, *mut [i64; 2]) -> c_int;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> Option<ClockGettime>;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int {
    const RTLD_NEXT: *mut c_void = -1_isize as _;
    const CLOCK_REALTIME: c_int = 0;
    // SAFETY: the C library's function has this signature on 64-bit Unix.
    static REAL: LazyLock<ClockGettime> =
        LazyLock::new(|| unsafe { dlsym(RTLD_NEXT, c"clock_gettime".as_ptr()) }.unwrap());
    // SAFETY: the caller passes a `timespec`, whose first field is the seconds.
    unsafe {
        let status = REAL(clock, time);
        if status == 0 && clock == CLOCK_REALTIME {
            (*time)[0] += SECONDS_OFF.get();
        }
        status
    }
}

fn wall_clock() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}

#[tokio::test]
async fn an_instance_whose_clock_is_off_agrees_on_freshness_and_locks() {
    let strategy = tuned("shield", |s| (s.ttl, s.lease, s.refresh_wait) = (ms(20_000), ms(20_000), ms(0)));
    for off in [30, -30] {
        let (redis, origin, process) = (Server::start().await, Origin::default(), Process::new());
        let a = Instance::new(&strategy, redis.url(), &origin).await;
        a.seed("fresh", 7, Seed::default()).await.unwrap();
        a.seed_expired("expired", 7).await;
        origin.hold();
        let holder = a.read("locked");
        origin.has_begun(1).await;
        origin.stop_holding();

        let (strategy, url, shared) = (strategy.clone(), redis.url(), origin.clone());
        let on_b = async move {
            let right = wall_clock();
            SECONDS_OFF.set(off);
            assert!((wall_clock() - right - off).abs() < 10, "the clock is off");
            let b = Instance::new(&strategy, url, &shared).await;
            assert_eq!(b.served("fresh").await, (7, Source::Redis));
            assert_eq!(b.served("expired").await, (7, Source::Stale));
            assert_eq!(b.served("from b").await, (1, Source::Loaded));
            let waiter = b.read("locked");
            b.has_seen(Event::LockContended, 1).await;
            shared.release();
            assert_eq!(answers([waiter]).await.remove(0).unwrap().source, Source::Shared);
        };
        process.run(on_b).await;
        let from_b = answers([a.read("from b")]).await.remove(0).unwrap();
        assert!(from_b.source == Source::Redis && from_b.age < ms(20_000), "{from_b:?}");
        assert_eq!(values([holder]).await, [1]);
    }
}
