//! Reads lines that begin `time|pid|application|SQLSTATE|`. An execution logs its text, then its
//! parameters, and at last its duration or its error. Parse and Bind log durations too, but before.

use std::collections::HashMap;

use crate::model::history::{Key, Micros, Record};
use crate::subject::demo::APPLICATION;

/// Statements that the harness runs to mark its place in the log. Only the queries between them count.
pub const BEGIN: &str = "SELECT /* mark:begin */";
pub const END: &str = "SELECT /* mark:here */";
const TOO_MANY_CONNECTIONS: &str = "53300";

struct Running {
    id: u64,
    start: Micros,
    instance: Option<u16>,
    /// A product's query is recorded once its parameter has been read.
    recorded: bool,
}

#[derive(Default)]
pub struct Parser {
    epoch_us: Micros,
    begun: bool,
    pub ended: bool,
    queries: u64,
    last_time: Micros,
    by_backend: HashMap<u32, Running>,
}

impl Parser {
    pub fn new(epoch_us: Micros) -> Self {
        Self { epoch_us, ..Self::default() }
    }

    pub fn read(&mut self, line: &str, record: &mut impl FnMut(Record)) -> Option<()> {
        let mut fields = line.splitn(5, '|');
        let (seconds, millis) = fields.next()?.split_once('.')?;
        let at = self.place(seconds.parse::<Micros>().ok()? * 1000 + millis.parse::<Micros>().ok()?);
        let backend = fields.next()?.parse().ok()?;
        let application = fields.next()?;
        let state = fields.next()?;
        let (level, message) = fields.next()?.split_once(":  ")?;
        if !self.begun {
            self.begun = message.ends_with(BEGIN);
            return None;
        }
        match level {
            "LOG" if message.ends_with(END) => self.ended = true,
            "LOG" if message.starts_with("duration: ") => self.end(backend, at, None, record),
            "LOG" if message.starts_with("execute ") => {
                let tag = message.split_once(": /* origin:")?.1;
                let instance = application.strip_prefix(APPLICATION).and_then(|number| number.parse().ok());
                self.end(backend, at, None, record);
                self.queries += 1;
                self.by_backend
                    .insert(backend, Running { id: self.queries, start: at, instance, recorded: false });
                if !tag.starts_with("product") {
                    self.start(backend, Key::HOT, record);
                }
            }
            "DETAIL" => {
                let product = message.split_once("$1 = '")?.1.split_once('\'')?.0.parse().ok()?;
                self.start(backend, Key(product), record);
            }
            "FATAL" if state == TOO_MANY_CONNECTIONS => record(Record::Refusal { at }),
            "ERROR" | "FATAL" | "PANIC" => self.end(backend, at, Some(format!("{state} {message}")), record),
            _ => {}
        }
        Some(())
    }

    /// The log's times are whole milliseconds, so lines within one are kept in order by a microsecond each.
    fn place(&mut self, unix_millis: Micros) -> Micros {
        let time = unix_millis * 1000;
        self.last_time =
            if (time..time + 1000).contains(&self.last_time) { self.last_time + 1 } else { time };
        self.last_time - self.epoch_us
    }

    fn start(&mut self, backend: u32, key: Key, record: &mut impl FnMut(Record)) {
        if let Some(query) = self.by_backend.get_mut(&backend).filter(|query| !query.recorded) {
            query.recorded = true;
            record(Record::QueryStart { id: query.id, at: query.start, key, instance: query.instance });
        }
    }

    fn end(&mut self, backend: u32, at: Micros, error: Option<String>, record: &mut impl FnMut(Record)) {
        self.start(backend, Key::HOT, record);
        if let Some(query) = self.by_backend.remove(&backend) {
            record(Record::QueryEnd { id: query.id, at, error });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::history::{Header, History};

    const LOG: &str = "\
100.000|7|instance-0|00000|LOG:  execute sqlx_s_1: /* origin:trending */
100.500|7|instance-0|00000|LOG:  duration: 500.1 ms
100.600|5|harness|00000|LOG:  statement: SELECT /* mark:begin */
101.000|7|instance-0|00000|LOG:  duration: 0.1 ms
101.001|7|instance-0|00000|LOG:  execute sqlx_s_1: /* origin:trending */
\tWITH scores AS (1.5|2|3|4|LOG:  duration: 1 ms
101.002|8|instance-12|00000|LOG:  execute sqlx_s_2: /* origin:product */
101.002|8|instance-12|00000|DETAIL:  Parameters: $1 = '42'
101.003|9|instance-0|00000|LOG:  execute sqlx_s_3: SELECT id FROM stampede.orders WHERE id = $1
101.003|9|instance-0|00000|DETAIL:  parameters: $1 = '3'
101.004|9|instance-0|00000|LOG:  duration: 0.1 ms
101.007|8|instance-12|00000|LOG:  duration: 5.0 ms
101.100|10|[unknown]|53300|FATAL:  sorry, too many clients already
101.801|7|instance-0|57014|ERROR:  canceling statement due to user request
101.801|7|instance-0|57014|STATEMENT:  /* origin:trending */
102.000|5|harness|00000|LOG:  statement: SELECT /* mark:here */";

    #[test]
    fn only_origin_queries_after_the_mark_count_and_cancelled_ones_do() {
        let mut parser = Parser::new(101_000_000);
        let mut records = Vec::new();
        for line in LOG.lines() {
            parser.read(line, &mut |record| records.push(record));
        }
        let history = History::from_records(Header::default(), records);
        let queries =
            history.queries.iter().map(|q| (q.start, q.end, q.key.0, q.instance, q.error.is_some()));
        assert_eq!(
            queries.collect::<Vec<_>>(),
            [(1000, Some(801_000), 0, Some(0), true), (2000, Some(7000), 42, Some(12), false)]
        );
        assert_eq!((history.refusals, parser.ended), (vec![100_000], true));
    }
}
