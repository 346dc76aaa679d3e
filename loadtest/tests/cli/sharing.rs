//! Shares this machine among the tests. Most only wait, so many go at once; those that time a query that uses the
//! CPU go alone. A test keeps its place until its thread ends.

use std::cell::RefCell;
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread;

static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    static SHARED: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
    static WHOLE: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Waits while another test has the machine alone. Whatever starts a server or a busy program calls this.
pub fn share() {
    if needs_a_place() && SHARED.with_borrow(Option::is_none) {
        SHARED.set(Some(MACHINE.read().unwrap()));
    }
}

/// Waits for the tests that are under way, and keeps others from starting anything.
pub fn alone() {
    if needs_a_place() {
        SHARED.set(None);
        WHOLE.set(Some(MACHINE.write().unwrap()));
    }
}

/// A test's thread is named by its path. The threads that it starts use its place, or they would wait for it.
fn needs_a_place() -> bool {
    thread::current().name().is_some_and(|name| name.contains("::")) && WHOLE.with_borrow(Option::is_none)
}
