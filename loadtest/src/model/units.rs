//! Counts and durations, as users write and read them. An error says what to write instead.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

/// A duration with its unit, which may be zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the limit is 30 days".into()),
        Err(_) => Err("write a number and its unit, such as 500ms, 10s or 2m".into()),
    }
}

pub fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).and_then(|duration| {
        (duration >= Duration::from_millis(1)).then_some(duration).ok_or("it must be at least 1ms".into())
    })
}

pub fn parse_positive(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("it must be a number above zero".into())
}

/// "1 read", "3,000 reads"; with an empty noun, the number alone.
pub fn count(number: u64, noun: &str) -> String {
    match (number, noun) {
        (_, "") => thousands(number),
        (1, _) => format!("1 {noun}"),
        _ if noun.ends_with("ry") => format!("{} {}ies", thousands(number), &noun[..noun.len() - 1]),
        _ => format!("{} {noun}s", thousands(number)),
    }
}

/// "a", "a and b", "a, b and 4 more".
pub fn listed(names: &[impl AsRef<str>], most: usize) -> String {
    let shown = if names.len() > most { most - 1 } else { names.len() };
    let mut words: Vec<String> = names[..shown].iter().map(|name| name.as_ref().into()).collect();
    words.extend((shown < names.len()).then(|| format!("{} more", names.len() - shown)));
    let last = words.pop().unwrap_or_default();
    if words.is_empty() { last } else { format!("{} and {last}", words.join(", ")) }
}

pub fn thousands(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

pub fn shown(time: Duration) -> String {
    duration(time.as_secs_f64() * 1000.0)
}

pub fn duration(ms: f64) -> String {
    match ms {
        ..9.95 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        _ => format!("{:.1} s", ms / 1000.0),
    }
}
