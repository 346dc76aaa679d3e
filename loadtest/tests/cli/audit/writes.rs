//! A write is raced against the fills that hold what it changes. Without a fence, each such race is lost.

use super::assert_results;
use super::nest::{Entry, Lock, Nest};
use super::nests::{AGGREGATE, PRICE, WRITE, audit, audit_with, entry, nest, results};
use crate::program::Ended;

const RACE: &str = "write-race --slo 20s --query-time 2s";
const HIGHEST: &str = "SELECT max(price) FROM products";

fn race(entries: impl Into<Vec<Entry>>, flags: &str) -> Ended {
    audit(&nest(entries), &format!("{RACE} {WRITE} {flags}"))
}

#[test]
fn of_an_entrys_rows_the_one_that_is_written_is_raced() {
    let row = |id| {
        entry(&format!("product:{id}"), &format!("SELECT price FROM products WHERE id = {id}"), Lock::None)
    };
    // Discovery tries a few rows one by one, and more of them together.
    for ids in [&[2, 1, 3][..], &[2, 1, 3, 4, 5]] {
        assert_eq!(results(&race(ids.iter().map(row).collect::<Vec<_>>(), "")), "lost product=lost");
    }
}

#[test]
fn each_row_that_a_write_changes_is_raced() {
    let row = |(id, shown)| {
        let statement = format!("SELECT price, {id} FROM products WHERE id = {shown}");
        entry(&format!("product:{id}"), &statement, Lock::None)
    };
    let service = nest([(1, 2), (2, 1), (3, 3), (4, 1), (5, 4)].map(row));
    let ended = audit_with(&service, &format!("{RACE} {WRITE} --start 'SERVICE' --path /"));
    assert_eq!(results(&ended), "lost product=lost");
    let is_run = ["write-race", "write-race.2", "write-race.3"]
        .map(|name| ended.path(&format!("out/{name}")).exists());
    assert_eq!(is_run, [true, true, false]);
}

#[test]
fn readers_who_wait_for_a_frozen_holder_do_not_keep_the_write_from_a_service_with_few_workers() {
    let service = Nest { workers: Some(2), ..nest([entry("price", PRICE, Lock::File)]) };
    let ended = audit(&service, &format!("holder-pauses --slo 20s --query-time 2s --lock external {WRITE}"));
    assert_results(&ended, &[("holder-pauses", "lost", "the old value was still served")]);
}

#[test]
fn every_entry_that_holds_the_value_is_raced_and_one_old_copy_makes_an_answer_old() {
    // In the race of `highest`, the write empties `price`, which is then new.
    let service = nest([entry("price", PRICE, Lock::None), entry("highest", HIGHEST, Lock::None)]);
    let ended = audit_with(&service, &format!("{RACE} {WRITE} --start 'SERVICE' --path /"));
    assert_eq!(results(&ended), "lost highest=lost price=lost");
    assert!(ended.path("out/write-race.2/history.jsonl").exists());
}

#[test]
fn an_entry_that_the_write_forgets_loses_though_another_shows_the_new_value() {
    // No request gets as far as this one, so nothing is known of what the write does to it.
    let inner = vec![Entry { is_forgotten: true, ..entry("sales", AGGREGATE, Lock::None) }];
    let forgotten = Entry { is_forgotten: true, inner, ..entry("price", PRICE, Lock::None) };
    let ended = race([entry("highest", HIGHEST, Lock::None), forgotten], "");
    assert_eq!(results(&ended), "lost price=lost");
    assert_eq!(ended.summary["map"]["observations"][0]["entries"], serde_json::json!(["price"]));
    ended.says("does not show until the entry is filled again");
}

#[test]
fn a_value_that_comes_through_a_cursor_is_traced_to_its_fill() {
    let cursor = format!("BEGIN; DECLARE prices CURSOR FOR {PRICE}; FETCH ALL FROM prices; COMMIT");
    let service = nest([entry("sales", AGGREGATE, Lock::None), entry("price", &cursor, Lock::None)]);
    let ended = audit_with(&service, &format!("{RACE} {WRITE} --start 'SERVICE' --path /"));
    assert_eq!(results(&ended), "lost price=lost");
}

#[test]
fn a_fresh_outer_entry_does_not_hide_what_a_frozen_holder_left_in_an_inner_one() {
    for (fence, result) in [(None, "lost"), (Some("price-version".into()), "survived")] {
        let inner = vec![Entry { fence, ..entry("price", PRICE, Lock::None) }];
        let card =
            Entry { inner, fence: Some("card-version".into()), ..entry("card", AGGREGATE, Lock::None) };
        let flags =
            format!("holder-pauses --slo 20s --rate 15 {WRITE} --match products --start 'SERVICE' --path /");
        assert_results(
            &audit_with(&nest([card]), &flags),
            &[("holder-pauses", result, "the holder was frozen")],
        );
    }
}

#[test]
fn an_entry_that_the_write_does_not_change_passes_no_race() {
    let ended =
        race([entry("report", AGGREGATE, Lock::Redis), entry("price", PRICE, Lock::None)], "--match orders");
    assert_results(&ended, &[("write-race", "not_applicable", "the entry of --match keeps")]);
    ended.exits(3);
}
