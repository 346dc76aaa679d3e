//! Many runs as one result.

pub mod audit;
pub mod compare;
pub mod kubernetes;
pub mod matrix;
pub mod shards;
