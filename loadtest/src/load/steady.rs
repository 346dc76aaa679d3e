//! A stream at a set rate. It never waits for a slow answer, so a slow service cannot slow it.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::Client;
use super::lane::Lane;
use crate::model::history::{Micros, SECOND, Stream};
use crate::model::pace::Arrival;

/// A stream's rate is told from this share of its first second.
const SAMPLES_A_SECOND: Micros = 100;

/// Sends each arrival at `start` plus its offset, until they run out or the load ends.
pub async fn stream(
    client: Arc<Client>,
    stream: Stream,
    start: Micros,
    arrivals: impl Iterator<Item = Arrival> + Clone + Send + 'static,
) {
    let sample = arrivals.clone().take_while(|arrival| arrival.offset < SECOND / SAMPLES_A_SECOND);
    let lanes = Lane::all_for(sample.count() * SAMPLES_A_SECOND as usize, client.target.fleet(stream));
    deal(client, lanes, stream, start, arrivals).await;
}

pub(super) async fn deal(
    client: Arc<Client>,
    lanes: Vec<Lane>,
    stream: Stream,
    start: Micros,
    arrivals: impl Iterator<Item = Arrival> + Clone + Send + 'static,
) {
    let mut sending = JoinSet::new();
    for (place, lane) in lanes.iter().enumerate() {
        let share = arrivals.clone().skip(place).step_by(lanes.len());
        sending.spawn_on(send_in_turn(client.clone(), lane.clone(), stream, start, share), &lane.runtime());
    }
    sending.join_all().await;
}

async fn send_in_turn(
    client: Arc<Client>,
    lane: Lane,
    stream: Stream,
    start: Micros,
    arrivals: impl Iterator<Item = Arrival>,
) {
    let clock = client.recorder.clock;
    let fleet = client.target.fleet(stream);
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
        let instance = fleet.route(arrival.index);
        let kept = lane.pool(fleet, instance).take_for(planned, clock).await.map(|kept| (instance, kept));
        tokio::spawn(client.clone().send_from(lane.clone(), stream, start, arrival, kept));
        // A stream that has fallen behind must still let its requests run.
        tokio::task::coop::consume_budget().await;
    }
}
