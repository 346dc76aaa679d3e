//! One table of text, for a terminal, Markdown or a spreadsheet. In each, a user's text stays text.

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};

use crate::model::plain;

#[derive(serde::Serialize)]
pub struct Sheet {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Columns from this one on are figures, and are set to the right.
    pub first_figure: usize,
}

impl Sheet {
    pub fn terminal(&self) -> String {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header(self.header.iter().map(|text| plain::line(text)));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(|text| plain::line(text))));
        for column in table.column_iter_mut().skip(self.first_figure) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table.trim_fmt()
    }

    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let escaped = |row: &Vec<String>| line(row.iter().map(|text| super::markdown::text(text)).collect());
        let rule = (0..self.header.len()).map(|index| if index < self.first_figure { "---" } else { "--:" });
        let head = escaped(&self.header) + &line(rule.map(Into::into).collect());
        self.rows.iter().map(escaped).fold(head, |table, row| table + &row)
    }

    pub fn csv(&self) -> Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in [&self.header].into_iter().chain(&self.rows) {
            writer.write_record(row.iter().map(|text| inert(text)))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

/// A figure as a spreadsheet can compute with it.
pub fn number(value: f64) -> String {
    if value.is_infinite() { "never".into() } else { value.to_string() }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert(text: &str) -> String {
    let text = plain::line(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sheet(name: &str) -> Sheet {
        Sheet {
            header: vec!["run".into(), "n".into()],
            rows: vec![vec![name.into(), "1".into()]],
            first_figure: 1,
        }
    }

    #[test]
    fn a_formula_is_text_in_a_spreadsheet() {
        for (name, cell) in [("=1+1", "'=1+1"), ("\t@A1", "' @A1"), ("-2,3", "\"'-2,3\""), ("a=b", "a=b")] {
            assert_eq!(sheet(name).csv().unwrap(), format!("run,n\n{cell},1\n"));
        }
    }

    #[test]
    fn markup_is_text_in_markdown() {
        let expected = "| run | n |\n| --- | --: |\n| \\<script\\>\\|\\[a\\](b) \\*c | 1 |\n";
        assert_eq!(sheet("<script>|[a](b)\n*c").markdown(), expected);
    }

    #[test]
    fn an_escape_sequence_does_not_reach_the_terminal() {
        assert!(sheet("a\u{1b}[2Jb").terminal().contains("a [2Jb"));
    }
}
