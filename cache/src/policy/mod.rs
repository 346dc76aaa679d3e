//! What a cache is to do: its settings, their presets, and the rules for lifetimes. Nothing here has state.

pub mod lifetime;
mod presets;
mod strategy;

pub use presets::Preset;
pub(crate) use presets::names;
pub use strategy::{Early, Lock, OnLockTimeout, Store, Strategy, Writes};
