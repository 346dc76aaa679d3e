//! A random conversation with Redis whose truth is known: what was asked, in which database, and what it got.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::super::frames::KEPT_BYTES;
use super::super::session::Command;

pub struct Conversation<'a> {
    random: &'a mut SmallRng,
    is_resp3: bool,
    database: u8,
    asked: Vec<u8>,
    answered: Vec<u8>,
    pub turns: Vec<(bool, Vec<u8>)>,
    pub ended: Vec<(Command, Option<Vec<u8>>)>,
}

fn bulk(bytes: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

fn kept(bytes: &[u8]) -> Vec<u8> {
    bytes[..bytes.len().min(KEPT_BYTES)].into()
}

impl<'a> Conversation<'a> {
    pub fn random(random: &'a mut SmallRng) -> Self {
        let is_resp3 = random.random_bool(0.5);
        let mut talk = Self {
            random,
            is_resp3,
            database: 0,
            asked: Vec::new(),
            answered: Vec::new(),
            turns: Vec::new(),
            ended: Vec::new(),
        };
        for _ in 0..12 {
            match talk.random.random_range(0..8) {
                0 => talk.select(),
                1 => talk.transaction(),
                2 => talk.subscription(),
                3 => talk.inline(),
                _ => talk.plain(),
            }
            // Otherwise the next command joins the pipeline.
            if talk.random.random_bool(0.5) {
                talk.take_turns();
            }
        }
        talk.take_turns();
        talk
    }

    fn take_turns(&mut self) {
        self.turns.push((true, std::mem::take(&mut self.asked)));
        self.turns.push((false, std::mem::take(&mut self.answered)));
    }

    /// Bytes that look like the protocol, and sometimes more of them than are kept.
    fn data(&mut self) -> Vec<u8> {
        let pieces: [&[u8]; 7] = [b"\r\n", b"*1\r\n", b"$-1", b"message", b"QUEUED", b"\xff", b"k"];
        let length = if self.random.random_bool(0.02) { 600 } else { self.random.random_range(0..4) };
        (0..length).flat_map(|_| pieces[self.random.random_range(0..pieces.len())].to_vec()).collect()
    }

    fn ask(&mut self, words: &[&[u8]]) -> Command {
        self.asked.extend(format!("*{}\r\n", words.len()).bytes());
        self.asked.extend(words.iter().flat_map(|word| bulk(word)));
        Command::new(self.database, words.iter().map(|word| kept(word))).unwrap()
    }

    fn exchange(&mut self, words: &[&[u8]], line: &str) {
        let command = self.ask(words);
        self.answered.extend(format!("{line}\r\n").bytes());
        self.ended.push((command, Some(line[1..].into())));
    }

    /// Answers with any value, and returns what is kept of it.
    fn value(&mut self, depth: u8) -> Vec<u8> {
        if self.is_resp3 && self.random.random_bool(0.1) {
            self.answered.extend(b"|1\r\n+ttl\r\n*1\r\n:5\r\n");
        }
        let kinds = if self.is_resp3 { 9 } else { 5 };
        let (line, text) = match self.random.random_range(0..kinds) {
            0 => (":42", "42"),
            1 => ("-ERR no", "ERR no"),
            2 => (if self.is_resp3 { "_" } else { "$-1" }, ""),
            5 => (",1.5", "1.5"),
            6 => ("#t", "t"),
            kind @ (4 | 7 | 8) if depth < 3 => {
                let length = self.random.random_range(0..3);
                let (sign, each) = [('*', 1), ('%', 2), ('~', 1)][[4, 7, 8].binary_search(&kind).unwrap()];
                self.answered.extend(format!("{sign}{length}\r\n").bytes());
                (0..length * each).for_each(|_| drop(self.value(depth + 1)));
                return Vec::new();
            }
            _ => {
                let data = self.data();
                self.answered.extend(bulk(&data));
                return kept(&data);
            }
        };
        self.answered.extend(format!("{line}\r\n").bytes());
        text.into()
    }

    fn plain(&mut self) {
        if self.is_resp3 && self.random.random_bool(0.2) {
            self.answered.extend(b">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n");
        }
        let key = self.data();
        let command = self.ask(&[b"get", &key]);
        let reply = self.value(0);
        self.ended.push((command, Some(reply)));
    }

    fn inline(&mut self) {
        self.asked.extend(b"\r\nset \"a\\x20\\\"b\"  'c d'\r\n");
        self.answered.extend(b"+OK\r\n");
        let words = [&b"SET"[..], b"a \"b", b"c d"].map(Vec::from);
        self.ended.push((Command::new(self.database, words).unwrap(), Some("OK".into())));
    }

    fn select(&mut self) {
        let database = self.random.random_range(0..20_u8);
        let exists = database < 16;
        self.exchange(
            &[b"SELECT", database.to_string().as_bytes()],
            if exists { "+OK" } else { "-ERR range" },
        );
        self.database = if exists { database } else { self.database };
    }

    fn transaction(&mut self) {
        self.exchange(&[b"MULTI"], "+OK");
        let queued: Vec<_> =
            (0..self.random.random_range(0..4)).map(|_| self.ask(&[b"INCR", b"n"])).collect();
        self.answered.extend(b"+QUEUED\r\n".repeat(queued.len()));
        if self.random.random_bool(0.3) {
            self.ended.extend(queued.into_iter().map(|command| (command, None)));
            return if self.random.random_bool(0.5) {
                self.exchange(&[b"DISCARD"], "+OK")
            } else {
                self.exchange(&[b"EXEC"], "-EXECABORT")
            };
        }
        let exec = self.ask(&[b"EXEC"]);
        self.answered.extend(format!("*{}\r\n", queued.len()).bytes());
        for command in queued {
            let reply = self.value(1);
            self.ended.push((command, Some(reply)));
        }
        self.ended.push((exec, Some(Vec::new())));
    }

    fn subscription(&mut self) {
        let channels = &[&b"a"[..], b"b", b"c"][..self.random.random_range(1..4)];
        let sign = if self.is_resp3 { ">3\r\n" } else { "*3\r\n" };
        let tell = |word: &str, channel: &[u8]| {
            [sign.as_bytes(), &bulk(word.as_bytes()), &bulk(channel), b":1\r\n"].concat()
        };
        let subscribe = self.ask(&[&[&b"subscribe"[..]], channels].concat());
        self.ended.push((subscribe, Some(Vec::new())));
        self.answered.extend(channels.iter().flat_map(|channel| tell("subscribe", channel)));
        self.answered.extend(tell("message", b"a").repeat(self.random.random_range(0..3)));
        let unsubscribe = self.ask(&[b"UNSUBSCRIBE"]);
        self.ended.push((unsubscribe, Some(Vec::new())));
        self.answered.extend(channels.iter().flat_map(|channel| tell("unsubscribe", channel)));
    }
}
