//! Follows one Redis connection from the bytes that pass each way, with no I/O and no clock.
//!
//! Redis answers in order, so a queue pairs each reply with its command. Every command that is reported as sent is
//! reported as ended, once. When the two sides stop making sense, the session says so and reports nothing more.

use std::collections::{BTreeSet, VecDeque};

use super::frames::{Frame, Frames};

/// The three kinds of subscription, each by the command that makes it and the one that ends it.
const SUBSCRIPTIONS: [[&str; 2]; 3] =
    [["SUBSCRIBE", "UNSUBSCRIBE"], ["PSUBSCRIBE", "PUNSUBSCRIBE"], ["SSUBSCRIBE", "SUNSUBSCRIBE"]];
const MESSAGES: [&[u8]; 3] = [b"message", b"pmessage", b"smessage"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub database: u8,
    /// In upper case.
    pub name: String,
    /// The start of each.
    pub arguments: Vec<Vec<u8>>,
}

impl Command {
    pub fn new(database: u8, words: impl IntoIterator<Item = Vec<u8>>) -> Option<Self> {
        let mut words = words.into_iter();
        let name = String::from_utf8_lossy(&words.next()?).to_ascii_uppercase();
        Some(Self { database, name, arguments: words.collect() })
    }

    pub fn number(&self, place: usize) -> Option<u64> {
        str::from_utf8(self.arguments.get(place)?).ok()?.parse().ok()
    }
}

pub trait Watcher {
    /// What the watcher keeps for a command until it ends.
    type Ticket;

    fn sent(&mut self, command: &Command) -> Self::Ticket;
    /// There is no reply if its transaction did not run, or the connection ended first.
    fn ended(&mut self, ticket: Self::Ticket, command: Command, reply: Option<&Frame>);
    fn unreadable(&mut self, why: &'static str);
}

struct Owed<T> {
    ticket: T,
    command: Command,
    /// How many channels Redis has confirmed, if the command names some.
    confirmed: usize,
}

pub struct Session<W: Watcher> {
    pub watcher: W,
    client: Frames,
    server: Frames,
    owed: VecDeque<Owed<W::Ticket>>,
    /// What an open transaction has queued.
    queued: Option<Vec<Owed<W::Ticket>>>,
    /// The database as Redis has confirmed it, and as it will be if all that was sent succeeds.
    database: u8,
    asked_database: u8,
    channels: [BTreeSet<Vec<u8>>; 3],
    /// Whether subscriptions speak in pushes, so that no reply can be taken for a message.
    has_pushes: bool,
    readable: bool,
}

impl<W: Watcher> Session<W> {
    pub fn new(watcher: W) -> Self {
        Self {
            watcher,
            client: Frames::of_client(),
            server: Frames::default(),
            owed: VecDeque::new(),
            queued: None,
            database: 0,
            asked_database: 0,
            channels: Default::default(),
            has_pushes: false,
            readable: true,
        }
    }

    pub fn read_client(&mut self, mut bytes: &[u8]) {
        while self.readable && !bytes.is_empty() {
            match self.client.next(&mut bytes) {
                Ok(Some(frame)) => self.request(frame),
                Ok(None) => {}
                Err(_) => self.give_up("the service sent Redis something that the relay cannot read"),
            }
        }
    }

    pub fn read_server(&mut self, mut bytes: &[u8]) {
        while self.readable && !bytes.is_empty() {
            match self.server.next(&mut bytes) {
                Ok(None) => {}
                Ok(Some(frame)) if self.answer(&frame).is_some() => {}
                _ => self.give_up("Redis sent something that the relay did not expect"),
            }
        }
    }

    /// Ends the commands that have had no reply.
    pub fn close(&mut self) {
        for owed in self.queued.take().into_iter().flatten().chain(self.owed.drain(..)) {
            self.watcher.ended(owed.ticket, owed.command, None);
        }
    }

    fn give_up(&mut self, why: &'static str) {
        self.readable = false;
        self.watcher.unreadable(why);
        self.close();
    }

    fn request(&mut self, frame: Frame) {
        // Redis ignores an empty command.
        let Some(command) = Command::new(self.asked_database, frame.items.into_iter().map(|it| it.bytes))
        else {
            return;
        };
        let first = command.arguments.first();
        let is_about_replies =
            command.name == "CLIENT" && first.is_some_and(|it| it.eq_ignore_ascii_case(b"reply"));
        if is_about_replies || ["MONITOR", "SYNC", "PSYNC"].contains(&&*command.name) {
            return self.give_up("the service has Redis leave out replies, or send some of its own accord");
        }
        self.asked_database = database_after(&command).unwrap_or(self.asked_database);
        self.owed.push_back(Owed { ticket: self.watcher.sent(&command), command, confirmed: 0 });
    }

    /// `None` if the frame answers nothing that was asked.
    fn answer(&mut self, frame: &Frame) -> Option<()> {
        let is_push = frame.head.kind == b'>';
        let word = frame.items.first().map_or(&[][..], |item| &item.bytes);
        let is_subscribed = !self.has_pushes && self.channels.iter().any(|kind| !kind.is_empty());
        let asked = self.owed.front().map_or("", |owed| &owed.command.name);
        let kind = SUBSCRIPTIONS.iter().position(|names| names.contains(&asked));
        if let Some(kind) = kind.filter(|_| word.eq_ignore_ascii_case(asked.as_bytes())) {
            self.has_pushes = is_push;
            return self.confirm(kind, frame);
        }
        if is_push || (is_subscribed && MESSAGES.contains(&word)) {
            return Some(());
        }
        let Some(owed) = self.owed.pop_front() else {
            // Redis says why it closes a connection, as when there are too many.
            return frame.head.is_error().then_some(());
        };
        match &mut self.queued {
            Some(queued) if frame.head.kind == b'+' && frame.head.bytes == b"QUEUED" => queued.push(owed),
            _ => self.settle(owed, frame),
        }
        Some(())
    }

    /// Each channel is confirmed by itself. With no names, all of a kind are ended.
    fn confirm(&mut self, kind: usize, frame: &Frame) -> Option<()> {
        let owed = self.owed.front_mut()?;
        let channels = &mut self.channels[kind];
        let channel = &frame.items.get(1)?.bytes;
        if owed.command.name == SUBSCRIPTIONS[kind][0] {
            channels.insert(channel.clone());
        } else {
            channels.remove(channel);
        }
        owed.confirmed += 1;
        let named = owed.command.arguments.len();
        if owed.confirmed == named || (named == 0 && channels.is_empty()) {
            let owed = self.owed.pop_front()?;
            self.end(owed, Some(frame));
        }
        Some(())
    }

    fn settle(&mut self, owed: Owed<W::Ticket>, reply: &Frame) {
        match &*owed.command.name {
            "MULTI" if !reply.head.is_error() => _ = self.queued.get_or_insert_default(),
            "EXEC" | "DISCARD" | "RESET" => {
                for (place, queued) in self.queued.take().into_iter().flatten().enumerate() {
                    let reply =
                        reply.items.get(place).map(|item| Frame { head: item.clone(), items: Vec::new() });
                    self.end(queued, reply.as_ref());
                }
            }
            _ => {}
        }
        if owed.command.name == "RESET" {
            self.channels = Default::default();
        }
        self.end(owed, Some(reply));
        if self.owed.is_empty() && self.queued.is_none() {
            self.asked_database = self.database;
        }
    }

    fn end(&mut self, Owed { ticket, mut command, .. }: Owed<W::Ticket>, reply: Option<&Frame>) {
        command.database = self.database;
        if reply.is_some_and(|reply| !reply.head.is_error()) {
            self.database = database_after(&command).unwrap_or(self.database);
        }
        self.watcher.ended(ticket, command, reply);
    }
}

fn database_after(command: &Command) -> Option<u8> {
    match &*command.name {
        "SELECT" => command.number(0)?.try_into().ok(),
        "RESET" => Some(0),
        _ => None,
    }
}
