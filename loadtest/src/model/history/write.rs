//! Writes a whole history at once: one that was merged, or is judged again by other rules.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

use super::recorder::write_line;
use super::{FILE, History, Record};

impl History {
    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
        let file = File::create_new(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let write = || -> Result<()> {
            let mut file = BufWriter::new(file);
            write_line(&mut file, &self.header)?;
            self.records().try_for_each(|record| write_line(&mut file, &record))?;
            Ok(file.flush()?)
        };
        // Half a history would be taken for a run that was cut short.
        let written = write().inspect_err(|_| drop(std::fs::remove_file(&path)));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    fn records(&self) -> impl Iterator<Item = Record> {
        // Taken apart in full, so that a new kind of record cannot be forgotten here.
        let Self {
            header: _,
            marks,
            requests,
            queries,
            refusals,
            faults,
            untouched,
            instances,
            database,
            redis,
            sent,
            machine,
            rates,
            stored,
            origin_count,
            entries,
            left_over,
            old_after_plain_write_ms,
            operations,
            mapped,
            findings,
            generator,
            doubts,
            notes,
        } = self;
        let queries = queries.iter().zip(0..).flat_map(|(query, id)| {
            let start = Record::QueryStart { id, at: query.start, key: query.key, instance: query.instance };
            [start].into_iter().chain(query.end.map(|at| Record::QueryEnd {
                id,
                at,
                error: query.error.clone(),
            }))
        });
        (requests.iter().copied().map(Record::Request))
            .chain(queries)
            .chain(refusals.iter().map(|at| Record::Refusal { at: *at }))
            .chain(faults.iter().cloned().map(Record::Fault))
            .chain(untouched.iter().cloned().map(Record::Untouched))
            .chain(instances.iter().copied().map(Record::Instance))
            .chain(database.iter().copied().map(Record::Database))
            .chain(redis.iter().copied().map(Record::Redis))
            .chain(sent.iter().copied().map(Record::Sent))
            .chain(machine.iter().copied().map(Record::Machine))
            .chain(rates.iter().copied().map(Record::Rate))
            .chain(stored.iter().copied().map(Record::Stored))
            .chain(origin_count.clone().map(Record::OriginCount))
            .chain(entries.iter().cloned().map(Record::Entry))
            .chain(left_over.iter().cloned().map(Record::LeftOver))
            .chain(old_after_plain_write_ms.map(|for_ms| Record::OldAfterPlainWrite { for_ms }))
            .chain(operations.iter().cloned().map(Record::Operation))
            .chain(mapped.iter().cloned().map(Record::Mapped))
            .chain(findings.iter().cloned().map(Record::Finding))
            .chain(generator.iter().copied().map(Record::Generator))
            .chain(doubts.iter().cloned().map(Record::Doubt))
            .chain(notes.iter().cloned().map(Record::Note))
            // Last, so that a file that is cut short has no closing mark.
            .chain(marks.iter().copied().map(Record::Mark))
    }
}
