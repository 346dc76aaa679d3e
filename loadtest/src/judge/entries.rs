//! A result for each entry of a page, and what follows for the page: it loses if any entry does, and it passes only
//! if all that it did is accounted for.

use super::{audit, premise};
use crate::model::history::{Doubt, EntryCount, History, passing_count};
use crate::model::summary::{Checked, EntryResult, Summary, Verdict};
use crate::model::term::{Measure, Term};
use crate::model::units::{count, duration, listed, thousands};

/// Of those that are left over, so many are named in the reason.
const NAMED: usize = 2;

/// How the run came out by its terms, which are about the aimed entry and the page's users.
pub(super) struct ByTerms<'a> {
    pub is_lost: bool,
    pub checked: &'a [Checked],
    pub doubts: &'a [Doubt],
}

#[derive(Default)]
pub(super) struct Judged {
    pub results: Vec<EntryResult>,
    /// Harm that breaks no term by its figure.
    pub harm: Option<String>,
    pub doubts: Vec<Doubt>,
}

impl Judged {
    pub fn is_lost(&self) -> bool {
        self.harm.is_some() || self.results.iter().any(|entry| entry.decides && entry.result == Verdict::Lost)
    }
}

pub(super) fn judge(history: &History, by_terms: &ByTerms) -> Judged {
    let rules = &history.header.rules;
    let limits_fills = Term::all(&rules.survive).any(|term| term.measure() == Measure::Queries);
    let limit = limits_fills.then(|| passing_count(0, &rules.survive));
    let is_void = by_terms.doubts.iter().any(|doubt| doubt.of_generator);
    let is_over = |entry: &EntryCount| {
        !is_void && limit.is_some_and(|limit| entry.at_least.saturating_sub(entry.refreshes) > limit)
    };
    let harm = unfigured_harm(history).filter(|_| !is_void);
    // Another entry's stampede makes the whole page slow.
    let is_only_slow =
        by_terms.checked.iter().filter(|it| it.failed()).all(|it| it.term.measure() == Measure::Latency);
    let is_anothers = is_only_slow && history.entries.iter().any(|entry| !entry.is_aimed && is_over(entry));
    let has_aim_lost = harm.is_some() || (by_terms.is_lost && !is_anothers);

    let is_stale = by_terms.checked.iter().any(|it| it.failed() && it.term.measure() == Measure::Freshness);
    let harmed = if is_stale { "got an old value" } else { "were harmed" };

    // The old value may have come from another entry than the aimed one.
    let culprit = (is_stale || history.old_after_plain_write_ms.is_some())
        .then(|| audit::stale_entry(history))
        .flatten();
    let culprit = culprit.filter(|id| history.entries.iter().all(|entry| entry.id != *id));

    let mut judged = Judged { harm, ..Judged::default() };
    for entry in &history.entries {
        if judged.results.iter().any(|known| known.id == entry.id) {
            continue;
        } else if let Some(id) = culprit.clone().filter(|_| entry.is_aimed) {
            let reason = "its users got an old value".into();
            let fills = history.mapped.iter().find(|it| it.id == id).map_or(0, |it| it.fills);
            judged.results.push(EntryResult { id, result: Verdict::Lost, fills, reason, decides: true });
            continue;
        }
        let filled = format!("it was filled {}", count(entry.at_least, "time"));
        let shared_doubt =
            by_terms.doubts.iter().find(|doubt| entry.is_aimed || is_void || history.doubts.contains(doubt));
        let doubt = shared_doubt.cloned().or_else(|| own_doubt(history, entry, limit?));
        let (result, reason) = match doubt {
            _ if is_over(entry) => {
                (Verdict::Lost, format!("{filled} where {} would do", thousands(limit.unwrap_or(0))))
            }
            _ if entry.is_aimed && has_aim_lost => {
                (Verdict::Lost, format!("{filled}, and its users {harmed}"))
            }
            _ if !entry.was_missing && entry.at_least == 0 => {
                (Verdict::NotApplicable, "it did not expire".into())
            }
            _ if !entry.has_sql => {
                (Verdict::Inconclusive, "it has no SQL behind it, so it cannot be proved safe".into())
            }
            Some(doubt) => {
                let is_new = entry.decides && !by_terms.doubts.contains(&doubt);
                judged.doubts.extend(is_new.then(|| doubt.clone()));
                (Verdict::Inconclusive, doubt.problem)
            }
            None => (Verdict::Survived, filled),
        };
        let decides = entry.decides && (entry.has_sql || result == Verdict::Lost);
        judged.results.push(EntryResult {
            id: entry.id.clone(),
            result,
            fills: entry.at_least,
            reason,
            decides,
        });
    }
    judged.doubts.extend(left_over(history));
    judged
}

/// Comes before any other doubt, since no premise about a query can hold either.
pub(super) fn without_sql(history: &History) -> Option<Doubt> {
    (!history.entries.is_empty() && history.entries.iter().all(|entry| !entry.has_sql)).then(|| {
        Doubt::new(
            "no entry of this page has SQL behind it, so none can be proved safe",
            "audit a page that caches a query, or accept this scenario",
        )
    })
}

fn own_doubt(history: &History, entry: &EntryCount, limit: u64) -> Option<Doubt> {
    let id = &entry.id;
    match entry.at_most {
        None => history.origin_count.as_ref().and_then(|count| count.gap.clone()).or_else(|| {
            Some(Doubt::new(
                format!("the fills of {id} cannot be told from the page's other statements"),
                TELL_APART,
            ))
        }),
        Some(most) if most > limit => Some(Doubt::new(
            format!("{id} may have been filled {}, or another entry was", count(most, "time")),
            TELL_APART,
        )),
        Some(0) if !entry.is_aimed => Some(Doubt::new(
            format!("the fill of {id} was not seen, though its keys were missing"),
            "check that the page needs it on every cold request, or name the entry that matters with --match",
        )),
        Some(0) => None,
        Some(_) => entry.doubt.clone(),
    }
}

const TELL_APART: &str = "name the entry that matters with --match, or accept this one";

fn unfigured_harm(history: &History) -> Option<String> {
    let old = history
        .old_after_plain_write_ms
        .map(|ms| format!("after a plain write, the old value was still served {} later", duration(ms)));
    let found = || history.findings.iter().find_map(|finding| finding.harm.clone());
    old.or_else(|| premise::never_filled_again(history)).or_else(found)
}

fn left_over(history: &History) -> Option<Doubt> {
    let named = history.left_over.get(..NAMED).unwrap_or(&history.left_over);
    let more = history.left_over.len() - named.len();
    let more = if more > 0 { format!(", and {more} more") } else { String::new() };
    (!named.is_empty()).then(|| {
        Doubt::new(
            format!("the page did work that belongs to none of its entries: {}{more}", named.join(", and ")),
            "name the entry that matters with --match, to judge it alone",
        )
    })
}

/// Adds the entries to an account of the aimed one. It names the costliest loser, and those that survived.
pub(super) fn reason(history: &History, summary: &Summary, account: String) -> String {
    let ids = |result| {
        summary.entries.iter().filter(move |entry| entry.result == result).map(|entry| entry.id.as_str())
    };
    let loser = summary
        .entries
        .iter()
        .zip(&history.entries)
        .find(|(entry, _)| entry.decides && entry.result == Verdict::Lost);
    let account = match loser {
        Some((entry, counted))
            if !counted.is_aimed
                || (summary.broken().next().is_none() && unfigured_harm(history).is_none()) =>
        {
            format!("{} lost: {}", entry.id, entry.reason)
        }
        _ if summary.result == Verdict::Lost && summary.broken().next().is_none() => {
            unfigured_harm(history).unwrap_or(account)
        }
        Some((entry, _)) if summary.entries.len() > 1 => format!("{} lost: {account}", entry.id),
        _ => account,
    };
    let lost = ids(Verdict::Lost).filter(|id| loser.is_none_or(|(loser, _)| loser.id != *id));
    let others = [("lost too", lost.collect::<Vec<_>>()), ("survived", ids(Verdict::Survived).collect())];
    let others = others.into_iter().filter(|(_, ids)| !ids.is_empty() && summary.entries.len() > 1);
    others.fold(account, |said, (verb, ids)| {
        let verb = if loser.is_none() { verb.trim_end_matches(" too") } else { verb };
        format!("{said}; {} {verb}", listed(&ids, 3))
    })
}
