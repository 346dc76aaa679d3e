//! Loaders that read a cache, by themselves or from tasks that they spawn.

use std::sync::{Arc, Barrier};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use stampede_cache::{Cache, Error, Event, Source, Strategy};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Way {
    Directly,
    FromATask,
}

/// The prices have lost Redis, and serve the price from memory. The pages still have it.
async fn pages_and_unverified_prices(redis: &Server, proxy: &Proxy, origin: &Origin) -> (Instance, Instance) {
    let prices = Instance::new(&preset("shield"), proxy.url(), origin).await;
    let builder = Cache::builder().strategy(preset("shield")).redis_url(redis.url()).prefix("pages");
    let pages = Instance::built(builder, origin).await;
    prices.get("price").await;
    proxy.refuse();
    prices.comes_to_serve("price", (1, Source::Unverified)).await;
    (pages, prices)
}

/// A page of this depth is made of the one below it, and the lowest of the price.
fn page(pages: &Instance, prices: &Instance, depth: u32, way: Way) -> BoxFuture<'static, (u64, Source)> {
    let (pages, prices) = (pages.clone(), prices.clone());
    async move {
        let part = match depth {
            0 => prices.read_here("price"),
            _ => page(&pages, &prices, depth - 1, way).map(|(value, _)| value).boxed(),
        };
        let load = move || async move {
            Ok::<_, Down>(match way {
                Way::Directly => part.await,
                Way::FromATask => tokio::spawn(part).await.unwrap(),
            })
        };
        let served = soon(pages.get_with(&format!("page {depth}"), load)).await.unwrap();
        (*served.value, served.source)
    }
    .boxed()
}

#[tokio::test]
async fn a_page_is_not_made_of_a_price_whose_invalidation_is_still_on_its_way() {
    for (way, apart) in
        [(Way::Directly, false), (Way::Directly, true), (Way::FromATask, false), (Way::FromATask, true)]
    {
        let (redis, origin) = (Server::start().await, Origin::default());
        let proxy = Proxy::before(&redis).await;
        let start = async |url: String, prefix| {
            Instance::built(
                Cache::builder().strategy(preset("shield")).redis_url(url).prefix(prefix),
                &origin,
            )
            .await
        };
        let (pages, other_pages) = (start(proxy.url(), "pages").await, start(redis.url(), "pages").await);
        let (prices, other_prices) = match apart {
            true => (start(proxy.url(), "prices").await, start(redis.url(), "prices").await),
            false => (pages.clone(), other_pages.clone()),
        };
        prices.comes_to_serve("price", (1, Source::Memory)).await;

        proxy.hold(Flow::Messages, "");
        other_prices.put("price", 2).await.unwrap();
        for depth in 0..3 {
            other_pages.invalidate(&format!("page {depth}")).await.unwrap();
        }
        assert_eq!(page(&pages, &prices, 2, way).await, (2, Source::Loaded), "{way:?}, {apart}");
    }
}

#[tokio::test]
async fn a_page_that_is_made_of_an_unverified_price_is_marked_and_not_shared() {
    for way in [Way::Directly, Way::FromATask] {
        let (redis, origin) = (Server::start().await, Origin::default());
        let proxy = Proxy::before(&redis).await;
        let (pages, prices) = pages_and_unverified_prices(&redis, &proxy, &origin).await;
        assert_eq!(page(&pages, &prices, 1, way).await, (1, Source::Unverified));

        Instance::new(&preset("shield"), redis.url(), &origin).await.put("price", 2).await.unwrap();
        proxy.mend();
        prices.comes_to_serve("price", (2, Source::Memory)).await;
        assert_eq!(page(&pages, &prices, 1, way).await, (2, Source::Loaded));
    }
}

#[tokio::test]
async fn a_page_is_marked_if_it_shares_a_load_that_began_earlier_in_an_outage() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let strategy = tuned("shield", |s| s.memory_lag = NEVER);
    let prices = Instance::new(&strategy, proxy.url(), &origin).await;
    let builder = Cache::builder().strategy(preset("shield")).redis_url(redis.url()).prefix("pages");
    let pages = Instance::built(builder, &origin).await;
    proxy.refuse();
    origin.hold();
    let earlier = prices.read("price");
    origin.has_begun(1).await;
    Instance::new(&strategy, redis.url(), &origin).await.put("price", 2).await.unwrap();

    let page = tokio::spawn(page(&pages, &prices, 1, Way::Directly));
    pages.has_seen(Event::LoadStarted, 2).await;
    sleep(ms(200)).await;
    origin.release();
    assert_eq!(page.await.unwrap(), (1, Source::Unverified));
    assert_eq!((values([earlier]).await, origin.loads()), (vec![1], 1));
}

/// Fills every turn with loaders that come one after another, and then each call `read_part`.
async fn loaders_finish(
    strategy: Strategy,
    loaders: usize,
    read_part: fn(Instance, String) -> BoxFuture<'static, u64>,
) {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = Instance::new(&strategy, redis.url(), &origin).await;
    origin.take(ms(20));
    let read = |index: usize| {
        let (a, inner) = (a.clone(), a.clone());
        let load = move || async move {
            sleep(ms(300)).await;
            Ok::<_, Error<Down>>(read_part(inner, format!("part {index}")).await)
        };
        async move {
            sleep(ms(10 * index as u64)).await;
            *a.get_with(&format!("whole {index}"), load).await.unwrap().value
        }
    };
    let unrelated = async {
        sleep(ms(500)).await;
        a.get("unrelated").await
    };
    let answers = soon(async { tokio::join!(join_all((0..loaders).map(read)), unrelated) }).await;
    assert_eq!(answers, (vec![1; loaders], 1));
    assert!(origin.peak() <= strategy.max_loads.unwrap_or(usize::MAX));
}

fn patient(mut strategy: Strategy) -> Strategy {
    (strategy.lock_wait, strategy.load_deadline, strategy.redis_timeout) = (NEVER, Some(NEVER), NEVER);
    strategy
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn loaders_that_read_from_spawned_tasks_finish_under_any_cap() {
    let spawned = |a: Instance, key: String| async move { a.get(&key).await }.boxed();
    let strategies = [(Strategy::shield(), 9), (Strategy::for_pool(10), 30), (Strategy::for_pool(2), 3)];
    join_all(strategies.map(|(strategy, loaders)| loaders_finish(patient(strategy), loaders, spawned))).await;
}

#[tokio::test]
async fn with_no_stated_cap_loaders_finish_that_wait_for_reads_which_cannot_be_traced_to_them() {
    let twice_removed = |a: Instance, key: String| {
        let later = async move {
            sleep(ms(1)).await;
            a.get(&key).await
        };
        tokio::spawn(later).map(Result::unwrap).boxed()
    };
    loaders_finish(patient(Strategy::shield()), 9, twice_removed).await;
}

/// Reads a key whose loader spawns a read of the key below it.
fn chain(a: Instance, key: usize, depth: usize) -> BoxFuture<'static, u64> {
    async move {
        let (name, inner) = (format!("{key} at {depth}"), a.clone());
        if depth == 0 {
            return a.read_here(&name).await;
        }
        let load = move || tokio::spawn(chain(inner, key, depth - 1));
        *a.get_with(&name, load).await.unwrap().value
    }
    .boxed()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn chains_of_spawned_reads_do_not_each_wait_for_a_stall() {
    // Each stall lasts half a second, and the test gives up after 90 of them.
    for (strategy, keys) in [(Strategy::shield(), 600), (Strategy::for_pool(10), 10)] {
        let (redis, origin) = (Server::start().await, Origin::default());
        let a = Instance::new(&patient(strategy), redis.url(), &origin).await;
        origin.take(ms(5));
        let answers = soon(join_all((0..keys).map(|key| chain(a.clone(), key, 2)))).await;
        assert_eq!((answers, origin.loads()), (vec![1; keys], keys));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_spawned_read_finds_its_loader_though_another_caches_was_polled_at_the_same_time() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let strategy = patient(Strategy::for_pool(2));
    let a = Instance::new(&strategy, redis.url(), &origin).await;
    let b = Instance::new(&strategy, redis.url(), &origin).await;
    let (step, (began, has_begun)) = (Arc::new(Barrier::new(2)), tokio::sync::oneshot::channel());
    let (part, other_step) = (a.read_here("part"), step.clone());
    let spawning = move || {
        tokio::task::block_in_place(|| {
            began.send(()).unwrap();
            step.wait();
            let part = tokio::spawn(sleep(ms(100)).then(|()| part));
            step.wait();
            part
        })
    };
    let overlapping = move || {
        tokio::task::block_in_place(|| (other_step.wait(), other_step.wait()));
        std::future::pending::<Result<u64, Down>>()
    };
    let whole = tokio::spawn(async move { *a.get_with("whole", spawning).await.unwrap().value });
    has_begun.await.unwrap();
    let _other = tokio::spawn(async move { b.get_with("other", overlapping).await.is_ok() });
    assert_eq!(soon(whole).await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_spawned_read_finds_its_loader_however_many_others_were_polled_meanwhile() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = Instance::new(&patient(Strategy::for_pool(2)), redis.url(), &origin).await;
    let b = Instance::new(&patient(Strategy::for_pool(100)), redis.url(), &origin).await;
    let (step, (began, mut has_begun)) = (Arc::new(Barrier::new(2)), tokio::sync::mpsc::unbounded_channel());
    let (part, own_step, own_began) = (a.read_here("part"), step.clone(), began.clone());
    let spawning = move || {
        own_began.send(()).unwrap();
        tokio::task::block_in_place(|| own_step.wait());
        tokio::spawn(part)
    };
    let whole = tokio::spawn(async move { *a.get_with("whole", spawning).await.unwrap().value });
    soon(has_begun.recv()).await;
    for other in 0..30 {
        let (b, began) = (b.clone(), began.clone());
        let load = move || {
            began.send(()).unwrap();
            tokio::spawn(std::future::pending::<u64>())
        };
        tokio::spawn(async move { b.get_with(&format!("other {other}"), load).await.is_ok() });
        soon(has_begun.recv()).await;
    }
    step.wait();
    assert_eq!(soon(whole).await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_spawned_read_finds_a_loader_that_blocked_after_spawning_it() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let a = Instance::new(&patient(Strategy::for_pool(2)), redis.url(), &origin).await;
    let part = a.read_here("part");
    let load = move || {
        let part = tokio::spawn(part);
        tokio::task::block_in_place(|| std::thread::sleep(ms(500)));
        part
    };
    assert_eq!(*soon(a.get_with("whole", load)).await.unwrap().value, 1);
}

fn blocking_on_a_task(read: BoxFuture<'static, u64>) -> std::future::Ready<Result<u64, Down>> {
    let task = tokio::spawn(soon(read));
    let value = tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(task));
    std::future::ready(Ok(value.unwrap()))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_loader_that_blocks_on_a_spawned_read_gives_it_the_only_turn_at_the_deadline() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let mut strategy = patient(Strategy::for_pool(2));
    strategy.load_deadline = Some(ms(2_000));
    let a = Instance::new(&strategy, redis.url(), &origin).await;
    let part = a.read_here("part");
    assert_eq!(*a.get_with("whole", move || blocking_on_a_task(part)).await.unwrap().value, 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_page_is_marked_if_its_spawned_read_was_unverified_and_ended_while_it_blocked() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let (pages, prices) = pages_and_unverified_prices(&redis, &proxy, &origin).await;
    let price = prices.read_here("price");
    let page = pages.get_with("page", move || blocking_on_a_task(price)).await.unwrap();
    assert_eq!((*page.value, page.source), (1, Source::Unverified));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_page_is_not_marked_by_a_strangers_read_on_another_runtime() {
    let (redis, origin) = (Server::start().await, Origin::default());
    let proxy = Proxy::before(&redis).await;
    let (pages, prices) = pages_and_unverified_prices(&redis, &proxy, &origin).await;
    let stranger = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(prices.served("price"))
    };
    let load = move || {
        let served = tokio::task::block_in_place(|| std::thread::spawn(stranger).join().unwrap());
        assert_eq!(served, (1, Source::Unverified));
        std::future::ready(Ok::<_, Down>(7))
    };
    assert_eq!(pages.get_with("page", load).await.unwrap().source, Source::Loaded);
}
