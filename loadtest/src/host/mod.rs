//! This machine and this process.

pub mod alarm;
pub mod connections;
pub mod cpus;
pub mod dotenv;
pub mod event_loop;
pub mod folder;
pub mod interrupt;
pub mod limits;
pub mod members;
pub mod output;
pub mod owner;
pub mod process;
pub mod progress;
pub mod question;
pub mod scratch;
pub mod sockets;
pub mod waiting;
