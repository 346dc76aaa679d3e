//! Plain data that every other part shares.

pub mod cause;
pub mod error;
pub mod history;
pub mod limit;
pub mod map;
pub mod names;
pub mod pace;
pub mod plain;
pub mod premise;
pub mod scenario;
pub mod secrets;
pub mod summary;
pub mod term;
pub mod units;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: a panic already stops the run, and its clean-up must still get at the data.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An enum whose variants each have one name, in files, reports and metrics alike.
macro_rules! named {
    ($(#[$about:meta])* pub enum $kind:ident { $($(#[$note:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $kind { $($(#[$note])* #[serde(rename = $name)] $variant,)* }

        impl $kind {
            #[allow(dead_code)]
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            #[allow(dead_code)]
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}
pub(crate) use named;
