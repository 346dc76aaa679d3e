//! Makes up a client's requests and Postgres's answers, and notes which statements ran.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::replay::Side;

pub fn frame(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

#[derive(Default)]
pub struct Conversation {
    pub turns: Vec<(Side, Vec<u8>)>,
    pub ran: Vec<String>,
    /// Where in the server's bytes the answer to each slow statement begins.
    pub slow_answers_at: Vec<usize>,
    /// Answers that the client has not yet waited for, as in a pipeline.
    unread: Vec<u8>,
    read: usize,
    prepared: Vec<String>,
    /// An error has made Postgres ignore all until the next Sync.
    skipping: bool,
}

impl Conversation {
    pub fn random(random: &mut SmallRng) -> Self {
        let mut talk = Self::default();
        talk.ask(b'p', "password\0");
        talk.answer(b"RSKZ");
        talk.wait();
        for _ in 0..random.random_range(1..14) {
            match random.random_range(0..7) {
                0 | 1 => talk.simple(random),
                2 => talk.copy_in(random),
                _ => talk.extended(random),
            }
            if random.random_bool(0.5) {
                talk.wait();
            }
        }
        talk.wait();
        talk
    }

    fn ask(&mut self, tag: u8, body: &str) {
        self.turns.push((Side::Client, frame(tag, body.as_bytes())));
    }

    fn answer(&mut self, tags: &[u8]) {
        for tag in tags.iter().filter(|_| !self.skipping) {
            // A row that looks like frames must not be taken for them.
            let body: &[u8] = if *tag == b'Z' { b"I" } else { b"C\0\0\0\x04Z\0\0\0\x05I" };
            self.unread.extend(frame(*tag, body));
        }
    }

    fn error(&mut self, code: &str) {
        if !self.skipping {
            self.unread.extend(frame(b'E', format!("SERROR\0C{code}\0Mno\0\0").as_bytes()));
        }
        self.skipping = true;
    }

    fn ready(&mut self) {
        self.skipping = false;
        self.answer(b"Z");
    }

    fn wait(&mut self) {
        self.read += self.unread.len();
        if !self.unread.is_empty() {
            self.turns.push((Side::Server, std::mem::take(&mut self.unread)));
        }
    }

    /// A statement runs, and gives these frames, or fails.
    fn run(&mut self, shape: &str, tags: &[u8], random: &mut SmallRng) {
        if self.skipping {
            return;
        }
        self.ran.push(shape.into());
        if random.random_bool(0.2) {
            self.answer(b"NA");
        }
        if random.random_bool(0.1) {
            return self.error("22012");
        }
        if shape.contains("slow") {
            self.slow_answers_at.push(self.read + self.unread.len());
        }
        self.answer(tags);
    }

    fn simple(&mut self, random: &mut SmallRng) {
        let shapes: Vec<String> = (0..random.random_range(0..4)).map(|_| shape(random)).collect();
        self.ask(b'Q', &format!("{}\0", shapes.join("; /* ; */").replace('?', "';'")));
        if shapes.is_empty() {
            self.answer(b"I");
        }
        for shape in shapes {
            self.run(&shape, [&b"TDDC"[..], b"C", b"HddcC"][random.random_range(0..3)], random);
        }
        self.ready();
    }

    fn extended(&mut self, random: &mut SmallRng) {
        for _ in 0..random.random_range(1..4) {
            let (name, shape) = self.statement(random);
            self.ask(b'B', &format!("p\0{name}\0\0\0\0\0\0\0"));
            if random.random_bool(0.1) {
                self.error("22P02");
            }
            self.ask(b'D', "Pp\0");
            self.answer(b"2T");
            self.ask(b'E', "p\0\0\0\0\x01");
            let is_resumed = random.random_bool(0.3);
            self.run(&shape, if is_resumed { b"Ds" } else { b"DC" }, random);
            if random.random_bool(0.3) {
                self.ask(b'H', "");
                self.wait();
            }
            if is_resumed {
                self.ask(b'E', "p\0\0\0\0\0");
                self.answer(b"DDC");
            }
            self.ask(b'C', "Pp\0");
            self.answer(b"3");
        }
        self.ask(b'S', "");
        self.ready();
    }

    /// One that was prepared before, or a new one with or without a name.
    fn statement(&mut self, random: &mut SmallRng) -> (String, String) {
        let index = random.random_range(0..=self.prepared.len());
        if let Some(shape) = self.prepared.get(index) {
            return (format!("s{index}"), shape.clone());
        }
        let shape = shape(random);
        let is_named = random.random_bool(0.5);
        let name = if is_named { format!("s{index}") } else { String::new() };
        self.ask(b'P', &format!("{name}\0{}\0\0\0", shape.replace('?', "$1")));
        self.ask(b'D', &format!("S{name}\0"));
        self.answer(b"1tn");
        if is_named && !self.skipping {
            self.prepared.push(shape.clone());
        }
        (name, shape)
    }

    /// As libpq does it: in an extended query, with a Sync that Postgres ignores.
    fn copy_in(&mut self, random: &mut SmallRng) {
        let is_extended = random.random_bool(0.5);
        if is_extended {
            self.ask(b'P', "\0copy t from stdin\0\0\0");
            self.ask(b'B', "\0\0\0\0\0\0\0\0");
            self.ask(b'E', "\0\0\0\0\0");
            self.ask(b'S', "");
            self.answer(b"12");
        } else {
            self.ask(b'Q', "copy t from stdin\0");
        }
        self.answer(b"G");
        if random.random_bool(0.7) {
            self.wait();
        }
        self.ask(b'd', "Q\0\0\0\x09rows\0");
        self.run("copy t from stdin", b"C", random);
        if self.skipping && random.random_bool(0.5) {
            self.wait();
        }
        self.ask(b'c', "");
        if is_extended {
            self.ask(b'S', "");
        }
        self.ready();
    }
}

fn shape(random: &mut SmallRng) -> String {
    format!("select ? from {}", ["a", "b", "c", "slow"][random.random_range(0..4)])
}
