//! The network between a service and its servers: links that can be broken, and decoders that read what passes.

pub mod link;
pub mod postgres;
pub mod redis;
pub mod sql;
