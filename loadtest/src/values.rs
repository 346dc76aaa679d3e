//! Parsers for flag values, whose errors say what to write instead.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

/// A duration with its unit, which may be zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the limit is 30 days".into()),
        Err(_) => Err("write a number and its unit, such as 500ms, 10s or 2m".into()),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|duration| {
        (duration >= Duration::from_millis(1)).then_some(duration).ok_or("it must be at least 1ms".into())
    })
}

pub fn positive(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("it must be a number above zero".into())
}
