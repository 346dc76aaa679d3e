//! The relays before real servers. The true count is a sequence in Postgres, which each execution moves.

mod wire;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use stampede::net::postgres::{Cut, End, Event, Execution, Listener, PostgresRelay};
use stampede::net::{Client, Cores, Hold, Link, Toxic, Unread};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use wire::{Wire, frame, parse, query, resume, run, sync};

use crate::servers::{Postgres, Redis, free_port};

const COUNTED: &str = "select n, (select nextval('runs')) > 0 from generate_series(1, 5) n";
const BRIEF: Duration = Duration::from_millis(200);

#[derive(Debug, PartialEq)]
enum Heard {
    Sent(u64, Execution),
    Event(Event),
}

struct Events(mpsc::UnboundedSender<(u16, Heard)>, Arc<Cores>);

impl Listener for Events {
    fn sent(&self, instance: u16, _: u64, id: u64, execution: Execution) -> Option<Hold> {
        let holds = [("briefly", BRIEF), ("forever", Duration::from_secs(3600))];
        let hold = holds.into_iter().find(|(word, _)| execution.statement.shape.contains(word));
        let cores = execution.statement.shape.contains("working").then(|| self.1.clone());
        let _ = self.0.send((instance, Heard::Sent(id, execution)));
        hold.map(|(_, lasts)| Hold { cores, ..Hold::lasting(lasts) })
    }

    fn hear(&self, instance: u16, event: Event) {
        let _ = self.0.send((instance, Heard::Event(event)));
    }
}

struct Rig {
    postgres: Postgres,
    direct: PgConnection,
    /// Of instances 0 and 1.
    ports: [Link; 2],
    events: mpsc::UnboundedReceiver<(u16, Heard)>,
    /// Just one.
    cores: Arc<Cores>,
}

impl Rig {
    async fn start() -> Self {
        let postgres = Postgres::start();
        let mut direct = PgConnection::connect(&postgres.url).await.unwrap();
        let rules: String = sqlx::query_scalar("show hba_file").fetch_one(&mut direct).await.unwrap();
        // `wire` has no rights but these, and signs in without SCRAM, which the test's client does not speak.
        let setup = format!(
            "create role wire login; create sequence runs; create table t (n int); grant all on runs, t to wire;
             copy (values ('host all wire all trust'), ('host all all all scram-sha-256')) to '{rules}';
             select pg_reload_conf()"
        );
        sqlx::raw_sql(AssertSqlSafe(setup)).execute(&mut direct).await.unwrap();
        let wire = format!("postgres://wire@127.0.0.1:{}/postgres", postgres.port());
        while PgConnection::connect(&wire).await.is_err() {}
        let (sender, events) = mpsc::unbounded_channel();
        let cores = Cores::start(1);
        let relay = PostgresRelay::new(Arc::new(Events(sender, cores.clone())));
        let ports = [0, 1]
            .map(|instance| Link::open(0, postgres.port(), relay.clone(), Client::Node(instance)).unwrap());
        Self { postgres, direct, ports, events, cores }
    }

    async fn wire(&self) -> Wire {
        Wire::connect(self.ports[0].port, "").await
    }

    async fn true_count(&mut self) -> usize {
        let count = sqlx::query_scalar::<_, i64>("select nextval('runs') - 1").fetch_one(&mut self.direct);
        count.await.unwrap() as usize
    }

    /// The executions of [`COUNTED`] so far, by instance.
    fn counts(&mut self) -> [usize; 2] {
        let (mut counts, mut sent) = ([0; 2], HashMap::new());
        while let Ok((instance, event)) = self.events.try_recv() {
            match event {
                Heard::Sent(id, execution) => {
                    sent.insert(id, execution.statement.text.contains("runs"));
                }
                Heard::Event(Event::Ended { id, end, .. }) => {
                    counts[usize::from(instance)] +=
                        usize::from(sent.remove(&id).unwrap() && end != End::Skipped);
                }
                Heard::Event(Event::Connected) => {}
                other => panic!("{other:?}"),
            }
        }
        assert!(sent.is_empty(), "{sent:?} never ended");
        counts
    }

    async fn next<T>(&mut self, wanted: impl Fn(Event) -> Option<T>) -> T {
        let found = async {
            loop {
                if let Heard::Event(event) = self.events.recv().await.unwrap().1
                    && let Some(found) = wanted(event)
                {
                    return found;
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(60), found).await.expect("the event never came")
    }

    async fn held(&mut self) {
        self.next(|event| matches!(event, Event::Held { .. }).then_some(())).await;
    }

    async fn ended(&mut self) -> (End, Option<Cut>) {
        self.next(|event| if let Event::Ended { end, cut, .. } = event { Some((end, cut)) } else { None })
            .await
    }
}

/// Runs [`COUNTED`] 14 times, in every way that the protocol has, and asks for it 5 more times in vain.
async fn converse(wire: &mut Wire) {
    let both = query(&format!("begin; {COUNTED}; {COUNTED}; commit"));
    assert_eq!(wire.ask(&[both]).await, "CTDDDDDCTDDDDDCCZ");
    assert_eq!(wire.ask(&[query(&format!("{COUNTED}; select 1/0; {COUNTED}"))]).await, "TDDDDDCEZ");
    assert_eq!(wire.ask(&[query(&format!("{COUNTED}; nonsense"))]).await, "EZ");
    assert_eq!(wire.ask(&[query(" ; ")]).await, "IZ");

    assert_eq!(wire.ask(&[parse("s", COUNTED), frame(b'D', "Ss\0"), sync()]).await, "1tTZ");
    assert_eq!(wire.ask(&[parse("s", "select 'the name is taken'"), sync()]).await, "EZ");
    assert_eq!(wire.ask(&[run("s", 2), resume(2), resume(2), sync()]).await, "2DDsDDsDCZ");
    assert_eq!(wire.ask(&[query(&format!("prepare p as {COUNTED}; execute p; execute s"))]).await.len(), 16);

    let pipeline =
        [run("s", 0), parse("", "select 1/0"), run("", 0), run("s", 0), sync(), run("s", 0), sync()];
    assert_eq!(wire.ask(&pipeline).await + &wire.until(b'Z').await, "2DDDDDC1EZ2DDDDDCZ");
    wire.send(&[run("unknown", 0), frame(b'H', "")]).await;
    wire.until(b'E').await;
    assert_eq!(wire.ask(&[run("s", 0), sync()]).await, "Z");
    assert_eq!(wire.ask(&[query("begin; select 1/0")]).await, "CEZ");
    assert_eq!(wire.ask(&[query(COUNTED)]).await + &wire.ask(&[query("rollback")]).await, "EZCZ");

    for (rows, answer) in [("1\n2\n", "CZ"), ("not a number\n", "EZ")] {
        wire.send(&[query("copy t from stdin")]).await;
        wire.until(b'G').await;
        assert_eq!(wire.ask(&[frame(b'd', rows), frame(b'c', "")]).await, answer);
        wire.send(&[parse("", "copy t from stdin"), run("", 0), sync()]).await;
        wire.until(b'G').await;
        assert_eq!(wire.ask(&[frame(b'd', rows), frame(b'c', ""), sync()]).await, answer);
        assert_eq!(wire.ask(&[query(&format!("copy ({COUNTED}) to stdout"))]).await, "HdddddcCZ");
        assert_eq!(wire.ask(&[run("s", 0), sync()]).await, "2DDDDDCZ");
    }
    let large = format!("select repeat('{}', 50) from ({COUNTED}) as counted", "x".repeat(100_000));
    assert_eq!(wire.ask(&[query(&large), frame(b'H', "")]).await, "TDDDDDCZ");
    assert_eq!(wire.ask(&[query(COUNTED)]).await, "TDDDDDCZ");
}

#[tokio::test]
async fn every_kind_of_request_passes_unchanged_and_is_counted_exactly() {
    let mut rig = Rig::start().await;
    let mut relayed = rig.wire().await;
    converse(&mut relayed).await;

    // A real driver on the other instance, with SCRAM and a request for TLS.
    let mut url = url::Url::parse(&rig.postgres.url).unwrap();
    url.set_port(Some(rig.ports[1].port)).unwrap();
    url.set_query(Some("sslmode=prefer"));
    let mut driver = PgConnection::connect(url.as_str()).await.unwrap();
    for _ in 0..3 {
        assert_eq!(sqlx::query(COUNTED).fetch_all(&mut driver).await.unwrap().len(), 5);
    }
    assert_eq!((rig.counts(), rig.true_count().await), ([14, 3], 17));

    let mut direct = Wire::connect(rig.postgres.port(), "").await;
    converse(&mut direct).await;
    assert!(direct.received == relayed.received, "the relay changed an answer");
}

#[tokio::test]
async fn a_statement_keeps_its_share_of_the_cores_when_its_client_leaves_but_not_when_it_is_cancelled() {
    let mut rig = Rig::start().await;
    let is_working = async |cores: &Cores| {
        let before = cores.worked();
        tokio::time::sleep(Duration::from_millis(20)).await;
        cores.worked() > before
    };
    let mut wire = rig.wire().await;
    assert_eq!(wire.ask(&[query("select 1 as working_briefly")]).await, "TDCZ");
    assert!((rig.cores.worked() - BRIEF.as_secs_f64()).abs() < 1e-6);
    rig.ended().await;

    wire.send(&[query("select 1 as working_forever")]).await;
    rig.held().await;
    assert!(is_working(&rig.cores).await);
    wire.cancel().await;
    assert_eq!(wire.until(b'Z').await, "EZ");
    assert!(!is_working(&rig.cores).await);

    wire.ask(&[query("set statement_timeout = '1s'")]).await;
    assert_eq!(
        wire.ask(&[query("select 1 as working_forever")]).await,
        "EZ",
        "it times out, as a slow one would"
    );
    assert!(!is_working(&rig.cores).await);

    let mut leaver = rig.wire().await;
    while rig.events.try_recv().is_ok() {}
    leaver.send(&[query("select 1 as working_forever")]).await;
    rig.held().await;
    drop(leaver);
    assert_eq!(rig.ended().await, (End::Answered, Some(Cut::Closed)));
    assert!(is_working(&rig.cores).await);
}

#[tokio::test]
async fn a_held_answer_has_the_data_of_its_start_and_a_cancel_or_a_close_ends_the_hold() {
    let mut rig = Rig::start().await;
    let (mut wire, began) = (rig.wire().await, Instant::now());
    wire.ask(&[parse("", "select 1 as briefly"), run("", 0), run("", 0), sync()]).await;
    assert!(began.elapsed() >= 2 * BRIEF, "slow queries in a pipeline take turns");
    assert_eq!([rig.ended().await, rig.ended().await], [const { (End::Answered, None) }; 2]);

    wire.send(&[query("select n as forever from t")]).await;
    rig.held().await;
    assert_eq!(rig.wire().await.ask(&[query("insert into t values (1)")]).await, "CZ");
    rig.ended().await;
    wire.cancel().await;
    assert_eq!(wire.until(b'Z').await, "EZ", "it fails, as a slow query would");
    assert_eq!(rig.ended().await, (End::Answered, Some(Cut::Cancelled)));
    assert_eq!(wire.ask(&[query("select 1")]).await, "TDCZ");
    rig.ended().await;

    // That cancel does not end the next hold.
    wire.send(&[query("select n as forever from t")]).await;
    rig.held().await;
    drop(wire);
    assert_eq!(rig.ended().await, (End::Answered, Some(Cut::Closed)));

    // A query that is truly running is cancelled in Postgres.
    let mut wire = rig.wire().await;
    wire.send(&[query("select pg_sleep(3600)")]).await;
    let asleep = "select from pg_stat_activity where wait_event = 'PgSleep'";
    while sqlx::query(asleep).fetch_optional(&mut rig.direct).await.unwrap().is_none() {}
    wire.cancel().await;
    assert_eq!(wire.until(b'Z').await, "TEZ");
    assert_eq!(rig.ended().await, (End::Failed("57014".into()), None));
}

#[tokio::test]
async fn what_would_spoil_a_count_is_named() {
    let mut rig = Rig::start().await;
    let mut wire = Wire::connect(rig.ports[0].port, "-c statement_timeout=150").await;
    wire.ask(&[query("select 1 as briefly")]).await;
    let timeout = std::iter::from_fn(|| rig.events.try_recv().ok()).find_map(|(_, heard)| match heard {
        Heard::Sent(_, execution) => execution.timeout,
        Heard::Event(_) => None,
    });
    assert_eq!(timeout, Some(("statement_timeout", Duration::from_millis(150))));

    // It still reaches Postgres, which answers for itself.
    wire.send(&[frame(b'?', "")]).await;
    assert_eq!(wire.until(b'E').await, "E");
    rig.next(|event| matches!(event, Event::Unreadable(_)).then_some(())).await;

    let mut wants_tls = wire::open(rig.ports[0].port, 80_877_103, b"").await;
    assert_eq!(wants_tls.read_u8().await.unwrap(), b'N');
    drop(wants_tls);
    rig.next(|event| (event == Event::WantedTls).then_some(())).await;

    let _elsewhere = wire::open(rig.ports[0].port, 3 << 16, b"user\0wire\0database\0shop\0\0").await;
    let refusal =
        rig.next(|event| if let Event::Refused { message, .. } = event { Some(message) } else { None });
    assert_eq!(refusal.await, "database \"shop\" does not exist");
}

#[tokio::test]
async fn a_stalled_redis_loses_nothing_and_one_that_is_cut_refuses() {
    let redis = Redis::start();
    let relay = Link::open(free_port(), redis.port(), Unread, Client::Node(0)).unwrap();
    let mut url = url::Url::parse(&redis.url).unwrap();
    let connect = || tokio::net::TcpStream::connect(("127.0.0.1", relay.port));
    let stored = || redis.ask::<Option<u32>>(&["GET", "n"]);

    relay.set(Toxic::Stall, true).await.unwrap();
    let commands = format!("AUTH {}\r\nINCR n\r\n", url.password().unwrap());
    let mut client = connect().await.unwrap();
    client.write_all(commands.as_bytes()).await.unwrap();
    while relay.bytes_sent() < commands.len() as u64 {
        tokio::task::yield_now().await;
    }
    tokio::time::sleep(BRIEF).await;
    assert_eq!(stored(), None);
    relay.set(Toxic::Stall, false).await.unwrap();
    let mut answer = [0; 9];
    client.read_exact(&mut answer).await.unwrap();
    assert_eq!((&answer, stored()), (b"+OK\r\n:1\r\n", Some(1)));

    relay.set(Toxic::Cut, true).await.unwrap();
    assert_eq!(client.read(&mut answer).await.unwrap(), 0);
    assert_eq!(connect().await.unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
    relay.set(Toxic::Cut, false).await.unwrap();
    url.set_port(Some(relay.port)).unwrap();
    let mut again =
        redis::Client::open(url.as_str()).unwrap().get_multiplexed_async_connection().await.unwrap();
    assert_eq!(redis::cmd("INCR").arg("n").query_async::<u32>(&mut again).await.unwrap(), 2);
}
