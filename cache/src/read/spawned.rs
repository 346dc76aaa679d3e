//! Tells which running loader has spawned a task, so that its reads do not wait for the turn that the loader holds.
//!
//! Tokio keeps no parent for a task, but numbers tasks in order. So a task is taken for a loader's if it was made
//! on that loader's runtime while it was being polled. Another thread may have made it just then, so this is only
//! a likelihood.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use tokio::runtime::{self, Handle};
use tokio::task::{Id, LocalSet};

use super::nested::Load;
use crate::lock;

/// A loader's latest polls that made tasks. Any more are likely to be another thread's.
const POLLS_KEPT: usize = 64;

/// The polls under way, by the number before each.
static UNDER_WAY: Mutex<BTreeMap<u64, Watched>> = Mutex::new(BTreeMap::new());
/// The ended polls of running loaders in which tasks were made, each with the number after it.
static ENDED: Mutex<BTreeMap<Span, (u64, Watched)>> = Mutex::new(BTreeMap::new());

/// Sorted by size first, so that a search need not pass many short polls to reach a long one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    /// It covers fewer numbers than twice this power of two.
    size: u32,
    before: u64,
}

#[derive(Clone)]
struct Watched {
    load: Weak<Load>,
    runtime: runtime::Id,
}

impl Watched {
    fn on_this_runtime(&self) -> Option<Arc<Load>> {
        self.load.upgrade().filter(|_| self.runtime == Handle::current().id())
    }
}

/// The polls of one loader, until it is dropped.
pub struct Polls {
    watched: Watched,
    kept: VecDeque<Span>,
}

fn number(task: Id) -> Option<u64> {
    task.to_string().parse().ok()
}

fn present_task() -> Option<u64> {
    number(tokio::task::try_id()?)
}

/// Takes a number with a task that never runs, so that no other thread is woken.
fn next_number() -> Option<u64> {
    number(LocalSet::new().spawn_local(async {}).id())
}

impl Polls {
    pub fn new(load: Weak<Load>) -> Self {
        Self { watched: Watched { load, runtime: Handle::current().id() }, kept: VecDeque::new() }
    }

    pub fn watch<T>(&mut self, poll: impl FnOnce() -> std::task::Poll<T>) -> std::task::Poll<T> {
        let Some(before) = next_number() else { return poll() };
        lock(&UNDER_WAY).insert(before, self.watched.clone());
        let polled = poll();
        if polled.is_pending()
            && let Some(after) = next_number().filter(|after| *after > before + 1)
        {
            let span = Span { size: (after - before).ilog2(), before };
            let mut ended = lock(&ENDED);
            ended.insert(span, (after, self.watched.clone()));
            self.kept.push_back(span);
            if self.kept.len() > POLLS_KEPT {
                self.kept.pop_front().and_then(|oldest| ended.remove(&oldest));
            }
        }
        lock(&UNDER_WAY).remove(&before);
        polled
    }
}

impl Drop for Polls {
    fn drop(&mut self) {
        for span in &self.kept {
            lock(&ENDED).remove(span);
        }
    }
}

/// The loads that have been in one poll since before the present task was made. For a loader that blocks, most
/// such tasks are strangers. Ask this before [`parents`], so that a poll which ends between the two is not missed.
pub fn being_polled() -> Vec<Arc<Load>> {
    let polls = lock(&UNDER_WAY);
    let Some(task) = (!polls.is_empty()).then(present_task).flatten() else { return Vec::new() };
    polls.range(..task).filter_map(|(_, watched)| watched.on_this_runtime()).collect()
}

/// The running loads in whose ended polls the present task was made, the likeliest first.
pub fn parents() -> Vec<Arc<Load>> {
    let polls = lock(&ENDED);
    let Some((longest, _)) = polls.last_key_value() else { return Vec::new() };
    let Some(task) = present_task() else { return Vec::new() };
    let within_reach = (1..=longest.size).flat_map(|size| {
        polls.range(Span { size, before: task.saturating_sub(2 << size) }..Span { size, before: task }).rev()
    });
    within_reach
        .filter(|(_, (after, _))| task < *after)
        .filter_map(|(_, (_, watched))| watched.on_this_runtime())
        .collect()
}
