//! Follows one Postgres session from the bytes that pass each way, with no I/O and no clock.
//!
//! Postgres answers in order, so a queue of what it still owes pairs each answer with its request.
//! Every execution that is reported as sent is reported as ended, once. When the two sides stop
//! making sense, the session says so and reports nothing more: a count may be short, but never wrong.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::frames::{self, Frame, Frames};
use super::statement::{self, Statement};
use super::timeouts::Timeouts;
use crate::net::sql::lexer::Backslash;

const LONGEST_SQL: usize = 16 << 20;
const KEPT_OF_A_ROW: usize = 16 << 20;
const KEPT_OF_OTHERS: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Execution {
    pub statement: Arc<Statement>,
    /// A hash of its constants and parameters.
    pub values: u64,
    /// The shortest of its session's timeouts, by name. Postgres does not see a hold as it sees a slow query.
    pub timeout: Option<(&'static str, Duration)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    Answered,
    /// With this SQLSTATE.
    Failed(String),
    /// Postgres never ran it, because it or something before it was refused.
    Skipped,
    /// The connection ended, or became unreadable, before its answer.
    Unknown,
}

/// Whoever is told what a session does.
pub trait Watcher {
    /// What the watcher keeps for an execution until it ends.
    type Ticket;

    fn sent(&mut self, execution: Execution) -> Self::Ticket;
    /// Whether this execution's answer, which has begun to arrive, must wait.
    fn holds(&mut self, ticket: &mut Self::Ticket) -> bool;
    /// While this is false, `row` is given no bytes.
    fn wants_rows(&self) -> bool {
        false
    }
    fn row(&mut self, _ticket: &Self::Ticket, _bytes: &[u8]) {}
    fn ended(&mut self, ticket: Self::Ticket, end: End);
    /// The key by which a cancel request names this session.
    fn keyed(&mut self, key: &[u8]);
    /// Postgres turned the connection away.
    fn refused(&mut self, code: String, message: String);
    fn unreadable(&mut self, why: &'static str);
}

/// A request that Postgres has yet to answer.
enum Owed<T> {
    /// With what the name meant before, which it still means if this fails.
    Parse(Vec<u8>, Option<Arc<Statement>>),
    Bind,
    Describe,
    Close,
    /// Without a ticket where a portal is resumed, which is the same execution.
    Execute(Option<T>),
    Sync,
    /// One statement of a simple query.
    Simple(T),
    /// The end of a simple query, or of a function call.
    Ready,
    /// Owed nothing: it marks where the client ended a `COPY`.
    CopyEnd,
}

pub struct Session<W: Watcher> {
    pub watcher: W,
    client: Frames,
    server: Frames,
    state: State<W::Ticket>,
    readable: bool,
}

struct State<T> {
    owed: VecDeque<Owed<T>>,
    statements: HashMap<Vec<u8>, Arc<Statement>>,
    /// Those that are bound and have not yet been executed.
    portals: HashMap<Vec<u8>, (u64, Arc<Statement>)>,
    timeouts: Timeouts,
    backslash: Backslash,
    started: bool,
    /// After an error in an extended query, Postgres ignores everything until a Sync.
    skipping: bool,
    /// During `COPY FROM`, it ignores Sync.
    copying: bool,
    /// Whether any statement has been answered since the last ReadyForQuery.
    answered: bool,
}

impl<W: Watcher> Session<W> {
    /// A session whose startup message has just been sent.
    pub fn new(watcher: W, timeouts: Timeouts) -> Self {
        let state = State {
            owed: [Owed::Ready].into(),
            statements: HashMap::new(),
            portals: HashMap::new(),
            timeouts,
            backslash: Backslash::default(),
            started: false,
            skipping: false,
            copying: false,
            answered: false,
        };
        Self { watcher, client: Frames::default(), server: Frames::default(), state, readable: true }
    }

    pub fn read_client(&mut self, mut bytes: &[u8]) {
        let keep = |tag| match tag {
            b'Q' | b'P' => LONGEST_SQL,
            b'B' | b'E' | b'C' => KEPT_OF_OTHERS,
            _ => 0,
        };
        while self.readable && !bytes.is_empty() {
            match self.client.next(&mut bytes, keep) {
                Ok(None) => {}
                Ok(Some(frame)) if self.state.request(&frame, &mut self.watcher).is_some() => {}
                _ => self.give_up("the service sent a frame that the relay cannot read"),
            }
        }
    }

    /// Returns how many of the bytes may pass. The rest begin with a held answer, and must be offered again.
    pub fn read_server(&mut self, bytes: &[u8]) -> usize {
        self.read_server_until(None, bytes)
    }

    /// The same, but it also stops ahead of ReadyForQuery.
    pub fn read_server_until_ready(&mut self, bytes: &[u8]) -> usize {
        self.read_server_until(Some(b'Z'), bytes)
    }

    fn read_server_until(&mut self, stop: Option<u8>, all: &[u8]) -> usize {
        let wants_rows = self.watcher.wants_rows();
        let keep = |tag| match tag {
            b'E' | b'K' | b'S' | b'Z' => KEPT_OF_OTHERS,
            b'D' if wants_rows => KEPT_OF_A_ROW,
            _ => 0,
        };
        let mut bytes = all;
        while let (true, Some(tag)) = (self.readable, bytes.first()) {
            if self.server.at_boundary() && stop == Some(*tag) {
                return all.len() - bytes.len();
            }
            if self.server.at_boundary()
                && matches!(tag, b'T' | b'D' | b'C' | b's' | b'H')
                && let Some(Owed::Execute(Some(ticket)) | Owed::Simple(ticket)) = self.state.next_owed()
                && self.watcher.holds(ticket)
            {
                return all.len() - bytes.len();
            }
            match self.server.next(&mut bytes, keep) {
                Ok(None) => {}
                Ok(Some(frame)) if self.state.answer(&frame, &mut self.watcher).is_some() => {}
                _ => self.give_up("Postgres sent a frame that the relay did not expect"),
            }
        }
        all.len()
    }

    fn give_up(&mut self, why: &'static str) {
        self.readable = false;
        self.watcher.unreadable(why);
        self.close();
    }

    /// Ends the executions that have had no answer.
    pub fn close(&mut self) {
        for owed in self.state.owed.drain(..) {
            if let Owed::Execute(Some(ticket)) | Owed::Simple(ticket) = owed {
                self.watcher.ended(ticket, End::Unknown);
            }
        }
    }
}

impl<T> State<T> {
    /// `None` if the frame cannot be read.
    fn request(&mut self, frame: &Frame, watcher: &mut impl Watcher<Ticket = T>) -> Option<()> {
        let mut body = frame.body;
        let owed = match frame.tag {
            b'd' | b'H' | b'p' | b'X' => return Some(()),
            b'c' | b'f' if std::mem::take(&mut self.copying) => return Some(()),
            b'c' | b'f' => Owed::CopyEnd,
            b'S' if self.copying => return Some(()),
            b'S' => {
                self.skipping = false;
                Owed::Sync
            }
            b'Q' | b'P' | b'B' | b'D' | b'E' | b'C' | b'F' if self.skipping => return Some(()),
            b'Q' => {
                let sql = String::from_utf8_lossy(frames::string(&mut body)?);
                for statement in statement::split(&sql, self.backslash) {
                    self.timeouts.follow(&statement, Vec::new);
                    let execution = self.resolve(values(&statement, &[]), statement.into());
                    self.owed.push_back(Owed::Simple(watcher.sent(execution)));
                }
                Owed::Ready
            }
            b'P' => {
                let name = frames::string(&mut body)?;
                let sql = frames::string(&mut body)?;
                let statement =
                    statement::split(&String::from_utf8_lossy(sql), self.backslash).into_iter().next();
                let before = self.statements.insert(name.into(), statement.unwrap_or_default().into());
                Owed::Parse(name.into(), before)
            }
            b'B' => {
                let portal = frames::string(&mut body)?;
                let name = frames::string(&mut body)?;
                // Postgres will refuse a name that it does not know.
                let statement = self.statements.get(name).cloned().unwrap_or_default();
                self.timeouts.follow(&statement, || frames::parameters(body));
                let values = values(&statement, &frames::parameters(body));
                self.portals.insert(portal.into(), (values, statement));
                Owed::Bind
            }
            b'E' => {
                let bound = self.portals.remove(frames::string(&mut body)?);
                Owed::Execute(bound.map(|(values, statement)| watcher.sent(self.resolve(values, statement))))
            }
            b'C' => {
                // A statement is kept, since a Close that is skipped leaves it in Postgres too.
                if *body.split_off_first()? == b'P' {
                    self.portals.remove(frames::string(&mut body)?);
                }
                Owed::Close
            }
            b'D' => Owed::Describe,
            b'F' => Owed::Ready,
            _ => return None,
        };
        self.owed.push_back(owed);
        Some(())
    }

    /// Follows SQL's own `PREPARE` and `EXECUTE`, which share their names with Parse.
    fn resolve(&mut self, values: u64, mut statement: Arc<Statement>) -> Execution {
        if statement.is("prepare")
            && let Some(prepared) = statement.prepared(self.backslash)
        {
            self.statements.insert(statement.name().into(), prepared.into());
            let text = String::from("PREPARE");
            statement = Statement { shape: text.clone(), text, ..Statement::default() }.into();
        } else if statement.is("execute")
            && let Some(prepared) = self.statements.get(statement.name().as_bytes())
        {
            statement = prepared.clone();
        }
        Execution { statement, values, timeout: self.timeouts.shortest() }
    }

    fn next_owed(&mut self) -> Option<&mut Owed<T>> {
        while self.owed.pop_front_if(|owed| matches!(owed, Owed::CopyEnd)).is_some() {}
        self.owed.front_mut()
    }

    /// `None` if the frame answers nothing that was asked.
    fn answer(&mut self, frame: &Frame, watcher: &mut impl Watcher<Ticket = T>) -> Option<()> {
        match (frame.tag, self.next_owed().map(|owed| &*owed)) {
            (b'1', Some(Owed::Parse(..)))
            | (b'2', Some(Owed::Bind))
            | (b'3', Some(Owed::Close))
            | (b'T' | b'n', Some(Owed::Describe)) => drop(self.owed.pop_front()),
            (b'C' | b'I' | b's', Some(Owed::Execute(_) | Owed::Simple(_))) => {
                self.settle(End::Answered, watcher)
            }
            (b'G', Some(Owed::Execute(_) | Owed::Simple(_))) => self.begin_copy(),
            (b'E', _) => self.fail(frame.body, watcher),
            (b'S', _) if frame.body == b"standard_conforming_strings\0on\0" => {
                self.backslash = Backslash::Plain
            }
            (b'S', _) if frame.body == b"standard_conforming_strings\0off\0" => {
                self.backslash = Backslash::Escapes
            }
            (b'D', Some(Owed::Execute(Some(ticket)) | Owed::Simple(ticket))) => {
                watcher.row(ticket, frame.body)
            }
            (b'K', _) => watcher.keyed(frame.body),
            (b'Z', _) => return self.ready(frame.body, watcher),
            (b'T' | b'D' | b'H' | b'd' | b'c', Some(Owed::Execute(_) | Owed::Simple(_)))
            | (b't', Some(Owed::Describe))
            | (b'I' | b'V', Some(Owed::Ready))
            | (b'R' | b'v' | b'S' | b'N' | b'A', _) => {}
            _ => return None,
        }
        Some(())
    }

    fn settle(&mut self, end: End, watcher: &mut impl Watcher<Ticket = T>) {
        self.answered = true;
        if let Some(Owed::Execute(Some(ticket)) | Owed::Simple(ticket)) = self.owed.pop_front() {
            watcher.ended(ticket, end);
        }
    }

    fn begin_copy(&mut self) {
        let end = self.owed.iter().position(|owed| matches!(owed, Owed::CopyEnd));
        self.copying = end.is_none();
        let mut places = 0..;
        self.owed.retain(|owed| {
            let inside = places.next() <= end.or(Some(usize::MAX));
            !(inside && matches!(owed, Owed::Sync | Owed::CopyEnd))
        });
    }

    fn fail(&mut self, error: &[u8], watcher: &mut impl Watcher<Ticket = T>) {
        let code = frames::error_field(error, b'C');
        if !self.started {
            return watcher.refused(code, frames::error_field(error, b'M'));
        }
        self.copying = false;
        // Bad syntax, a missing table or right, and an aborted transaction all stop a statement before it runs.
        let end = if code.starts_with("42") || code == "25P02" { End::Skipped } else { End::Failed(code) };
        match self.owed.front() {
            None | Some(Owed::Sync | Owed::Ready) => return,
            Some(Owed::Simple(_)) => return self.settle(end, watcher),
            Some(Owed::Execute(_)) => self.settle(end, watcher),
            Some(_) => {}
        }
        let sync = self.owed.iter().position(|owed| matches!(owed, Owed::Sync));
        self.skipping = sync.is_none();
        let skipped: Vec<_> = self.owed.drain(..sync.unwrap_or(self.owed.len())).collect();
        // Backwards, so that a name which was parsed twice gets its first meaning back.
        for owed in skipped.into_iter().rev() {
            match owed {
                Owed::Execute(Some(ticket)) | Owed::Simple(ticket) => watcher.ended(ticket, End::Skipped),
                Owed::Parse(name, Some(before)) if !name.is_empty() && !self.is_being_parsed(&name) => {
                    self.statements.insert(name, before);
                }
                _ => {}
            }
        }
    }

    fn is_being_parsed(&self, name: &[u8]) -> bool {
        self.owed.iter().any(|owed| matches!(owed, Owed::Parse(other, _) if other == name))
    }

    fn ready(&mut self, status: &[u8], watcher: &mut impl Watcher<Ticket = T>) -> Option<()> {
        while self.answered && matches!(self.next_owed(), Some(Owed::Simple(_))) {
            self.settle(End::Skipped, watcher);
        }
        self.next_owed();
        self.owed.pop_front_if(|owed| matches!(owed, Owed::Sync | Owed::Ready))?;
        (self.started, self.answered) = (true, false);
        if status == b"I" && self.owed.is_empty() {
            self.timeouts.end_transaction();
        }
        Some(())
    }
}

/// The same whether or not it was prepared, since a driver may begin to prepare a statement at any time.
fn values(statement: &Statement, parameters: &[&[u8]]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (statement.constants, parameters).hash(&mut hasher);
    hasher.finish()
}
