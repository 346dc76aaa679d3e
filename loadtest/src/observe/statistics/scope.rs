//! What is being counted, and what this role and this server let us count it with.

use crate::net::sql::text as sql_text;

/// Each of our own statements holds this.
pub const OURS: &str = "/* stampede observer */";
pub const HIDDEN: &str = "<insufficient privilege>";

pub struct Scope {
    /// Without it, every statement matches.
    pub wanted: Option<String>,
    pub role: String,
    /// The query for `pg_stat_statements`, where that works.
    pub statements: Option<String>,
}

impl Scope {
    /// Whether `pg_stat_statements` is there, and could hold the wanted text.
    pub fn has_totals(&self) -> bool {
        self.statements.is_some() && !self.wanted.as_deref().is_some_and(sql_text::has_constant)
    }

    pub fn grant(&self) -> String {
        format!("connect as the application's role, or run `GRANT pg_read_all_stats TO {}`", self.role)
    }

    pub fn matches(&self, text: &str) -> bool {
        is_legible(text) && self.wanted.as_ref().is_none_or(|wanted| sql_text::matches(text, wanted))
    }
}

pub fn is_legible(text: &str) -> bool {
    !text.is_empty() && text != HIDDEN && !text.contains(OURS)
}
