use super::*;
use crate::model::history::Fault;
use crate::report::live::sample_run::{END, batches, header};

fn scene_at(header: &Header, until: Micros) -> Scene {
    let mut scene = Scene::new(header);
    for (now, records) in batches().into_iter().filter(|(now, _)| *now <= until) {
        scene.add(now, &records);
        scene.advance(now - BEHIND);
    }
    scene
}

fn text(scene: &Scene, now: Micros, width: u16, height: u16) -> String {
    let picture = view::render(scene, now, width, height);
    let rows = picture.content.chunks(width.max(1).into());
    let line = |row: &[ratatui::buffer::Cell]| row.iter().map(|cell| cell.symbol()).collect::<String>();
    rows.map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

#[test]
fn it_counts_down_to_the_trigger_and_then_up() {
    let phase = |now| scene_at(&header(), now).phase(now);
    assert_eq!([phase(SECOND / 2), phase(3 * SECOND)], ["expiry in 1.5 s", "1.0 s after expiry"]);
}

#[test]
fn the_charts_show_a_spike_of_a_millisecond() {
    let mut scene = scene_at(&header(), END);
    scene.finish(END);
    assert_eq!(text(&scene, END, 60, 22), include_str!("picture.txt"));
}

#[test]
fn a_plain_line_has_the_peaks_since_the_last() {
    let scene = scene_at(&header(), END);
    assert_eq!(
        scene.line(END, 0),
        "4.0 s after expiry: pool 20/20, 1,234 waiting; origin queries 12 running, 13 in all; 500 ok, 999 failed"
    );
    assert!(scene.line(END, 20).contains("pool 1/20, 0 waiting; origin queries 0 running"));
}

#[test]
fn the_picture_fits_any_terminal_however_long_the_run() {
    let mut scene = scene_at(&header(), END);
    for now in [END, 3600 * SECOND] {
        scene.advance(now);
        for (width, height) in
            [0, 1, 45, 46, 79, 500].into_iter().flat_map(|w| [0, 10, 11, 70].map(|h| (w, h)))
        {
            let area = view::render(&scene, now, width, height).area;
            assert!(area.width <= width && area.height <= height.max(1));
        }
    }
}

#[test]
fn a_frame_sets_no_lasting_mode_and_no_colour_unless_asked() {
    let mut scene = scene_at(&Header { scenario: "a\x1b[?25l".into(), ..header() }, END);
    let fault = Fault { at: SECOND, kind: "kill".into(), label: "\x1b[?1049h".into(), repair: false };
    scene.add(END, &[Record::Fault(fault)]);
    let frame = screen::frame(&view::render(&scene, END, 79, 22), false, false);
    let code = |rest: &str| rest.split_inclusive(char::is_alphabetic).next().unwrap().to_owned();
    let mut codes: Vec<String> = frame.split('\x1b').skip(1).map(code).collect();
    codes.dedup();
    assert_eq!(codes, ["[?2026h", "[K", "[J", "[19A", "[?2026l"]);
    assert_eq!(frame.matches('\n').count(), 19);
}
