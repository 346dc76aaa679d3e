//! An attack as a Kubernetes Job. What could be a secret is left out of it, and comes from a Secret.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::cli::given::{self, Given};
use crate::host::progress;
use crate::judge::Status;
use crate::model::error::bad_input;
use crate::model::secrets::HIDDEN;
use crate::study::kubernetes::{self, Word};
use crate::subject::app::template;
use crate::subject::remote::AttackPlan;

/// Time for a cluster to place the pods and pull their image.
const SCHEDULING: Duration = Duration::from_secs(120);

pub fn print(plan: &AttackPlan, shards: u16, image: &str) -> Result<Status> {
    if !plan.allow_remote {
        return Err(bad_input(
            "a Job's target is beyond its loopback: add --allow-remote if it is yours to load",
        ));
    }
    let start = plan.start_at.unwrap_or_else(|| SystemTime::now() + SCHEDULING);
    if start < SystemTime::now() {
        return Err(bad_input("--start-at has passed: choose a time by which every pod can be running"));
    }
    let (words, sources) = arguments(&given::typed());
    crate::cli::print(kubernetes::job(plan, &words, shards, image, start)?);
    if !sources.is_empty() {
        let sources = shlex::try_join(sources.iter().map(String::as_str))?;
        progress::step(format_args!(
            "the Job needs this Secret, with each *** filled in:\n  kubectl create secret generic stampede {sources}"
        ));
    }
    progress::step(format_args!("the shards start at {}", humantime::format_rfc3339_seconds(start)));
    Ok(Status::Held)
}

/// The arguments of the Job, and the `kubectl create secret` flags for what they leave out.
fn arguments(given: &[Given]) -> (Vec<Word>, Vec<String>) {
    let mut words = Vec::new();
    let mut sources = Vec::new();
    let mut variables = BTreeSet::new();
    for (place, one) in given.iter().enumerate() {
        let name = one.name.as_str();
        if ["kubernetes", "image", "start-at"].contains(&name) {
            continue;
        }
        let (flag, prefix) = one.lead();
        words.extend(flag.map(Word::Plain));
        let Some((value, shown)) = one.value.as_ref().zip(one.shown()) else { continue };
        let key = match given[..place].iter().filter(|earlier| earlier.name == name).count() {
            0 => name.to_owned(),
            earlier => format!("{name}-{}", earlier + 1),
        };
        words.push(if ["ca-cert", "body-file"].contains(&name) {
            sources.push(format!("--from-file={key}={value}"));
            Word::File { prefix, key }
        } else if shown != *value {
            sources.push(format!("--from-literal={key}={shown}"));
            Word::Secret { prefix, key }
        } else {
            variables.extend(variables_in(one));
            Word::Plain(prefix + value)
        });
    }
    for name in variables {
        let key = format!("env.{name}");
        sources.push(format!("--from-literal={key}={HIDDEN}"));
        words.push(Word::Variable { name, key });
    }
    (words, sources)
}

/// The names in its `{env.NAME}`s.
fn variables_in(given: &Given) -> Vec<String> {
    let text = given.value.as_deref().filter(|_| given.is_address() || given.is_header());
    let mut names = Vec::new();
    let Ok(_) = template::fill(text.unwrap_or_default(), |name| {
        names.extend(name.strip_prefix("env.").map(str::to_owned));
        Ok::<_, Infallible>(String::new())
    });
    names
}
