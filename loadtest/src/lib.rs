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
