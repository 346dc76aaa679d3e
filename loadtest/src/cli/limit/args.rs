//! The flags of `limit`. Most are those of `audit` and of `run`, and are handed on to the parsers of those.

use std::path::PathBuf;

use clap::{Arg, Args, Command};

use crate::cli::audit::AuditArgs;
use crate::cli::compare::strategy;
use crate::cli::export::ExportArgs;
use crate::cli::given::{self, Given};
use crate::cli::plan::Settings;
use crate::cli::value::{PositiveTime, WholeRate};
use crate::cli::watch::WatchArgs;
use crate::judge::limit::requirement;
use crate::model::scenario::FaultKind;
use crate::model::term::Term;

const AFTER_HELP: &str = "\
Examples:
  stampede limit --strategy naive --strategy shield
  stampede limit --start ./serve --path '/products/{1..2000}' --origin-cores 4 --query-time 40ms
  stampede limit --paths access.log --at 400      one trial, with the rest in stampede.toml

In a folder that has stampede.toml, it tests that service unless you give --strategy.

Exit status: 0 every requirement held, 1 one failed or the trial of --at did, 2 bad input, 3 the trials left it open.";

const RESULTS: &str = "Results";
const THEIRS: &str = "A service of your own, as for audit";
const OURS: &str = "Our service";
const EITHER: &str = "Either service (the scenario gives the defaults)";

const OF_EITHER: [&str; 8] =
    ["instances", "query-time", "timeout", "retries", "backoff", "slo", "seed", "backend"];
const OF_THEIRS: [&str; 22] = [
    "settings",
    "start",
    "image",
    "worker",
    "setup",
    "trust-settings",
    "schema",
    "env",
    "health",
    "start-timeout",
    "cache",
    "match",
    "path",
    "paths",
    "crawl",
    "method",
    "header",
    "body",
    "body-file",
    "ok-status",
    "expect",
    "origin-cores",
];
/// The search decides these, or has flags of its own for them.
const NOT_OF_OURS: [&str; 6] =
    ["rate", "duration", "recovery-wait", "origin-budget", "small", "prometheus-url"];
/// Where their meaning differs from that under `audit` or `run`.
const HELP: [(&str, &str); 6] = [
    ("path", "Pages, such as '/products/{1..2000}'; may be repeated"),
    ("paths", "Pages and their popularity, from a list, an access log or a HAR file"),
    ("match", "Text in a statement of the only entry whose fills cost the origin"),
    ("origin-cores", "The cores that fills share [default: the scenario's, which is 1]"),
    ("query-time", "How long a fill needs one of the origin's cores"),
    ("slo", "The slowest answer that is a good one"),
];

const FAULTS: [&str; 4] = ["invalidate-all", "lose-entries", "kill-redis", "restart-instances"];

#[derive(Args)]
#[command(after_help = AFTER_HELP, args_override_self = true, args(borrowed()))]
pub struct LimitArgs {
    /// A built-in scenario or a TOML file, whose steady rate is varied
    #[arg(value_name = "SCENARIO", default_value = "cache-loss")]
    pub scenario: String,
    /// A strategy of our service; may be repeated [default: naive and shield]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = strategy)]
    pub strategy: Vec<&'static str>,
    /// What strikes, in place of the scenario's faults
    #[arg(long, value_name = "KIND", value_parser = FAULTS)]
    fault: Option<String>,
    /// How long after the fault answers must have been good for 5 s
    #[arg(long, value_name = "TIME", default_value = "30s")]
    pub deadline: PositiveTime,
    /// The most requests a second to try [default: 2000 for each CPU]
    #[arg(long, value_name = "N")]
    pub max_rate: Option<WholeRate>,
    /// Make only one trial, with the fault, at this many requests a second
    #[arg(long, value_name = "RATE", conflicts_with = "max_rate")]
    pub at: Option<WholeRate>,

    /// Exit with 1 unless this holds, such as 'recovery_limit>=400'; may be repeated
    #[arg(long, value_name = "CONDITION", value_parser = requirement, help_heading = RESULTS)]
    pub require: Vec<Term>,
    /// The folder for the results; a search that was stopped in it goes on [default: a new one under runs/]
    #[arg(long, value_name = "DIR", help_heading = RESULTS)]
    pub out: Option<PathBuf>,
    /// Print the results as JSON, alone on standard output
    #[arg(long, help_heading = RESULTS)]
    pub json: bool,
    /// Your own name for this search
    #[arg(long, help_heading = RESULTS)]
    pub name: Option<String>,
    #[command(flatten)]
    pub export: ExportArgs,
    #[command(flatten)]
    pub watch: WatchArgs,
}

impl LimitArgs {
    pub fn fault(&self) -> Option<FaultKind> {
        FaultKind::ALL.into_iter().find(|kind| Some(kind.name()) == self.fault.as_deref())
    }
}

fn long(flag: &Arg) -> &str {
    flag.get_long().unwrap_or_default()
}

fn borrowed() -> Vec<Arg> {
    let of_run = Settings::augment_args(Command::new("run"));
    let of_audit = AuditArgs::augment_args(Command::new("audit"));
    let of_run = || of_run.get_arguments().filter(|flag| !NOT_OF_OURS.contains(&long(flag)));
    let either = of_run().filter(|flag| OF_EITHER.contains(&long(flag))).map(|flag| (flag, EITHER));
    let theirs =
        of_audit.get_arguments().filter(|flag| OF_THEIRS.contains(&long(flag))).map(|flag| (flag, THEIRS));
    let ours = of_run().filter(|flag| !OF_EITHER.contains(&long(flag))).map(|flag| (flag, OURS));
    let borrow = |((flag, heading), order): ((&Arg, &'static str), usize)| {
        let help = HELP.iter().filter(|(name, _)| *name == long(flag));
        let flag = flag.clone().help_heading(heading).display_order(order);
        help.fold(flag, |flag, (_, help)| flag.help(help))
    };
    either.chain(theirs).chain(ours).zip(100..).map(borrow).collect()
}

/// The borrowed flags that were typed.
pub struct Typed(Vec<Given>);

impl Typed {
    pub fn read() -> Self {
        let borrowed = borrowed();
        let is_borrowed = |given: &Given| borrowed.iter().any(|flag| long(flag) == given.name);
        Self(given::typed().into_iter().filter(is_borrowed).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|given| given.name == name)
    }

    /// One that only a service of the user's own has.
    pub fn of_theirs(&self) -> Option<&str> {
        self.names().find(|name| OF_THEIRS.contains(name))
    }

    pub fn of_ours(&self) -> Option<&str> {
        self.names().find(|name| !OF_THEIRS.contains(name) && !OF_EITHER.contains(name))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|given| given.name.as_str())
    }

    /// Those that `command` has, as words for it.
    pub fn words_for(&self, command: &Command) -> Vec<String> {
        let known =
            self.0.iter().filter(|given| command.get_arguments().any(|flag| long(flag) == given.name));
        let word = |Given { name, value, .. }: &Given| match value {
            Some(value) => format!("--{name}={value}"),
            None => format!("--{name}"),
        };
        known.map(word).collect()
    }
}
