//! Shows a run on standard error: moving charts on a terminal, and plain lines anywhere else.

mod scene;
mod screen;
#[cfg(test)]
mod tests;
mod view;

use std::io::Write;

use crate::host::progress;
use crate::model::history::{Header, Micros, Record, SECOND, Watcher};
use scene::Scene;

/// How far the charts run behind the clock, so that records are drawn at their own time.
const BEHIND: Micros = SECOND / 5;

pub fn watcher(header: &Header) -> Box<dyn Watcher> {
    let scene = Scene::new(header);
    if progress::can_draw() {
        let colour = std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
        Box::new(Charts { scene, colour, now: 0 })
    } else {
        Box::new(Lines { scene, told: 0 })
    }
}

struct Charts {
    scene: Scene,
    colour: bool,
    now: Micros,
}

impl Charts {
    fn draw(&self, last: bool) {
        let (columns, rows) = ratatui::crossterm::terminal::size().unwrap_or_default();
        let (columns, rows) = if columns == 0 || rows == 0 { (80, 24) } else { (columns, rows) };
        let picture = view::render(&self.scene, self.now, columns - 1, rows.saturating_sub(2));
        let _ = std::io::stderr().write_all(screen::frame(&picture, self.colour, last).as_bytes());
    }
}

impl Watcher for Charts {
    fn see(&mut self, now: Micros, records: &[Record]) {
        self.now = now;
        self.scene.add(now, records);
        if self.scene.advance(now - BEHIND) {
            self.draw(false);
        }
    }

    fn finish(&mut self) {
        self.scene.finish(self.now);
        // Unless it is drawn as the last, the next step takes its place.
        self.draw(!progress::is_quiet());
    }
}

struct Lines {
    scene: Scene,
    /// How many of the scene's steps have been told of.
    told: usize,
}

impl Watcher for Lines {
    fn see(&mut self, now: Micros, records: &[Record]) {
        self.scene.add(now, records);
        self.scene.advance(now - BEHIND);
        // Every 2 s at first, then ever less often, so that an hour's soak does not flood a log.
        if self.scene.steps.len() - self.told >= (self.told / 10).max(8) {
            progress::step(self.scene.line(now, self.told));
            self.told = self.scene.steps.len();
        }
    }
}
