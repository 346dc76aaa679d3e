//! SQL as text. Everything that reads a statement cuts it up with the one lexer.

pub mod lexer;
pub mod text;
