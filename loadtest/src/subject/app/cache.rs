//! Empties the service's cache, and keeps what a request needs and cannot make again, such as sessions.

use std::collections::HashSet;

use anyhow::Result;

use super::Stage;
use super::keyspace::Saved;
use super::map::Page;
use super::traffic::Trace;
use crate::model::history::Part;
use crate::net::resp::Key;

/// A shorter value could be in any key's name by chance.
const SHORTEST_SESSION_ID: usize = 12;

/// What is known of the keys in Redis. Those that the service has never touched stay, since no page reads them.
#[derive(Default)]
pub struct Keys {
    /// Written since the cache was last emptied.
    dirty: HashSet<Key>,
    /// Written as a process started, and not by a request.
    standing: HashSet<Key>,
    /// Written by signing in.
    sessions: HashSet<Key>,
    /// Shown by experiment to be the cache's, whoever wrote them first.
    cached: HashSet<Key>,
    /// As they were once the service had come to trust them.
    versions: Saved,
}

impl Stage<'_> {
    /// What the servers have seen since the last call.
    pub async fn trace(&self) -> Result<Trace> {
        self.keyspace.catch_up().await?;
        Ok(self.tap.take())
    }

    /// Returns the keys that `work` wrote first.
    async fn written_by<T>(&self, work: impl Future<Output = T>) -> Result<(T, HashSet<Key>)> {
        self.note_writes().await?;
        let done = work.await;
        self.keyspace.catch_up().await?;
        let mut written = self.tap.take_written();
        written.retain(|key| !self.keys.borrow().dirty.contains(key));
        Ok((done, written))
    }

    pub(super) async fn starting<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (done, written) = self.written_by(work).await?;
        // A service may write them again whenever it connects anew.
        self.background.borrow_mut().keys.extend(written.iter().cloned());
        self.keys.borrow_mut().standing.extend(written);
        done
    }

    pub(super) async fn signing_in<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let (done, written) = self.written_by(work).await?;
        self.keys.borrow_mut().sessions.extend(written);
        Ok(done)
    }

    async fn note_writes(&self) -> Result<()> {
        self.keyspace.catch_up().await?;
        self.keys.borrow_mut().dirty.extend(self.tap.take_written());
        Ok(())
    }

    pub(super) fn note_cached(&self, keys: Vec<Key>) {
        self.keys.borrow_mut().cached.extend(keys);
    }

    pub(super) fn is_cached(&self, key: &Key) -> bool {
        self.keys.borrow().cached.contains(key)
    }

    /// Whether it came from somewhere other than a request for a page.
    pub(super) fn must_keep(&self, key: &Key) -> bool {
        let keys = self.keys.borrow();
        !keys.cached.contains(key)
            && (keys.standing.contains(key) || keys.sessions.contains(key) || self.tap.was_inherited(key))
    }

    pub(super) fn is_a_session(&self, key: &Key) -> bool {
        let mut given = self
            .sessions
            .iter()
            .flat_map(|session| &session.secrets)
            .filter(|it| it.len() >= SHORTEST_SESSION_ID);
        self.must_keep(key)
            && given.any(|secret| memchr::memmem::find(&key.name, secret.as_bytes()).is_some())
    }

    pub(super) fn part_of(&self, page: &Page, key: &Key) -> (Part, Option<usize>) {
        let is_a_session = self.must_keep(key) && self.keys.borrow().sessions.contains(key);
        if is_a_session || self.is_a_session(key) { (Part::Session, None) } else { page.part_of(key) }
    }

    pub(super) async fn keep_versions(&self, versions: Vec<&Key>) -> Result<()> {
        let saved = self.keyspace.save(versions).await?;
        self.keys.borrow_mut().versions = saved;
        Ok(())
    }

    pub(super) fn is_a_version(&self, key: &Key) -> bool {
        self.keys.borrow().versions.contains_key(key)
    }

    pub(super) async fn lose_versions(&self) -> Result<()> {
        let versions: Vec<Key> = self.keys.borrow().versions.keys().cloned().collect();
        self.keyspace.delete(&versions).await
    }

    pub async fn empty_cache(&self) -> Result<()> {
        self.note_writes().await?;
        let dirty = std::mem::take(&mut self.keys.borrow_mut().dirty);
        let mut doomed: Vec<Key> = dirty.into_iter().filter(|key| !self.must_keep(key)).collect();
        doomed.extend(self.keys.borrow().cached.iter().cloned());
        self.keyspace.delete(&doomed).await
    }

    /// Of the keys that were written since the cache was emptied. Returns whether there were any.
    pub(super) async fn evict(&self, is_doomed: impl Fn(&Key) -> bool) -> Result<bool> {
        self.note_writes().await?;
        let doomed: Vec<Key> = self
            .keys
            .borrow()
            .dirty
            .iter()
            .filter(|key| is_doomed(key) && !self.must_keep(key))
            .cloned()
            .collect();
        self.keyspace.delete(&doomed).await?;
        Ok(!doomed.is_empty())
    }

    /// Empties all but the version keys, since some services distrust every value for a while after making those.
    pub async fn warm_up_from_nothing(&self) -> Result<()> {
        self.empty_cache().await?;
        let versions = self.keys.borrow().versions.clone();
        self.keyspace.restore(&versions).await
    }

    /// Sessions outlive even this, or the users could not be told apart.
    pub(super) async fn empty_as_by_a_restart(&self) -> Result<()> {
        let standing = std::mem::take(&mut self.keys.borrow_mut().standing);
        self.keys.borrow_mut().dirty.extend(standing);
        self.empty_cache().await?;
        self.keyspace.forget_scripts().await
    }
}
