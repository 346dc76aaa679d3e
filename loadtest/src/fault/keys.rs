//! Shows which keys a Redis does hold, beside one that it does not.

use redis::aio::ConnectionLike;

use crate::model::names::most_alike;
use crate::model::secrets;

/// Bounds the work on a large Redis.
const MOST_SCANS: usize = 20;

pub async fn alike(redis: &mut impl ConnectionLike, wanted: &str) -> String {
    let mut cursor = 0_u64;
    let mut keys = Vec::new();
    for _ in 0..MOST_SCANS {
        let scan = redis::cmd("SCAN")
            .arg(cursor)
            .arg("COUNT")
            .arg(1000)
            .query_async::<(u64, Vec<Vec<u8>>)>(redis)
            .await;
        let Ok((next, found)) = scan else { return "its keys cannot be listed".into() };
        keys.extend(found.iter().map(|key| secrets::name(&String::from_utf8_lossy(key))));
        cursor = next;
        if cursor == 0 {
            break;
        }
    }
    if keys.is_empty() {
        "that database is empty".into()
    } else {
        format!("it has {}", most_alike(wanted, keys))
    }
}
