//! The parts of the `stampede` command. This library serves its binary and tests, and is no stable interface.
//!
//! ```text
//! scenario → servers and subject up → load + faults + observers → history on disk → judgement → reports
//! ```
//!
//! A module imports only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `model` | scenarios, histories and summaries, as plain data |
//! | `host` | this machine: its CPUs, limits, processes, signals and folders |
//! | `net` | links that can be broken, and decoders of what passes them |
//! | `rig` | Postgres, Redis and instances, as containers or processes |
//! | `load` | open-loop HTTP load |
//! | `subject` | the service under test |
//! | `observe` | what is seen of the origin and the servers |
//! | `fault` | what is broken, and healed |
//! | `engine` | the one life cycle, which ends with a history |
//! | `judge` | figures and the rules of evidence, from a history alone |
//! | `study` | many runs: comparisons, the matrix, audits, shards |
//! | `report` | terminal, HTML, Prometheus and exports |
//! | `cli` | flags, which only choose the parts |
//!
//! Beside this crate, `cache/` is the library, and `service/` with `sql/` is the demonstration service.
//!
//! A command only chooses the parts of an `Experiment`. The engine connects the herd, has the subject prime its
//! cache, takes each observer's baseline, and sends the load while faults strike. It writes all that happens to
//! `history.jsonl`. Everything after that is a pure function of the history, so `stampede report` can judge any saved
//! run again.
//!
//! - The scenario has the load, the faults, the premise and the terms. It is a TOML file. An audit fits that file's
//!   `[audit]` table to the service, and an attack makes one from its flags.
//! - The subject says how to prime the service, ask it, and read its answers. It is our own service, a command or an
//!   image that we start, or a URL.
//! - The observer says what ran at the origin, and how sure that is. A run reads Postgres's statement log, an audit
//!   the relays and the map, and an attack Postgres's statistics or a metric.
//! - A fault says how it is applied and healed, and whether it took effect. A run sends signals and writes. An audit
//!   cuts or stalls links in place of signals to servers. An attack deletes a key, runs a command or locks a table.
//!
//! The judge never asks which command ran. It asks what the history's observer can prove.
//!
//! # Where a new thing goes
//!
//! - A new strategy: a preset in `cache/src/policy`, over the one read path. Every command can use it by name.
//!   Describe it in `docs/strategies.md`.
//! - A new cache setting: `model/scenario/tuning.rs`. It is both a flag and a field of `[cache]`.
//! - A new scenario: `loadtest/scenarios/NAME.toml`, named in `model/scenario/built_in.rs`. Give it a premise, a
//!   `[small]` table, and two `[[self_test]]` tables.
//! - A new fault: `model/scenario/fault.rs`, as a `FaultKind` with an action and a target. `fault/timeline.rs`
//!   carries it out on any subject that has the target.
//! - A new cause: `model/cause.rs`, with its proof and its cure in `judge/audit/causes/`. Give it a flaw in the
//!   tests' `flawed` service, and its name in `docs/results.md`.
//! - A new protocol: a folder in `net/`, with a `Protocol` and a `Decoder` that does no I/O. Any `Link` carries it,
//!   with every toxic.
//! - A new dependency: `rig/`, which starts it as a node and greets it. Name it in `Service`. Faults can then stop
//!   and freeze it.
//! - A new setting of the audit: a field in `cli/audit/args.rs`. It is both a flag and a key of `stampede.toml`.
//! - A new observer: an `Observer` in `observe/`, chosen in `engine/`. It records the least and the most queries that
//!   it can prove. It never decides a verdict.
//! - A new subject: a `Subject` in `subject/`, chosen in `engine/`. Its `Target` builds requests and reads answers.
//! - A new library in the field guide: a folder under `examples/`, and a line in `scripts/field_guide/libraries.py`.
//!   Run `make field-guide ONLY=NAME`, and give its safest settings in the guide.
//! - A new figure: `model/summary.rs`, computed in `judge/`. `--require` can use it at once.
//! - A new series of runs: a `Study` in `study/`, which names the next run. `study::conduct` makes, saves and
//!   concludes each.

pub mod cli;
mod engine;
mod fault;
mod host;
mod judge;
mod load;
mod model;
pub mod net;
mod observe;
mod report;
pub mod rig;
mod study;
mod subject;
