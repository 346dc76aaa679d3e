//! Tests of the `stampede` binary, as a user runs it. One test binary, because linking is slow.

mod attack;
mod audit;
mod layout;
mod machines;
mod program;
mod relay;
mod released;
mod report;
mod run;
mod servers;
mod sql;
