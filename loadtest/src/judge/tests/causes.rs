//! Causes, where the operations could be told as another story.

use super::*;
use crate::judge::audit::causes;
use crate::model::cause::{Cause, CauseKind};

/// Instance 1 takes a write from 50 to 410, and instance 2 one from 2,000. A read of the old value comes at each of `reads`.
fn history_of(operations: &[(i64, u16, Act)], reads: &[i64]) -> History {
    let request = |stream, instance, [sent, done]: [i64; 2], version| Request {
        stream,
        instance,
        planned: sent * 1000,
        sent: sent * 1000,
        done: done * 1000,
        version: Some(version),
        ..Request::default()
    };
    let operation = |&(at, node, act): &(i64, u16, Act)| {
        let plain = Operation { at: at * 1000, ended: (at + 5) * 1000, node, act, ..Operation::default() };
        let of_top = Operation { name: "top".into(), entry: Some("top".into()), ..plain.clone() };
        match act {
            Act::Commit => plain,
            Act::Fill => of_top,
            _ => Operation { key: 1, part: Part::Value, invalidates: act == Act::Remove, ..of_top },
        }
    };
    let mut history = run(&[], &["freshness.max_stale_ms<=1000"]);
    history.requests =
        vec![request(Stream::Write, 1, [50, 410], 2), request(Stream::Write, 2, [2000, 2600], 3)];
    history.requests.extend(reads.iter().map(|at| request(Stream::Steady, 0, [*at, at + 2], 1)));
    history.requests.sort_by_key(|it| it.planned);
    history.operations = operations.iter().map(operation).collect();
    history.mapped =
        vec![MappedEntry { id: "top".into(), is_in_redis: true, holds_write: true, ..Default::default() }];
    history
}

fn cause_of(history: &History) -> Cause {
    causes(history, &summarize(history)).remove(0)
}

const INVALIDATED_TWICE: [(i64, u16, Act); 9] = [
    (100, 1, Act::Remove),
    (150, 0, Act::Fill),
    (170, 0, Act::Store),
    (200, 1, Act::Remove),
    (250, 2, Act::Fill),
    (270, 2, Act::Store),
    (400, 1, Act::Commit),
    (2010, 2, Act::Remove),
    (2050, 2, Act::Fill),
];

#[test]
fn the_fill_that_is_cited_came_after_the_invalidation_that_is() {
    let Cause { evidence, .. } = cause_of(&history_of(&INVALIDATED_TWICE, &[1600]));
    assert!(evidence.contains("`top` at 0.20 s") && evidence.contains("fill top at 0.25 s"), "{evidence}");
}

#[test]
fn a_fill_that_the_next_write_set_off_is_not_the_cause() {
    let kinds =
        [&[1600, 2100][..], &[2100]].map(|reads| cause_of(&history_of(&INVALIDATED_TWICE, reads)).kind);
    assert_eq!(kinds, [CauseKind::InvalidatedBeforeCommit, CauseKind::Unknown]);
}

#[test]
fn a_version_that_a_fill_stores_again_is_no_invalidation_after_the_commit() {
    let kind_with_a_store_by = |node| {
        let mut history = history_of(&INVALIDATED_TWICE[..7], &[1600]);
        let store = Operation { at: 1_500_000, act: Act::Store, key: 2, ..Operation::default() };
        history.operations.extend([
            Operation { node, part: Part::Value, entry: Some("page".into()), ..store.clone() },
            Operation { node: 1, part: Part::Version, key: 3, invalidates: true, ..store },
        ]);
        cause_of(&history).kind
    };
    assert_eq!([1, 2].map(kind_with_a_store_by), [CauseKind::InvalidatedBeforeCommit, CauseKind::Unknown]);
}

#[test]
fn an_old_value_that_nobody_read_again_is_not_blamed_but_the_entry_around_it() {
    let evidence_if_read = |entry: &str, key| {
        let operations =
            [(10, 0, Act::Fill), (400, 1, Act::Commit), (405, 1, Act::Remove), (800, 0, Act::Store)];
        let mut history = history_of(&operations, &[1600]);
        let of_page = |it: &Operation| Operation { entry: Some("page".into()), key: 2, ..it.clone() };
        let hit = Operation {
            at: 1_601_000,
            act: Act::Hit,
            entry: Some(entry.into()),
            key,
            ..Operation::default()
        };
        let more = [of_page(&history.operations[0]), of_page(&history.operations[3]), hit];
        history.operations.extend(more);
        history.operations.sort_by_key(|it| it.at);
        history.mapped[0].within = vec!["page".into()];
        history.mapped.push(MappedEntry { id: "page".into(), is_in_redis: true, ..Default::default() });
        cause_of(&history).evidence
    };
    assert!(evidence_if_read("top", 1).contains("began to fill top at 0.01 s. Meanwhile"));
    assert!(evidence_if_read("page", 2).contains("began to fill page at 0.01 s. Meanwhile"));
}

/// The cause of two fills of an entry whose lock a lone second reader waits for.
fn cause_of_two_fills(of_the_entry: &[(i64, u16, Act)], of_the_lock: &[(i64, u16, Act)]) -> CauseKind {
    let mut history = history_of(of_the_entry, &[]);
    let as_the_locks = |it| Operation { part: Part::Lock, key: 2, invalidates: false, ..it };
    history.operations.extend(history_of(of_the_lock, &[]).operations.into_iter().map(as_the_locks));
    history.operations.sort_by_key(|it| it.at);
    history.mapped[0].locked_by = Some("top".into());
    history.mapped[0].is_lock_awaited = true;
    history.header.rules.survive = vec!["origin.queries<=1".into()];
    history.requests = locked().requests;
    closing(&mut history).queries = Some(2);
    history.entries = vec![EntryCount {
        id: "top".into(),
        decides: true,
        has_sql: true,
        at_least: 2,
        ..Default::default()
    }];
    cause_of(&history).kind
}

#[test]
fn an_ignored_refusal_is_the_cause_whichever_reader_is_seen_first() {
    for (claimed, holder_fills) in [(10, 12), (10, 40), (20, 40), (60, 65)] {
        let fills = [(holder_fills, 0, Act::Fill), (15, 1, Act::Fill)];
        let of_the_lock =
            [(0, 0, Act::Miss), (1, 1, Act::Miss), (claimed, 0, Act::Claim), (11, 1, Act::RefusedClaim)];
        let kind = cause_of_two_fills(&fills, &of_the_lock);
        assert_eq!(kind, CauseKind::LockNotAwaited, "taken at {claimed}, and filled at {holder_fills}");
    }
}

#[test]
fn a_holder_that_freed_the_lock_with_no_fill_did_look_again() {
    let kind_with = |declined: &[(i64, u16, Act)]| {
        let of_the_lock = [(0, 0, Act::Claim), (310, 0, Act::Remove), (330, 1, Act::Claim)];
        let of_the_entry = [(5, 0, Act::Fill), (300, 0, Act::Store), (335, 1, Act::Fill)];
        cause_of_two_fills(&of_the_entry, &[&of_the_lock, declined].concat())
    };
    assert_eq!(kind_with(&[]), CauseKind::NoSecondLook);
    assert_eq!(kind_with(&[(320, 1, Act::Claim), (325, 1, Act::Remove)]), CauseKind::Unknown);
}

#[test]
fn a_frame_with_no_sql_is_blamed_for_its_old_value_with_its_own_count() {
    let of_top = [(10, 0, Act::Fill), (400, 1, Act::Commit), (405, 1, Act::Remove)];
    let mut history = history_of(&of_top, &[1600]);
    let of_the_frame =
        history_of(&[(5, 0, Act::Miss), (800, 0, Act::Store), (1601, 0, Act::Hit)], &[]).operations;
    let as_the_frames = |it| Operation { entry: Some("frame".into()), key: 2, ..it };
    history.operations.extend(of_the_frame.into_iter().map(as_the_frames));
    history.operations.sort_by_key(|it| it.at);
    history.entries =
        vec![EntryCount { id: "top".into(), is_aimed: true, has_sql: true, ..Default::default() }];
    history.mapped[0].within = vec!["frame".into()];
    history.mapped.push(MappedEntry { id: "frame".into(), lacks_sql: true, fills: 2, ..Default::default() });
    let blamed = summarize(&history).entries.remove(0);
    assert_eq!((&*blamed.id, blamed.fills), ("frame", 2));
    assert_eq!(cause_of(&history).kind, CauseKind::OvertakenFillStored);
}

#[test]
fn an_entry_with_no_sql_loses_by_its_duplicates_and_is_given_all_its_fills() {
    let judged = |refreshes| {
        let mut history = run(&[], &["origin.queries<=1"]);
        history.entries = vec![EntryCount { decides: true, at_least: 9, refreshes, ..Default::default() }];
        let entry = summarize(&history).entries.remove(0);
        (entry.result, entry.fills)
    };
    assert_eq!([7, 8].map(judged), [(Verdict::Lost, 9), (Verdict::Inconclusive, 9)]);
}
