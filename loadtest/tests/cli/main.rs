//! Tests of the `stampede` binary, as a user runs it. One test binary, because linking is slow.
//!
//! Each test has servers of its own, and eight tests go at once. So a test asserts counts and values, and never
//! speed. One whose result depends on a query's time calls `sharing::alone()`, as the helper `run` does, and then no
//! other test of the command runs beside it.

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
