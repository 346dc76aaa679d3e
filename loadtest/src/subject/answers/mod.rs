//! Checks the answers of someone else's service. A success status is not yet an answer: the body must hold the
//! expected text, and what every answer from the warm cache held.
//!
//! stampede learns what a right answer looks like from the warm cache, before the load. An answer with a 2xx status
//! is wrong, and counts as failed, if it:
//!
//! - lacks the text of `--expect`;
//! - is not encoded as its head says;
//! - is empty, and no warm answer was;
//! - has null, `""`, `[]`, `{}` or nothing in a JSON field that every warm answer filled;
//! - has one object twice in such a field's list, and no warm answer did.
//!
//! Values, added fields, the lengths and other contents of lists, and keys that look like ids or dates make no
//! difference. An answer is doubted if its status or media type is new, or if it is not JSON and is under half or
//! over four times the size of the warm ones. That makes the run inconclusive, unless `--expect` is given to decide.
//! A status that only `--ok-status` allows is not checked, and neither are bystanders. The first 8 MiB of a body are
//! read.
//!
//! A service that starts cold has given no warm answer before the load. If the herd's answers differ in shape, or
//! have an empty field, stampede asks for up to 20 warm answers afterwards and compares with those.
//!
//! Bodies in `gzip`, `deflate`, `br` and `zstd` are decoded, up to 8 MiB, before anything reads them. That time is
//! not part of the latency.
//!
//! - An answer that claims an encoding, and does not decode, is wrong.
//! - An answer that is compressed, with no `Content-Encoding` for that, and whose type is not an archive's or
//!   `application/octet-stream`, is wrong.
//! - An answer that has any other encoding is unread, so the run cannot pass.
//!
//! A run cannot pass if a warm answer was wrong in one of these ways.

mod shape;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderMap, StatusCode};

pub use shape::Shape;
use shape::{Difference, Reference};

use crate::load::{Answer, Miscoded, Reading};
use crate::model::history::{Failure, MISCODED, Record, Recorder};
use crate::model::lock;
use crate::model::secrets;
use crate::model::units::count;

/// Enough to show which fields are sometimes empty.
pub const WARM_ANSWERS: usize = 20;
const MOST_SHAPES: usize = 1000;

pub struct Answers {
    expected: Option<String>,
    ok_statuses: Vec<u16>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The very first warm answer may be the one that filled the cache, or a stand-in while it was filled.
    first: Option<Shape>,
    later: Option<Reference>,
    warm: usize,
    reference: Option<Reference>,
    /// The last answer that was taken apart. Most are the same as the one before.
    last: Option<(StatusCode, Bytes, Shape)>,
    /// The number and the count of each shape that came before any warm answer did.
    unchecked: HashMap<Shape, (u16, u64)>,
    differences: BTreeMap<Difference, u64>,
    redirect: Option<String>,
    /// How a warm answer was wrong in its encoding, and an encoding that we could not read.
    miscoded_warm: Option<String>,
    unknown_coding: Option<String>,
    read: u64,
}

impl Answers {
    pub fn new(expected: Option<String>, ok_statuses: Vec<u16>) -> Self {
        Self { expected, ok_statuses, state: Mutex::default() }
    }

    /// One that knows what this one has learned, and has checked nothing yet.
    pub fn anew(&self) -> Self {
        let State { reference, miscoded_warm, .. } = &*lock(&self.state);
        let state =
            State { reference: reference.clone(), miscoded_warm: miscoded_warm.clone(), ..State::default() };
        Self { state: state.into(), ..Self::new(self.expected.clone(), self.ok_statuses.clone()) }
    }

    pub fn allows(&self, status: StatusCode) -> bool {
        status.is_success() || self.ok_statuses.contains(&status.as_u16())
    }

    pub fn lacks_expected(&self, answer: &Answer) -> bool {
        let lacks = |text: &String| memchr::memmem::find(answer.body(), text.as_bytes()).is_none();
        answer.status().is_success()
            && Miscoded::of(answer).is_none()
            && self.expected.as_ref().is_some_and(lacks)
    }

    /// Takes an answer from the warm cache as an example of a right one, or says why it cannot be.
    pub fn learn(&self, answer: &Answer) -> Result<(), String> {
        let status = answer.status();
        if !self.allows(status) {
            let said = described(status, answer.headers());
            let number = status.as_u16();
            return Err(format!("answered {said}: check the URL and --header, or add --ok-status {number}"));
        }
        if self.lacks_expected(answer) {
            return Err("answered without the text of --expect: check its case and spacing".into());
        }
        match wrong_coding(answer) {
            _ if !status.is_success() => {}
            Some(how) => lock(&self.state).miscoded_warm = Some(how),
            None => lock(&self.state).learn(answer),
        }
        Ok(())
    }

    /// How many warm answers it has learned from.
    pub fn learned(&self) -> usize {
        lock(&self.state).warm
    }

    /// Whether any answer at all has been checked.
    pub fn heard_any(&self) -> bool {
        lock(&self.state).read > 0
    }

    /// Gives a reading's failure, or its shape where there is no warm answer yet to hold it against.
    pub fn check(&self, answer: &Answer) -> Reading {
        let status = answer.status();
        let lacks_expected = self.lacks_expected(answer);
        let mut state = lock(&self.state);
        let failed = |failure| Reading { failure: Some(failure), ..Reading::default() };
        state.read += 1;
        if !self.allows(status) {
            if status.is_redirection() {
                state.redirect.get_or_insert_with(|| described(status, answer.headers()));
            }
            return failed(Failure::Status);
        }
        if let Some(Miscoded::Unknown(name)) = Miscoded::of(answer).filter(|_| status.is_success()) {
            state.unknown_coding.get_or_insert_with(|| name.clone());
            return Reading::default();
        }
        let difference = match wrong_coding(answer) {
            _ if !status.is_success() => None,
            Some(how) => Some(Difference::Miscoded(how)),
            None if lacks_expected => Some(Difference::Wrong("lacked the expected text".into())),
            None if state.reference.is_none() => {
                return Reading { shape: state.set_aside(answer), ..Reading::default() };
            }
            None => state.difference(answer),
        };
        let is_wrong = matches!(difference, Some(Difference::Wrong(_) | Difference::Miscoded(_)));
        difference.into_iter().for_each(|difference| *state.differences.entry(difference).or_default() += 1);
        if is_wrong { failed(Failure::WrongAnswer) } else { Reading::default() }
    }

    /// Whether the load of a cold service got answers that only warm ones can tell right from wrong.
    pub fn needs_warm_answers(&self) -> bool {
        let unchecked = &lock(&self.state).unchecked;
        unchecked.len() > 1 || unchecked.keys().any(|shape| shape.has_unfilled_field)
    }

    /// Takes over what was wrong with the other's answers, so that each thing is said once.
    pub fn take_findings_of(&self, other: &Self) {
        let (mut own, mut other) = (lock(&self.state), lock(&other.state));
        for (difference, answers) in std::mem::take(&mut other.differences) {
            *own.differences.entry(difference).or_default() += answers;
        }
        own.redirect = other.redirect.take().or(own.redirect.take());
        own.miscoded_warm = other.miscoded_warm.take().or(own.miscoded_warm.take());
        own.unknown_coding = other.unknown_coding.take().or(own.unknown_coding.take());
    }

    /// Records what was wrong with the answers, and what was doubtful.
    pub fn conclude(&self, recorder: &Recorder, secrets: &secrets::Known) {
        let needed_warm_answers = self.needs_warm_answers();
        let State { reference, unchecked, mut differences, redirect, miscoded_warm, unknown_coding, .. } =
            std::mem::take(&mut *lock(&self.state));
        for (shape, (number, answers)) in &unchecked {
            let Some(difference) = reference.as_ref().and_then(|it| it.difference(shape)) else { continue };
            if matches!(difference, Difference::Wrong(_)) {
                recorder.record(Record::WrongShape(*number));
            }
            *differences.entry(difference).or_default() += answers;
        }
        let remedy = "give --expect a text that only a right answer holds";
        let is_unchecked = needed_warm_answers && reference.is_none() || unchecked.len() == MOST_SHAPES;
        if is_unchecked && self.expected.is_none() {
            recorder.doubt("the answers differed, and could not all be held against a warm one", remedy);
        }
        if let Some(how) = miscoded_warm {
            recorder.doubt(format!("warm answers {how}"), "cache a body together with its Content-Encoding");
        }
        if let Some(name) = unknown_coding {
            let problem = format!("some answers could not be read, since their encoding is {name}");
            recorder.doubt(problem, "name only gzip, deflate, br or zstd in Accept-Encoding");
        }
        for (difference, answers) in differences {
            let answers = count(answers, "answer");
            match difference {
                Difference::Wrong(how) => {
                    recorder.note(format!("Unlike the warm ones, {answers} {}.", secrets.scrub(&how)))
                }
                Difference::Miscoded(how) => recorder.note(format!("{MISCODED} {answers}: they {how}.")),
                Difference::Gross(_) if self.expected.is_some() => {}
                Difference::Gross(how) => {
                    recorder.doubt(format!("unlike the warm ones, {answers} {}", secrets.scrub(&how)), remedy)
                }
            }
        }
        if let Some(said) = redirect {
            recorder.note(format!("The service answered {}, which is not followed.", secrets.scrub(&said)));
        }
    }
}

impl State {
    fn shape(&mut self, answer: &Answer) -> Shape {
        let same =
            self.last.take().filter(|(status, body, _)| *status == answer.status() && body == answer.body());
        let last = same.unwrap_or_else(|| (answer.status(), answer.body().clone(), Shape::of(answer)));
        self.last.insert(last).2.clone()
    }

    fn learn(&mut self, answer: &Answer) {
        let shape = self.shape(answer);
        self.warm += 1;
        if self.first.is_some() {
            self.later.get_or_insert_default().add(&shape);
        }
        let first = self.first.get_or_insert(shape);
        let mut reference = self.later.clone().unwrap_or_default();
        if self.later.is_none() || reference.could_be_a_miss(first) {
            reference.add(first);
        }
        self.reference = Some(reference);
    }

    fn difference(&mut self, answer: &Answer) -> Option<Difference> {
        let shape = self.shape(answer);
        self.reference.as_ref()?.difference(&shape)
    }

    fn set_aside(&mut self, answer: &Answer) -> Option<u16> {
        let shape = self.shape(answer);
        let known = self.unchecked.len();
        if known == MOST_SHAPES && !self.unchecked.contains_key(&shape) {
            return None;
        }
        let (number, answers) = self.unchecked.entry(shape).or_insert((known as u16, 0));
        *answers += 1;
        Some(*number)
    }
}

/// Why no client could read this answer, if so.
fn wrong_coding(answer: &Answer) -> Option<String> {
    match Miscoded::of(answer)? {
        Miscoded::NotAsClaimed(name) => {
            Some(format!("claimed the Content-Encoding {name}, and were not in it"))
        }
        Miscoded::Unlabelled(name) => {
            Some(format!("were compressed with {name}, and had no Content-Encoding for that"))
        }
        Miscoded::Unknown(_) => None,
    }
}

/// A status, and where it leads if it is a redirect.
pub fn described(status: StatusCode, headers: &HeaderMap) -> String {
    match headers.get(LOCATION).filter(|_| status.is_redirection()) {
        Some(location) => {
            format!(
                "{status}, a redirect to {:.200}",
                secrets::reference(&String::from_utf8_lossy(location.as_bytes()))
            )
        }
        None => status.to_string(),
    }
}
