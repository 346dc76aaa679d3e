//! Puts a picture on the terminal, below what is already there.
//!
//! Ratatui's own inline viewport asks for the cursor's position on standard output, in raw mode, which
//! would spoil `--json` and swallow keys. This moves the cursor by rows and sets no mode that outlasts a
//! frame, so the terminal is in order however the process ends.

use std::fmt::Write;

use ratatui::backend::IntoCrossterm;
use ratatui::buffer::Buffer;
use ratatui::crossterm::Command;
use ratatui::crossterm::cursor::MoveUp;
use ratatui::crossterm::style::{ResetColor, SetForegroundColor};
use ratatui::crossterm::terminal::{BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate};
use ratatui::style::Color;
use ratatui::text::Span;

/// Between frames the cursor rests on an empty line above the picture, where a message can be printed.
/// After the `last` frame it rests below.
pub fn frame(picture: &Buffer, colour: bool, last: bool) -> String {
    let mut text = String::from("\r");
    let _ = BeginSynchronizedUpdate.write_ansi(&mut text);
    for row in picture.content.chunks(picture.area.width.max(1).into()) {
        let _ = write!(text, "{}\r\n", Clear(ClearType::UntilNewLine));
        let used = row.iter().rposition(|cell| cell.symbol() != " ").map_or(0, |last| last + 1);
        let mut ink = Color::Reset;
        let mut column = 0;
        while column < used {
            let cell = &row[column];
            if colour && cell.fg != ink {
                ink = cell.fg;
                let _ = write!(text, "{}", SetForegroundColor(ink.into_crossterm()));
            }
            text.push_str(cell.symbol());
            column += Span::raw(cell.symbol()).width().max(1);
        }
        if ink != Color::Reset {
            let _ = write!(text, "{ResetColor}");
        }
    }
    let _ = write!(text, "{}\r", Clear(ClearType::FromCursorDown));
    if last {
        text.push('\n');
    } else if !picture.area.is_empty() {
        let _ = write!(text, "{}", MoveUp(picture.area.height));
    }
    let _ = EndSynchronizedUpdate.write_ansi(&mut text);
    text
}
