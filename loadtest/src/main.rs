//! The `stampede` command. `lib.rs` has the map of its parts.

fn main() -> std::process::ExitCode {
    stampede::cli::main()
}
