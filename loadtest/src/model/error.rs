//! The kind of error that is the user's to mend.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(String);

/// An error that exits with status 2, whatever context is added to it.
pub fn bad_input(message: impl Display) -> anyhow::Error {
    BadInput(format!("{message:#}")).into()
}
