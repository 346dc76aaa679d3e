//! The flags of a scenario's `[cache]` table. Each is read as the field of the same name.

use clap::builder::{PossibleValuesParser, TypedValueParser, ValueParser};
use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use serde_json::Value;

use crate::model::scenario::Tuning;
use crate::model::units::{parse_duration, parse_positive, parse_positive_duration};

const HEADING: &str = "Cache settings (each applies to the strategies that have that part)";

/// The name of a value in the help, and its parser.
type Kind = (&'static str, fn() -> ValueParser);

const TIME: Kind = ("D", || (|text: &str| parse_positive_duration(text).map(|_| Value::from(text))).into());
const TIME_OR_ZERO: Kind = ("D", || (|text: &str| parse_duration(text).map(|_| Value::from(text))).into());
const SWITCH: Kind = ("BOOL", || clap::builder::BoolValueParser::new().map(Value::from).into());
const COUNT: Kind = ("N", || value_parser!(u32).map(Value::from).into());
const BYTES: Kind = ("N", || value_parser!(u64).map(Value::from).into());
const SHARE: Kind = ("SHARE", || (|text: &str| text.parse().map(Value::Number)).into());
const FACTOR: Kind = ("BETA", || (|text: &str| parse_positive(text).map(Value::from)).into());
const ACTION: Kind = ("ACTION", || PossibleValuesParser::new(["fail", "load"]).map(Value::from).into());

const FLAGS: &[(&str, Kind, &str)] = &[
    ("ttl", TIME, "How long a value is fresh [default: 60s]"),
    ("missing-ttl", TIME, "How long a missing row is remembered [default: 5s]"),
    ("sliding", SWITCH, "Let reads prolong a value's life"),
    ("jitter", SHARE, "The share by which lifetimes are spread [default: 0.2; shield 0.1]"),
    ("beta", FACTOR, "How eagerly a value is refreshed early [default: 1]"),
    ("stale-for", TIME, "How long an expired value is still served [default: 60s]"),
    ("lease", TIME, "How long a lock lasts unless it is renewed [default: 10s; shield 1s]"),
    ("lock-wait", TIME_OR_ZERO, "How long a reader waits for another's load [default: 15s; shield 5m]"),
    ("lock-poll", TIME, "How often a waiter looks again [default: 50ms; shield 250ms]"),
    ("on-lock-timeout", ACTION, "What a reader does when that wait runs out [default: fail]"),
    ("max-loads", COUNT, "The most loads at once in one instance [default: the pool, less a twentieth]"),
    (
        "queue-wait",
        TIME_OR_ZERO,
        "How long the queue for those loads stands before newer keys go ahead [default: 500ms]",
    ),
    ("load-deadline", TIME, "When a load is given up [default: 30s]"),
    ("memory-ttl", TIME, "How long process memory keeps a value [default: 30s]"),
    ("memory-capacity", COUNT, "The most entries in process memory [default: 10000]"),
    ("memory-bytes", BYTES, "The most bytes in process memory [default: 64 MiB]"),
    ("memory-lag", TIME, "The longest that an instance may miss another's invalidation [default: 1s]"),
    ("redis-timeout", TIME, "When a Redis command is given up [default: 2s; shield 500ms]"),
    ("warm-every", TIME, "How often the prewarmer loads [default: three quarters of the TTL]"),
    ("flush-every", TIME, "How often queued writes are flushed [default: 100ms]"),
    ("queue-limit", COUNT, "The most keys in the write-behind queue [default: 10000]"),
];

impl Args for Tuning {
    fn augment_args(command: Command) -> Command {
        let flags = FLAGS.iter().map(|&(name, (value, parser), help)| {
            let flag = Arg::new(name).long(name).value_name(value).value_parser(parser());
            flag.help(help).help_heading(HEADING).allow_negative_numbers(true)
        });
        command.args(flags).mut_arg("sliding", |flag| {
            flag.num_args(0..=1).require_equals(true).default_missing_value("true")
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Tuning {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut tuning = Self::default();
        tuning.update_from_arg_matches(matches).map(|()| tuning)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        let field = |name: &str| Some((name.replace('-', "_"), matches.get_one::<Value>(name)?.clone()));
        let given = serde_json::from_value(FLAGS.iter().filter_map(|flag| field(flag.0)).collect());
        let tuned = given.and_then(|given: Self| given.over(self));
        *self = tuned.map_err(|error| clap::Error::raw(ErrorKind::ValueValidation, error))?;
        Ok(())
    }
}
