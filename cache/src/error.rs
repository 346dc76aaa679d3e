//! What can go wrong, in building a cache and in using it.

use std::any::Any;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use redis::RedisError;

/// Why a read, a write or an invalidation failed. `E` is the error of the caller's own closure.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error<E: ?Sized = Infallible> {
    /// The loader or the commit failed. Every reader that shared the load gets the same error.
    Origin(Arc<E>),
    /// A shared load failed, with an error of another type than this caller's.
    SharedLoadFailed,
    /// The loader or the commit panicked.
    Panicked,
    /// The load ran past [`load_deadline`](crate::Strategy::load_deadline).
    LoadDeadline,
    /// The wait for another holder, or for a turn to load, ran past [`lock_wait`](crate::Strategy::lock_wait).
    LockTimeout,
    /// A loader read the key that it was loading.
    Recursive,
    /// The key is cached as missing, which only [`get_optional_with`](crate::Cache::get_optional_with) can return.
    Missing,
    /// The write-behind queue is at its limit in keys or in bytes, and the write was not taken.
    QueueFull,
    /// The value cannot be written as JSON.
    Encode(Arc<serde_json::Error>),
    /// Redis did not confirm a change, so other instances may go on serving the old value.
    /// A read never fails with this.
    Redis(RedisError),
    /// The cache was shut down.
    Closed,
    /// Keys were missing faster than the origin could load them, and this read could not have been answered
    /// in the time that other readers were seen to wait.
    Overloaded,
}

/// An error on its way between callers, whose own error types may differ.
pub(crate) type AnyError = Error<dyn Any + Send + Sync>;

impl<E: ?Sized> Error<E> {
    fn map_origin<T: ?Sized>(&self, origin: impl FnOnce(&Arc<E>) -> Error<T>) -> Error<T> {
        match self {
            Self::Origin(error) => origin(error),
            Self::SharedLoadFailed => Error::SharedLoadFailed,
            Self::Panicked => Error::Panicked,
            Self::LoadDeadline => Error::LoadDeadline,
            Self::LockTimeout => Error::LockTimeout,
            Self::Recursive => Error::Recursive,
            Self::Missing => Error::Missing,
            Self::QueueFull => Error::QueueFull,
            Self::Encode(error) => Error::Encode(error.clone()),
            Self::Redis(error) => Error::Redis(error.clone()),
            Self::Closed => Error::Closed,
            Self::Overloaded => Error::Overloaded,
        }
    }
}

impl AnyError {
    pub(crate) fn typed<E: Send + Sync + 'static>(&self) -> Error<E> {
        self.map_origin(|error| error.clone().downcast().map_or(Error::SharedLoadFailed, Error::Origin))
    }
}

impl<E: ?Sized> Clone for Error<E> {
    fn clone(&self) -> Self {
        self.map_origin(|error| Self::Origin(error.clone()))
    }
}

impl<E: ?Sized> From<RedisError> for Error<E> {
    fn from(error: RedisError) -> Self {
        Self::Redis(error)
    }
}

impl<E: fmt::Display + ?Sized> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Origin(error) => error.fmt(f),
            Self::SharedLoadFailed => {
                f.write_str("the load that this read shared with another caller failed")
            }
            Self::Panicked => f.write_str("the loader or the commit panicked"),
            Self::LoadDeadline => f.write_str("the load ran past load_deadline"),
            Self::LockTimeout => f.write_str("no value and no turn to load came within lock_wait"),
            Self::Recursive => f.write_str("a loader read the key that it was loading"),
            Self::Missing => f.write_str("the key is cached as missing: read it with get_optional_with"),
            Self::QueueFull => f.write_str("the write-behind queue is full"),
            Self::Encode(error) => write!(f, "the value cannot be written as JSON: {error}"),
            Self::Redis(error) => write!(f, "Redis did not confirm the change: {error}"),
            Self::Closed => f.write_str("the cache was shut down"),
            Self::Overloaded => f.write_str("keys are missing faster than the origin can load them"),
        }
    }
}

impl<E: fmt::Display + fmt::Debug + ?Sized> std::error::Error for Error<E> {}

/// Why a cache could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// No preset has this name.
    #[error("there is no strategy `{0}`: choose from {names}", names = crate::policy::names())]
    UnknownStrategy(String),
    /// A setting is out of range, or the parts make no sense together.
    #[error("{0}")]
    Invalid(String),
    /// Redis did not answer, or did not let this user in. The address has no password in it.
    #[error("cannot reach Redis at {address}")]
    Unreachable {
        /// Host and port, or "the given pool".
        address: String,
        /// What the client library said.
        source: RedisError,
    },
}
