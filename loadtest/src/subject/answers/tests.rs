//! Which bodies are wrong, which are doubted, and which only differ.

use std::time::SystemTime;

use super::*;
use crate::model::history::Clock;

fn answer(body: &str) -> Answer {
    Answer::new(body.to_owned().into())
}

/// Whether `body` is wrong, and whether it is doubted.
fn judged(warm: &[&str], expected: Option<&str>, answer: &Answer) -> (bool, bool) {
    let answers = Answers::new(expected.map(Into::into), vec![304]);
    warm.iter().for_each(|body| answers.learn(&self::answer(body)).unwrap());
    let is_wrong = answers.check(answer).failure == Some(Failure::WrongAnswer);
    let recorder = Recorder::new(Clock::starting_at(SystemTime::now()));
    answers.conclude(&recorder, &Default::default());
    (is_wrong, recorder.take().iter().any(|record| matches!(record, Record::Doubt(_))))
}

const RIGHT: (bool, bool) = (false, false);
const WRONG: (bool, bool) = (true, false);
const DOUBTED: (bool, bool) = (false, true);

#[test]
fn a_body_is_wrong_without_a_field_that_every_warm_one_filled() {
    let warm = [r#"{"data":{"top":[1,2]},"offer":"x"}"#, r#"{"data":{"top":[3]},"offer":null}"#];
    for body in
        [r#"{"data":{"top":null}}"#, r#"{"data":{"top":[ ]}}"#, r#"{"errors":["busy"]}"#, "", "null", "busy"]
    {
        assert_eq!(judged(&warm, None, &answer(body)), WRONG, "{body}");
    }
    assert_eq!(judged(&warm, None, &answer(r#"{"data":{"top":[{"a":null},5,6]},"took":3}"#)), RIGHT);
}

#[test]
fn ids_times_and_false_or_zero_values_are_no_difference() {
    let warm = [r#"{"by_id":{"17":1},"days":{"2030-01-01":2},"id":"a1","hit":true,"age":4}"#];
    let other = r#"{"by_id":{"18":1},"days":{"2030-01-02":2},"id":"b2","hit":false,"age":0}"#;
    assert_eq!(judged(&warm, None, &answer(other)), RIGHT);
}

#[test]
fn the_first_warm_answer_counts_unless_it_was_a_stand_in() {
    let hit = r#"{"top":[1],"age":3}"#;
    let miss = r#"{"top":[1],"age":null}"#;
    let stand_in = r#"{"top":null}"#;
    assert_eq!(judged(&[miss, hit], None, &answer(miss)), RIGHT);
    assert_eq!(judged(&[stand_in, hit], None, &answer(stand_in)), WRONG);
    assert_eq!(judged(&["", "a page"], None, &answer("")), WRONG);
}

#[test]
fn a_very_different_page_is_doubted_until_the_expected_text_decides() {
    let page = "<h1>Top sellers</h1><ol><li>Kettle<li>Toaster<li>Teapot</ol>";
    assert_eq!(judged(&[page], None, &answer("<h1>Top sellers</h1><ol><li>Kettle<li>Mug</ol>")), RIGHT);
    assert_eq!(judged(&[page], None, &answer("<p>Wait</p>")), DOUBTED);
    assert_eq!(judged(&[page], Some("Kettle"), &answer("<p>Wait</p>")), WRONG);
    assert_eq!(judged(&[page], Some("Kettle"), &answer("<p>Kettle")), RIGHT);
}

#[test]
fn a_status_that_the_user_allowed_is_not_held_to_the_warm_shape() {
    let mut unchanged = answer("");
    *unchanged.status_mut() = StatusCode::NOT_MODIFIED;
    assert_eq!(judged(&[r#"{"top":[1]}"#], Some("top"), &unchanged), RIGHT);
}
