//! Batches, and what each output makes of them.

mod comparison;
mod matrix;
