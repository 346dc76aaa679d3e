//! The `stampede` command. `lib.rs` has the map of its parts.
//!
//! ```text
//! scenario → servers and subject up → load + faults + observers → history on disk → judgement → reports
//! ```

fn main() -> std::process::ExitCode {
    stampede::cli::main()
}
