//! The queue before an origin of 20 connections and 20 ms loads, on a simulated clock that steps by 100 µs.

use super::*;

const CAP: usize = 19;
const STEP: Duration = Duration::from_micros(100);
const LOAD: Duration = Duration::from_millis(20);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Answered,
    Refused,
    Left,
}

/// Returns when each read came, what became of it, and after how long. Each is of another key.
fn simulate(
    rate: impl Fn(Duration) -> f64,
    round_trip: Duration,
    timeout: Duration,
) -> Vec<(Duration, Fate, Duration)> {
    let start = Instant::now();
    let (mut queue, mut fates, mut due) = (Queue::new(Some(CAP), ms(500), start), Vec::new(), 0.0);
    let mut waiting = Vec::<(Id, Instant, oneshot::Receiver<()>)>::new();
    let [mut claiming, mut ready, mut running] = [(); 3].map(|()| VecDeque::<(Id, Instant, Instant)>::new());
    for step in 0..80_000 {
        let now = start + STEP * step;
        let mut end = |arrived: Instant, fate| fates.push((arrived - start, fate, now - arrived));
        due += rate(now - start) * STEP.as_secs_f64();
        while due >= 1.0 {
            let (admit, admitted) = oneshot::channel();
            waiting.push((queue.join(Waiter { arrived: now, is_slow: false, admit }, now), now, admitted));
            due -= 1.0;
        }
        while let Some((id, arrived, _)) = running.pop_front_if(|(.., until)| *until <= now) {
            queue.ran(id, &Sample { took: LOAD, failed: false, among: CAP }, now);
            queue.leave(id, false, now);
            end(arrived, if now - arrived < timeout { Fate::Answered } else { Fate::Left });
        }
        waiting.retain_mut(|(id, arrived, admitted)| {
            match admitted.try_recv() {
                Ok(()) => claiming.push_back((*id, *arrived, now + round_trip)),
                Err(oneshot::error::TryRecvError::Closed) => end(*arrived, Fate::Refused),
                Err(_) if now - *arrived < timeout => return true,
                Err(_) => {
                    queue.leave(*id, true, now);
                    end(*arrived, Fate::Left);
                }
            }
            false
        });
        while let Some(load) = claiming.pop_front_if(|(.., until)| *until <= now) {
            queue.ready(load.0, now);
            ready.push_back(load);
        }
        ready.retain(|&(id, arrived, _)| {
            let has_left = now - arrived >= timeout;
            if has_left {
                queue.lose_reader(now);
                queue.leave(id, true, now);
                end(arrived, Fate::Left);
            }
            !has_left
        });
        while let Some((id, arrived, _)) = ready.pop_front_if(|_| running.len() < CAP) {
            running.push_back((id, arrived, now + LOAD));
        }
    }
    fates
}

fn twice_the_capacity_for_five_seconds(at: Duration) -> f64 {
    if at < ms(5000) { 2000.0 } else { 500.0 }
}

fn answered_by(fates: &[(Duration, Fate, Duration)], end: Duration) -> usize {
    fates.iter().filter(|(came, fate, took)| *fate == Fate::Answered && *came + *took <= end).count()
}

#[test]
fn overload_keeps_the_origin_busy_for_readers_who_are_still_there_and_ends_with_its_cause() {
    for timeout in [ms(100), ms(1000), ms(60_000)] {
        let fates = simulate(twice_the_capacity_for_five_seconds, ms(1), timeout);
        let useful = answered_by(&fates, ms(5000));
        assert!(
            useful >= 4500,
            "{useful} of the 5,000 that the pool could load, with a timeout of {timeout:?}"
        );
        let mut afterwards = fates.iter().filter(|(came, ..)| *came > ms(6000));
        // Behind readers who never leave, there is still a queue to work off.
        let calm = if timeout > ms(1000) { timeout } else { 2 * LOAD };
        assert!(afterwards.all(|(_, fate, took)| *fate == Fate::Answered && *took < calm), "{timeout:?}");
        let refused = Vec::from_iter(fates.iter().filter(|(_, fate, _)| *fate == Fate::Refused));
        assert_eq!(!refused.is_empty(), timeout == ms(1000), "only readers seen to leave are worth refusing");
        assert!(refused.iter().all(|(.., took)| *took > timeout - ms(100)), "one could have been served");
    }
}

#[test]
fn a_distant_redis_does_not_slow_the_loads() {
    let loads = |round_trip| answered_by(&simulate(|_| 2000.0, round_trip, ms(1000)), ms(8000));
    let (near, far) = (loads(STEP), loads(ms(50)));
    assert!(near > 7400 && far * 100 > near * 95, "{far} loads with Redis far, and {near} with it near");
}

#[test]
fn a_batch_is_served_whole_beside_traffic_that_leaves_room_for_it() {
    let fates = simulate(|at| if at < ms(10) { 300_000.0 } else { 400.0 }, ms(1), ms(60_000));
    assert!(fates.len() > 6000 && fates.iter().all(|(_, fate, _)| *fate == Fate::Answered));
}

#[test]
fn a_cache_that_is_warming_refuses_nobody_who_is_willing_to_wait() {
    let ever_fewer_misses = |at: Duration| 1400.0 / (at.as_secs_f64() + 0.2).sqrt();
    let fates = simulate(ever_fewer_misses, ms(1), ms(60_000));
    assert!(fates.iter().any(|(.., took)| *took > ms(800)), "the queue never stood");
    assert_eq!(fates.iter().filter(|(_, fate, _)| *fate != Fate::Answered).count(), 0);
}

#[test]
fn readers_who_never_leave_are_refused_only_after_long_and_steady_growth() {
    let first_refusal = |repeat_every: u64| {
        let start = Instant::now();
        let (mut queue, mut waiting) = (Queue::new(Some(1), ms(500), start), Vec::new());
        (0..5000).map(|nth| (nth, start + ms(10 * nth))).find_map(|(nth, now)| {
            let (admit, admitted) = oneshot::channel();
            let id = queue.join(Waiter { arrived: now, is_slow: false, admit }, now);
            waiting.push(admitted);
            if nth % repeat_every == 0 {
                queue.renew(id, now);
            }
            let is_refused = waiting.get_mut(1)?.try_recv() == Err(oneshot::error::TryRecvError::Closed);
            is_refused.then(|| (now - start).as_secs())
        })
    };
    assert_eq!(first_refusal(20), Some(33));
    assert_eq!(first_refusal(3), None, "popular keys will end many misses");
}

#[test]
fn endless_growth_refuses_a_load_once_it_stops_gaining_readers() {
    let start = Instant::now();
    let (mut queue, mut loads) = (Queue::new(Some(1), ms(500), start), Vec::new());
    let mut refused_at = [None; 2];
    // Key 1 gains a reader every 400 ms until 40 s, and key 2 gains none.
    for nth in 0..5000 {
        let now = start + ms(10 * nth);
        let (admit, admitted) = oneshot::channel();
        loads.push((queue.join(Waiter { arrived: now, is_slow: false, admit }, now), admitted));
        if nth % 40 == 0 && (1..=4000).contains(&nth) {
            loads[1].0 = queue.renew(loads[1].0, now);
        }
        for ((_, admitted), at) in loads.iter_mut().skip(1).zip(&mut refused_at) {
            if admitted.try_recv() == Err(oneshot::error::TryRecvError::Closed) {
                at.get_or_insert((now - start).as_secs());
            }
        }
    }
    assert_eq!(refused_at, [Some(40), Some(33)]);
}

#[test]
fn a_load_that_is_wanted_again_goes_first_while_readers_are_being_lost() {
    let now = Instant::now();
    let mut queue = Queue::new(Some(1), ms(500), now);
    let [(running, _), (hot, mut is_hot_admitted), (left, _), (_, mut is_cold_admitted)] =
        [(); 4].map(|()| {
            let (admit, admitted) = oneshot::channel();
            (queue.join(Waiter { arrived: now, is_slow: false, admit }, now), admitted)
        });
    queue.leave(left, true, now);
    queue.renew(hot, now);
    queue.leave(running, false, now);
    assert!(is_hot_admitted.try_recv().is_ok() && is_cold_admitted.try_recv().is_err());
}

#[test]
fn readers_who_leave_on_the_way_to_a_distant_redis_do_not_stall_the_rest() {
    // They are too impatient to be refused, and the queue alone never sees one go.
    let fates = simulate(|_| 1100.0, ms(100), ms(500));
    let late_on = answered_by(&fates, ms(8000)) - answered_by(&fates, ms(4000));
    assert!(late_on > 4 * 800, "{late_on} were answered in 4 s");
}

#[test]
fn a_load_that_gains_a_reader_does_not_wait_for_the_whole_queue() {
    let now = Instant::now();
    let mut queue = Queue::new(Some(1), ms(500), now);
    let mut join = |_| {
        let (admit, admitted) = oneshot::channel();
        (queue.join(Waiter { arrived: now, is_slow: false, admit }, now), admitted)
    };
    let mut loads: Vec<_> = (0..10).map(&mut join).collect();
    queue.renew(loads[5].0, now);
    queue.leave(loads[0].0, false, now);
    assert_eq!([1, 5].map(|load| loads[load].1.try_recv().is_ok()), [false, true]);
    queue.leave(loads[5].0, false, now);
    assert!(loads[1].1.try_recv().is_ok());
}

#[test]
fn a_load_that_a_second_reader_kept_waiting_does_not_make_all_readers_seem_patient() {
    let start = Instant::now();
    let (mut queue, mut loads) = (Queue::new(Some(1), ms(500), start), Vec::new());
    let mut refused_after = Vec::new();
    // A key comes every 10 ms, and each reader leaves after a second. Key 5 gains one at 400 ms, and key 60 at 990.
    for step in 0..300_usize {
        let now = start + ms(10) * step as u32;
        let (admit, admitted) = oneshot::channel();
        let id = queue.join(Waiter { arrived: now, is_slow: false, admit }, now);
        loads.push(Some((id, step, admitted)));
        for (key, place) in loads.iter_mut().enumerate().skip(1) {
            let Some((id, wanted, admitted)) = place else { continue };
            if [(5, 40), (60, 99)].contains(&(key, step)) {
                (*id, *wanted) = (queue.renew(*id, now), step);
            } else if admitted.try_recv() == Err(oneshot::error::TryRecvError::Closed) {
                refused_after.push(step - *wanted);
                *place = None;
            } else if step - *wanted == 100 {
                queue.leave(*id, true, now);
                *place = None;
            }
        }
    }
    assert!(refused_after.len() > 80, "{} were refused", refused_after.len());
    assert!(refused_after.iter().all(|steps| *steps > 90), "one could have been served: {refused_after:?}");
}

#[test]
fn a_pause_of_the_process_does_not_make_readers_seem_patient_for_good() {
    let start = Instant::now();
    let (mut queue, mut loads) = (Queue::new(Some(1), ms(500), start), Vec::new());
    // A key comes every 10 ms, and its reader leaves after a second. Nothing runs from 1.2 s to 1.4 s.
    let first_refusal = (0..500).filter(|step| !(120..140).contains(step)).find(|step| {
        let now = start + ms(10 * step);
        for (id, ..) in loads.extract_if(.., |(_, came, _)| *came > 0 && step - *came >= 100) {
            queue.leave(id, true, now);
        }
        let (admit, admitted) = oneshot::channel();
        loads.push((queue.join(Waiter { arrived: now, is_slow: false, admit }, now), *step, admitted));
        loads[1..].iter_mut().any(|(.., it)| it.try_recv() == Err(oneshot::error::TryRecvError::Closed))
    });
    assert_eq!(first_refusal, Some(201));
}
