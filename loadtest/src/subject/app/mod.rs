//! A service that we start from the user's own command or image, unchanged, behind links to our servers.
//!
//! This is most of the audit. Each method is described at the head of its module:
//!
//! - `discovery`: the experiments that find each page's entries, fills and locks, and what they can miss.
//! - `map`: what they found, and the ledger that puts a run's work down to it, with no I/O.
//! - `traffic`: what the links saw, and how they make fills slow and races certain.
//! - `trial`: a scenario fitted to one page, with no I/O. `trial/writes.rs` has the races with a write.
//! - `freshness` and `vanishing`: the reads of a fresh entry, and of one that goes between two looks.
//! - `coming_back`, `without_redis` and `vitals`: the checks after an outage, a kill or a freeze.
//! - `other_users`: the comparison of kinds of user.
//! - `isolation`, `foreign` and `stores`: what keeps the user's own servers out of reach.
//! - `many_pages`: the pages of a search for a limit, their warming, and one trial on them.
//! - `visitor` and `recording`: the sign-in and the crawl, and the files of `--paths`.
//!
//! The control and the reuse of instances are in `study/audit`, and the causes in `judge/audit/causes`.

mod blame;
mod cache;
mod coming_back;
mod deployment;
mod discovery;
mod environment;
mod foreign;
mod freshness;
mod instance;
mod isolation;
mod keyspace;
mod looks;
pub mod many_pages;
pub mod map;
mod other_users;
mod parts;
mod plan;
mod priming;
pub mod recording;
pub mod request;
mod run;
mod site;
mod stage;
mod stores;
pub mod template;
pub mod traffic;
mod trial;
mod vanishing;
mod visitor;
mod vitals;
mod without_redis;

pub use deployment::Deployment;
pub use discovery::{Findings, PlainWrite, Watch, Written};
pub use environment::{Addresses, Environment};
pub use instance::Instance;
pub use plan::{AuditPlan, FreshFor, Write};
pub use run::App;
pub use stage::Stage;
pub use trial::{Aim, Pace, Trial, USERS, Untried};
pub use visitor::SignIn;
