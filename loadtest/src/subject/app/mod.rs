//! A service that we start from the user's own command or image, unchanged, behind links to our servers.

mod blame;
mod cache;
mod deployment;
mod discovery;
mod environment;
mod foreign;
mod instance;
mod isolation;
mod keyspace;
mod looks;
pub mod map;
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
mod visitor;
mod vitals;

pub use deployment::Deployment;
pub use discovery::{Findings, PlainWrite, Watch, Written};
pub use environment::{Addresses, Environment};
pub use instance::{Instance, node_name};
pub use plan::{AuditPlan, FreshFor, Write};
pub use run::{App, LIMITS};
pub use stage::Stage;
pub use trial::{Aim, Pace, Trial, USERS, Untried};
pub use visitor::SignIn;
