//! An attack as an Indexed Job. The Job holds no secret: it names keys of a Secret instead.

use std::time::SystemTime;

use anyhow::Result;
use minijinja::{Environment, context};

use crate::subject::remote::AttackPlan;

/// One word of the command that each shard runs.
pub enum Word {
    Plain(String),
    /// `prefix`, then the value under `key` in the Secret.
    Secret {
        prefix: String,
        key: String,
    },
    /// `prefix`, then the path of a file with the value under `key`.
    File {
        prefix: String,
        key: String,
    },
    /// No word, but a variable that some word names, with the value under `key`.
    Variable {
        name: String,
        key: String,
    },
}

pub fn job(plan: &AttackPlan, words: &[Word], shards: u16, image: &str, start: SystemTime) -> Result<String> {
    let mut variables = Vec::new();
    let mut arguments = vec![
        "attack".to_owned(),
        format!("--shard=$(JOB_COMPLETION_INDEX)/{shards}"),
        format!("--start-at={}", humantime::format_rfc3339_seconds(start)),
        "--out=-".into(),
    ];
    for word in words {
        match word {
            // Kubernetes expands $(NAME), and reads $$ as $.
            Word::Plain(text) => arguments.push(text.replace('$', "$$")),
            Word::File { prefix, key } => arguments.push(format!("{prefix}/secret/{key}")),
            Word::Secret { prefix, key } => {
                let variable = format!("SECRET_{}", key.to_uppercase().replace('-', "_"));
                arguments.push(format!("{prefix}$({variable})"));
                variables.push((variable, key.clone()));
            }
            Word::Variable { name, key } => variables.push((name.clone(), key.clone())),
        }
    }
    let wait = start.duration_since(SystemTime::now()).unwrap_or_default();
    let running = plan.scenario().cap() + plan.timeout;
    // A JSON string is a YAML string.
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let values = context! {
        shards,
        variables,
        image => quoted(image),
        arguments => arguments.iter().map(|argument| quoted(argument)).collect::<Vec<_>>(),
        deadline => (wait + running).as_secs() + 120,
        memory_mb => 128 + plan.users.div_ceil(shards.into()) / 16,
        mounts_files => words.iter().any(|word| matches!(word, Word::File { .. })),
    };
    Ok(Environment::new().render_str(include_str!("job.yaml"), values)?)
}
