//! The relay's parser, on conversations whose truth is known. `tests/cli/relay.rs` has real Postgres.

mod conversation;
mod replay;

use std::time::Duration;

use conversation::{Conversation, frame};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use replay::{Side, replay};

use super::statement::{self, Statement};
use super::timeouts::Timeouts;

fn split(sql: &str) -> Vec<Statement> {
    statement::split(sql, Default::default())
}

/// Cuts each turn of a conversation at arbitrary places, down to single bytes.
fn splinters(turns: &[(Side, Vec<u8>)], random: &mut SmallRng) -> Vec<(Side, Vec<u8>)> {
    let longest = [1, 3, 7, 40, 5000][random.random_range(0..5)];
    let mut pieces = Vec::new();
    for (side, bytes) in turns {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(random.random_range(1..=longest).min(rest.len()));
            pieces.push((*side, piece.to_vec()));
        }
    }
    pieces
}

#[test]
fn the_executions_are_the_true_ones_however_the_bytes_are_split() {
    let mut ran = 0;
    let mut held = 0;
    for seed in 0..1500 {
        let mut random = SmallRng::seed_from_u64(seed);
        let truth = Conversation::random(&mut random);
        let seen = replay(&splinters(&truth.turns, &mut random));
        assert_eq!((&seen.ran, seen.unreadable), (&truth.ran, false), "seed {seed}");
        assert_eq!(seen.held_at, truth.slow_answers_at, "seed {seed}");
        (ran, held) = (ran + seen.ran.len(), held + seen.held_at.len());
    }
    assert!(ran > 10_000 && held > 1000, "the conversations had {ran} executions and {held} holds");
}

#[test]
fn a_statement_has_the_same_values_once_its_driver_begins_to_prepare_it() {
    let frames = [
        frame(b'Q', b"select 1\0"),
        frame(b'P', b"\0select 1\0\0\0"),
        frame(b'B', b"\0\0\0\0\0\0\0\0"),
        frame(b'E', b"\0\0\0\0\0"),
        frame(b'Q', b"select 2\0"),
    ];
    let values = replay(&[(Side::Client, frames.concat())]).values;
    assert_eq!([values[0] == values[1], values[0] == values[2]], [true, false]);
}

#[test]
fn a_frame_that_cannot_be_read_makes_the_count_inexact_and_never_too_high() {
    for seed in 0..1500 {
        let mut random = SmallRng::seed_from_u64(seed);
        let Conversation { mut turns, ran, .. } = Conversation::random(&mut random);
        let at = random.random_range(0..turns.len());
        let bad = [frame(b'?', b"new"), b"Q\0\0\0\x03".to_vec(), b"D\xff\xff\xff\xff".to_vec()];
        turns.insert(at, (turns[at].0, bad[random.random_range(0..3)].clone()));
        let seen = replay(&splinters(&turns, &mut random));
        assert!(seen.unreadable && ran.starts_with(&seen.ran), "seed {seed}");
    }
}

#[test]
fn damaged_bytes_give_one_result_however_they_are_split() {
    for seed in 0..1500 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut turns = Conversation::random(&mut random).turns;
        for _ in 0..3 {
            let turn = random.random_range(0..turns.len());
            let at = random.random_range(0..turns[turn].1.len());
            turns[turn].1[at] = random.random();
        }
        assert_eq!(replay(&splinters(&turns, &mut random)), replay(&turns), "seed {seed}");
    }
}

#[test]
fn a_cursor_is_known_by_its_whole_name() {
    let sql = r#"/* a */ DECLARE "c" NO SCROLL CURSOR FOR SELECT cost FROM b; FETCH FORWARD 9 FROM c -- d
        ; SELECT c"#;
    let statements = split(sql);
    assert_eq!(statements.iter().map(Statement::cursor).collect::<Vec<_>>(), [Some("c"), Some("c"), None]);
}

#[test]
fn a_shape_has_no_constants_comments_or_layout() {
    let shapes = |sql| split(sql).into_iter().map(|statement| statement.shape).collect::<Vec<_>>();
    assert_eq!(
        shapes(
            "/* a /* b; */ */ select t1.é,\n 1.5 from \"a;b\" -- c;\n where x in (1, 2,$3) and y='it''s;';;"
        ),
        ["select t1.é, ? from \"a;b\" where x in (?) and y=?"]
    );
    assert_eq!(shapes(r"begin;select E'\';', $a$ $$; $a$; commit"), ["begin", "select ?", "commit"]);
    assert_eq!(shapes("DECLARE \"c_17\" CURSOR FOR select 'open"), ["DECLARE ? CURSOR FOR select ?"]);
    assert_ne!(split("select 1, 23")[0].constants, split("select 12, 3")[0].constants);
}

#[test]
fn a_timeout_is_found_however_it_was_set() {
    let after = |sql: &str, parameters: &[&'static [u8]]| {
        let mut timeouts = Timeouts::default();
        timeouts.start_with("options", "-c search_path=a --statement-timeout=9s");
        split(sql).iter().for_each(|statement| timeouts.follow(statement, || parameters.to_vec()));
        let during = timeouts.shortest().map(|(_, limit)| limit);
        timeouts.end_transaction();
        [during, timeouts.shortest().map(|(_, limit)| limit)]
            .map(|limit| limit.as_ref().map(Duration::as_millis))
    };
    assert_eq!(after("select 'statement_timeout', 5", &[]), [Some(9000); 2]);
    assert_eq!(after("SET SESSION statement_timeout TO '1.5 s'", &[]), [Some(1500); 2]);
    assert_eq!(after("set local idle_in_transaction_session_timeout=200", &[]), [Some(200), Some(9000)]);
    assert_eq!(after("set statement_timeout = 0", &[]), [None; 2]);
    assert_eq!(after("set statement_timeout = 5; reset all", &[]), [Some(9000); 2]);
    assert_eq!(after("set statement_timeout = 5; set statement_timeout to default", &[]), [Some(9000); 2]);
    let bound: [&[u8]; 2] = [b"statement_timeout", b"300ms"];
    assert_eq!(after("select set_config($1, $2::text, true)", &bound), [Some(300), Some(9000)]);
}

#[test]
fn a_string_ends_where_the_session_says_that_it_does() {
    let ready = frame(b'Z', b"I");
    let turns = [
        (Side::Server, [frame(b'S', b"standard_conforming_strings\0off\0"), ready.clone()].concat()),
        (Side::Client, frame(b'Q', b"select 'a\\'secret', b\0")),
        (Side::Server, [frame(b'C', b""), ready].concat()),
    ];
    assert_eq!(replay(&turns).ran, ["select ?, b"]);
}
