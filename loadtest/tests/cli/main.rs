//! Tests of the `stampede` binary, as a user runs it. One test binary, because linking is slow.

mod attack;
mod audit;
mod layout;
mod limit;
mod machines;
mod program;
mod relay;
mod released;
mod report;
mod run;
mod servers;
mod sharing;
mod sql;

#[test]
#[should_panic = "attempt to add with overflow"]
fn the_tests_run_with_overflow_checks() {
    std::hint::black_box(std::hint::black_box(u8::MAX) + 1);
}
