//! Values with limits. Each has one parser, whether it comes from a flag or from the settings file.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::model::units::{parse_duration, parse_positive, parse_positive_duration};
use crate::subject::app::FreshFor;

/// Makes a type that both clap and serde read from text.
macro_rules! value {
    ($name:ident($inner:ty), $parse:expr) => {
        #[derive(Clone, Copy, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(pub $inner);

        impl FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                Ok(text).and_then($parse).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    };
}

value!(Time(Duration), parse_duration);
value!(PositiveTime(Duration), parse_positive_duration);
value!(Freshness(FreshFor), |text: &str| match text {
    "ttl" => Ok(FreshFor::Ttl),
    _ => parse_positive_duration(text).map(FreshFor::Time).map_err(|why| format!("{why}, or write ttl")),
});
value!(Rate(f64), parse_positive);
value!(WholeRate(u32), |text| within(text, 1..=100_000));
value!(Instances(u16), |text| within(text, 1..=32));
value!(Cores(u16), |text| within(text, 1..=256));
value!(Users(u32), |text| within(text, 2..=100_000));
value!(Queries(u64), |text| within(text, 1..=1_000_000));
value!(HttpStatus(u16), |text| within(text, 200..=599));

fn within<N: FromStr + PartialOrd + Display>(text: &str, range: RangeInclusive<N>) -> Result<N, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("it must be a whole number from {} to {}", range.start(), range.end()))
}
