//! Exit statuses.

use crate::model::error::BadInput;
use crate::model::summary::{Checked, Summary, Verdict};

/// In order of precedence, so the status of several runs is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Held = 0,
    RequirementFailed = 1,
    BadInput = 2,
    /// The run could not be made, or is inconclusive.
    Unproven = 3,
}

impl Status {
    pub fn of(summary: &Summary) -> Self {
        if summary.required().any(Checked::failed) {
            Self::RequirementFailed
        } else if summary.result == Verdict::Inconclusive || summary.required().any(|it| !it.proven) {
            Self::Unproven
        } else {
            Self::Held
        }
    }

    pub fn of_error(error: &anyhow::Error) -> Self {
        if error.downcast_ref::<BadInput>().is_some() { Self::BadInput } else { Self::Unproven }
    }
}
