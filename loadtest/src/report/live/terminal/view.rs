//! Lays a scene out as a picture: a heading, a chart for each figure, and one time axis under them.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Sparkline, Widget};

use super::scene::{STEP, Scene, Step};
use crate::model::history::{Micros, SECOND};
use crate::model::plain;
use crate::model::units::thousands;

const LEGEND: u16 = 26;
const WIDEST: u16 = 186;
/// The heading, the axis and its labels.
const FRAME: u16 = 3;

struct Chart {
    title: &'static str,
    figures: [String; 2],
    value: fn(&Step) -> u64,
    /// The least value that fills the chart, so that one query does not look like a flood.
    full: u64,
    colour: Color,
}

pub fn render(scene: &Scene, now: Micros, width: u16, height: u16) -> Buffer {
    let charts = charts(scene);
    let width = width.min(WIDEST);
    let rows = (height.saturating_sub(FRAME) / charts.len() as u16).min(4);
    if rows < 2 || width < LEGEND + 20 {
        let mut picture = Buffer::empty(Rect::new(0, 0, width, 1));
        Line::from(scene.line(now, scene.steps.len().saturating_sub(1))).render(picture.area, &mut picture);
        return picture;
    }
    let mut picture = Buffer::empty(Rect::new(0, 0, width, FRAME + rows * charts.len() as u16));
    heading(scene, now).render(Rect::new(0, 0, width, 1), &mut picture);
    let span = Span::of(scene, width - LEGEND);
    for (chart, top) in charts.iter().zip((1..).step_by(rows.into())) {
        draw(chart, scene, &span, Rect::new(0, top, width, rows), &mut picture);
    }
    axis(scene, &span, &mut picture);
    picture
}

fn heading(scene: &Scene, now: Micros) -> Line<'static> {
    let header = &scene.header;
    let words = [header.strategy.as_deref().unwrap_or_default(), &header.scenario];
    let title = words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" · ");
    Line::from(vec![plain::line(&format!("{title:<24}  ")).into(), plain::line(&scene.phase(now)).yellow()])
}

fn charts(scene: &Scene) -> Vec<Chart> {
    let last = scene.steps.last().copied().unwrap_or_default();
    let peak = |value: fn(&Step) -> u64| thousands(scene.steps.iter().map(value).max().unwrap_or(0));
    let level = |title, value: fn(&Step) -> u64, second: String, full, colour| {
        let figures = [format!("{} now, peak {}", thousands(value(&last)), peak(value)), second];
        Chart { title, figures, value, full, colour }
    };
    let size = scene.header.pool_size.map(u64::from);
    let mut charts = Vec::new();
    if scene.sees_origin() {
        let total = scene.origin_total();
        let full = size.unwrap_or(10);
        charts.push(level("Origin queries", |step| step.running, total, full, Color::Magenta));
    }
    if let Some(size) = size {
        charts.push(level("Pool in use", |step| step.in_use, format!("of {size}"), size, Color::Cyan));
        charts.push(level("Waiting for the pool", |step| step.waiting, String::new(), size, Color::Yellow));
    }
    let figures = [format!("{} failed", thousands(scene.failed)), format!("{} ok", thousands(scene.ok))];
    charts.push(Chart { title: "Errors", figures, value: |step| step.failed, full: 10, colour: Color::Red });
    charts
}

/// The steps on show. Columns widen as the run goes on, up to a second, and then the charts scroll.
struct Span {
    first: usize,
    per_column: usize,
    columns: u16,
}

impl Span {
    fn of(scene: &Scene, columns: u16) -> Self {
        let per_column = scene.steps.len().div_ceil(columns.into()).clamp(1, 4);
        let hidden = scene.steps.len().div_ceil(per_column).saturating_sub(columns.into());
        Self { first: hidden * per_column, per_column, columns }
    }

    fn column(&self, at: Micros) -> Option<u16> {
        let step = usize::try_from(at / STEP).ok()?.checked_sub(self.first)?;
        u16::try_from(step / self.per_column).ok().filter(|column| *column < self.columns)
    }
}

fn draw(chart: &Chart, scene: &Scene, span: &Span, area: Rect, picture: &mut Buffer) {
    let legend =
        [chart.title.fg(chart.colour), chart.figures[0].as_str().into(), chart.figures[1].as_str().into()];
    // A tall chart keeps its top row empty, as a gap.
    let gap = u16::from(area.height > 3);
    for (line, y) in legend.into_iter().zip(area.y + gap..area.bottom()) {
        line.render(Rect::new(0, y, LEGEND - 2, 1), picture);
    }
    let plot = Rect::new(LEGEND, area.y + gap, span.columns, area.height - gap);
    let columns = scene.steps[span.first..].chunks(span.per_column);
    let values: Vec<u64> = columns.map(|steps| steps.iter().map(chart.value).max().unwrap_or(0)).collect();
    let full = values.iter().copied().fold(chart.full.max(1), u64::max);
    // Rounded up, so that only zero is drawn as nothing.
    let eighths = u64::from(plot.height) * 8;
    let bars = values.iter().map(|value| (value * eighths).div_ceil(full));
    Sparkline::default().data(bars).max(eighths).fg(chart.colour).render(plot, picture);
    for column in (0..values.len()).filter(|column| values[*column] == 0) {
        picture[(LEGEND + column as u16, plot.bottom() - 1)].set_symbol("_").set_fg(Color::DarkGray);
    }
}

fn axis(scene: &Scene, span: &Span, picture: &mut Buffer) {
    let rule = picture.area.bottom() - 2;
    let labels = picture.area.bottom() - 1;
    let mut write = |column: u16, y, text: &str, colour| {
        let text = plain::line(text);
        text.fg(colour).render(Rect::new(LEGEND + column, y, span.columns - column, 1), picture);
    };
    write(0, rule, &"─".repeat(span.columns.into()), Color::DarkGray);
    let every = 5 * span.per_column as i64;
    let from = span.first as i64 * STEP / SECOND / every * every;
    for second in (from..).step_by(every as usize).take(usize::from(span.columns) / 20 + 2) {
        if let Some(column) = span.column(second * SECOND).filter(|column| column + 6 <= span.columns) {
            write(column, rule, &format!("┴{second}s"), Color::DarkGray);
        }
    }
    let trigger = scene.trigger.map(|at| (at, &scene.header.trigger));
    let mut marks: Vec<_> = scene.faults.iter().map(|(at, label)| (*at, label)).chain(trigger).collect();
    marks.sort();
    let mut next = span.columns + 1;
    for (at, label) in marks.into_iter().rev() {
        let Some(column) = span.column(at).filter(|column| *column < next) else { continue };
        write(column, labels, &shortened(format!("▲ {label}"), next - column - 1), Color::Yellow);
        next = column;
    }
}

/// The mark itself always stays.
fn shortened(label: String, room: u16) -> String {
    match usize::from(room) {
        room if label.chars().count() <= room => label,
        ..5 => "▲".into(),
        room => label.chars().take(room - 1).chain(['…']).collect(),
    }
}
