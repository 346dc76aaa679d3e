//! A cached value with its deadlines, which are stamped when it is stored, and its form in Redis.

use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::clock::Micros;
use crate::{json, lock};

/// The version of the stored form. An entry of any other is a miss.
const FORMAT: u32 = 1;
/// A larger entry is not kept for the next reader, since nothing limits how long it would stay.
const LARGEST_REMEMBERED: usize = 256 << 10;

/// What a cache can hold: anything that serde can write as JSON and read back.
pub trait Value: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<V: Serialize + DeserializeOwned + Send + Sync + 'static> Value for V {}

#[derive(Debug)]
pub struct Entry<V> {
    /// `None` for a row that does not exist.
    pub value: Option<Arc<V>>,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Life {
    /// The version of the namespace in which the value was loaded.
    pub namespace: i64,
    pub stored_at: Micros,
    pub fresh_until: Micros,
    /// The end of the time in which it may be served stale.
    pub usable_until: Micros,
    pub load_time: Micros,
    /// From storing to expiry, before any sliding.
    pub lifetime: Micros,
}

impl Life {
    pub fn slid_to(self, fresh_until: Micros) -> Self {
        let gain = fresh_until.saturating_sub(self.fresh_until).max(0);
        Self {
            fresh_until: self.fresh_until.saturating_add(gain),
            usable_until: self.usable_until.saturating_add(gain),
            ..self
        }
    }
}

/// A list of no value or one, so that a value of `null` is not taken for a missing row.
#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    life: Life,
    value: Vec<T>,
}

impl<V> Clone for Entry<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), life: self.life }
    }
}

impl<V: Value> Entry<V> {
    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        json::encode(&Stored { format: FORMAT, life: self.life, value: Vec::from_iter(&self.value) })
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let Stored { format, life, mut value } = serde_json::from_slice(bytes).ok()?;
        (format == FORMAT).then(|| Self { value: value.pop(), life })
    }
}

/// The readers of a hot key get the same bytes from Redis one after the other, and so share one decoding.
pub struct Decoder<V>(Mutex<Option<(Vec<u8>, Entry<V>)>>);

impl<V: Value> Decoder<V> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn decode(&self, bytes: Vec<u8>) -> Option<Entry<V>> {
        if let Some((_, entry)) = lock(&self.0).as_ref().filter(|(last, _)| *last == bytes) {
            return Some(entry.clone());
        }
        let entry = Entry::decode(&bytes)?;
        if bytes.len() <= LARGEST_REMEMBERED {
            // Freed after the lock.
            let _earlier = lock(&self.0).replace((bytes, entry.clone()));
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_bytes_share_a_decoding() {
        let decoder = Decoder::<u32>::new();
        let decode = |value| {
            let bytes = Entry { value: Some(Arc::new(value)), life: Life::default() }.encode().unwrap();
            decoder.decode(bytes).unwrap().value.unwrap()
        };
        let values = [7, 7, 8, 7].map(decode);
        assert_eq!(values.each_ref().map(|value| **value), [7, 7, 8, 7]);
        assert!(Arc::ptr_eq(&values[0], &values[1]));
        assert!(decoder.decode(b"{}".into()).is_none());
    }
}
