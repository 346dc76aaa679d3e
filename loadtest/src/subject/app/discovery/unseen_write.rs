//! Says why a plain write did not show, from its traffic and that of the readers who followed it.

use super::write::Tries;
use crate::model::cause::{CauseKind, Finding};
use crate::model::units::listed;
use crate::net::resp::Use;
use crate::subject::app::Stage;
use crate::subject::app::map::{Holder, Page};
use crate::subject::app::traffic::{SignalKind, Touch};

const NAMED: usize = 4;

pub(super) fn cause(stage: &Stage, page: &Page, holders: &[Holder], tries: &Tries) -> Option<Finding> {
    let Tries { writer, writing, reading, last, .. } = tries;
    let shown = stage.shown();
    let touches = || writing.touches.iter().chain(&reading.touches).filter(|touch| Some(touch.at) > *last);
    let changes = || touches().filter(|touch| usize::from(touch.node) == *writer && !touch.access.looks());
    let mut told: Vec<String> =
        changes().map(|it| format!("{} `{}`", it.access.command, shown.key(it.key()))).collect();
    for signal in writing.signals.iter().filter(|signal| Some(signal.at) > *last) {
        if let SignalKind::Announce(channel, _) = &signal.kind {
            told.push(format!("PUBLISH `{}`", shown.key(channel)));
        }
    }
    told.extend(writing.statements.iter().any(|sent| sent.statement().is("notify")).then(|| "NOTIFY".into()));
    told.dedup();
    let told = if told.is_empty() {
        "sent no invalidation or message".into()
    } else {
        format!("sent {}", listed(&told, NAMED))
    };
    let write = format!("With no other traffic, instance {writer} took a write, and {told}.");

    let of_entry = |place: usize| {
        let entry = &page.entries[place];
        let is_its = |touch: &&Touch| page.entry_of(touch.key()) == Some(place);
        let is_filled =
            |form| reading.statements.iter().any(|sent| Some(sent.at) > *last && sent.form == form);
        let was_filled =
            entry.statements().iter().any(|sent| is_filled(sent.form) && !page.uncached.has(sent.form));
        let look = touches().filter(is_its).rfind(|touch| touch.node == 0 && touch.access.looks());
        let was_changed = |look: &Touch| {
            touches().any(|it| it.key() == look.key() && matches!(it.access.how, Use::Remove | Use::Store))
        };
        let (kind, seen) = match look {
            None if entry.is_in_memory()
                && !was_filled
                && touches().filter(is_its).all(|it| it.node != 0) =>
            {
                (
                    CauseKind::MemoryNotInvalidated,
                    format!(
                        "Instance 0 went on serving the old value, and asked neither Redis nor Postgres for {}.",
                        entry.id
                    ),
                )
            }
            Some(look) if !was_changed(look) && !was_filled => (
                CauseKind::NotInvalidated,
                format!(
                    "Instance 0 went on reading `{}`, which nothing had deleted or replaced.",
                    shown.key(look.key())
                ),
            ),
            _ => return None,
        };
        Some(Finding::new(kind, format!("{write} {seen}")).of_entry(&entry.id))
    };
    // An outer entry that stays hides whatever became of those within it.
    let outwards =
        holders.iter().flat_map(|it| page.entries[it.entry].within.iter().rev().copied().chain([it.entry]));
    outwards.into_iter().find_map(of_entry)
}
