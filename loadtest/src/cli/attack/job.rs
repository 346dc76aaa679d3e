//! An attack as a Kubernetes Job. What could be a secret is left out of it, and comes from a Secret.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use minijinja::{Environment, context};

use crate::cli::given::{self, Given};
use crate::host::progress;
use crate::judge::Status;
use crate::model::error::bad_input;
use crate::model::secrets::HIDDEN;
use crate::subject::app::template;
use crate::subject::remote::AttackPlan;

/// Time for a cluster to place the pods and pull their image.
const SCHEDULING: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Job {
    /// The command of each shard.
    arguments: Vec<String>,
    /// Each with the key of its value in the Secret.
    variables: Vec<(String, String)>,
    mounts_files: bool,
    /// The flags of `kubectl create secret` for what the arguments leave out.
    sources: Vec<String>,
}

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
    let Job { arguments, variables, mounts_files, sources } = job(&given::typed(), shards, start);
    let wait = start.duration_since(SystemTime::now()).unwrap_or_default();
    // A JSON string is a YAML string.
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let values = context! {
        shards,
        variables,
        mounts_files,
        image => quoted(image),
        arguments => arguments.iter().map(|argument| quoted(argument)).collect::<Vec<_>>(),
        deadline => (wait + plan.scenario().cap() + plan.timeout).as_secs() + 120,
        memory_mb => 128 + plan.users.div_ceil(shards.into()) / 16,
    };
    crate::cli::print(Environment::new().render_str(include_str!("job.yaml"), values)?);
    if !sources.is_empty() {
        let sources = shlex::try_join(sources.iter().map(String::as_str))?;
        progress::step(format_args!(
            "the Job needs this Secret, with each *** filled in:\n  kubectl create secret generic stampede {sources}"
        ));
    }
    progress::step(format_args!("the shards start at {}", humantime::format_rfc3339_seconds(start)));
    Ok(Status::Held)
}

fn job(given: &[Given], shards: u16, start: SystemTime) -> Job {
    let arguments = vec![
        "attack".to_owned(),
        format!("--shard=$(JOB_COMPLETION_INDEX)/{shards}"),
        format!("--start-at={}", humantime::format_rfc3339_seconds(start)),
        "--out=-".into(),
    ];
    let mut job = Job { arguments, ..Job::default() };
    let mut variables = BTreeSet::new();
    for (place, one) in given.iter().enumerate() {
        let name = one.name.as_str();
        if ["kubernetes", "image", "start-at"].contains(&name) {
            continue;
        }
        let (flag, prefix) = one.lead();
        job.arguments.extend(flag);
        let Some((value, shown)) = one.value.as_ref().zip(one.shown()) else { continue };
        let key = match given[..place].iter().filter(|earlier| earlier.name == name).count() {
            0 => name.to_owned(),
            earlier => format!("{name}-{}", earlier + 1),
        };
        if ["ca-cert", "body-file"].contains(&name) {
            job.sources.push(format!("--from-file={key}={value}"));
            job.arguments.push(format!("{prefix}/secret/{key}"));
            job.mounts_files = true;
        } else if shown != *value {
            let variable = format!("SECRET_{}", key.to_uppercase().replace('-', "_"));
            job.sources.push(format!("--from-literal={key}={shown}"));
            job.arguments.push(format!("{prefix}$({variable})"));
            job.variables.push((variable, key));
        } else {
            variables.extend(variables_in(one));
            // Kubernetes expands $(NAME), and reads $$ as $.
            job.arguments.push(prefix + &value.replace('$', "$$"));
        }
    }
    for name in variables {
        let key = format!("env.{name}");
        job.sources.push(format!("--from-literal={key}={HIDDEN}"));
        job.variables.push((name, key));
    }
    job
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
