//! A stream at a set rate. It never waits for an answer, so a slow service cannot slow it.

use std::sync::Arc;

use super::Client;
use crate::model::history::{Micros, Stream};
use crate::model::pace::Arrival;

/// Sends each arrival at `start` plus its offset, until they run out or the load ends.
pub async fn stream(
    client: Arc<Client>,
    stream: Stream,
    start: Micros,
    arrivals: impl Iterator<Item = Arrival>,
) {
    let clock = client.recorder.clock;
    let mut load_end = client.load_end.subscribe();
    for arrival in arrivals {
        let planned = start.saturating_add(arrival.offset);
        if planned > clock.now() {
            tokio::select! {
                biased;
                _ = load_end.wait_for(|end| planned >= *end) => return,
                () = clock.sleep_until(planned) => {}
            }
        } else if planned >= *load_end.borrow() {
            return;
        }
        tokio::spawn(client.clone().send(stream, start, arrival, None));
        // A stream that has fallen behind must still let its requests run.
        tokio::task::coop::consume_budget().await;
    }
}
