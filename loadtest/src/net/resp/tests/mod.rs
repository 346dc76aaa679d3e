mod conversation;
mod replay;

use std::time::Duration;

use conversation::Conversation;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use replay::replay;

use super::frames::Frames;
use super::{Command, Commands, Layout, Monitored, Use};

fn splinters(turns: &[(bool, Vec<u8>)], random: &mut SmallRng) -> Vec<(bool, Vec<u8>)> {
    let split = |(side, bytes): &(bool, Vec<u8>)| {
        bytes.chunks(random.random_range(1..40)).map(|chunk| (*side, chunk.to_vec())).collect::<Vec<_>>()
    };
    turns.iter().flat_map(split).collect()
}

#[test]
fn every_command_is_paired_with_its_reply_however_the_bytes_are_split() {
    let mut commands = 0;
    for seed in 0..1000 {
        let mut random = SmallRng::seed_from_u64(seed);
        let Conversation { turns, ended, .. } = Conversation::random(&mut random);
        let seen = replay(&splinters(&turns, &mut random));
        assert_eq!((&seen.ended, seen.unreadable), (&ended, false), "seed {seed}");
        commands += ended.len();
    }
    assert!(commands > 15_000, "the conversations had {commands} commands");
}

#[test]
fn damaged_bytes_give_one_result_however_they_are_split() {
    let mut unreadable = 0;
    for seed in 0..1000 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut turns = Conversation::random(&mut random).turns;
        for (_, bytes) in turns.iter_mut().filter(|(_, bytes)| !bytes.is_empty()).take(3) {
            let at = random.random_range(0..bytes.len());
            bytes[at] = random.random();
        }
        let seen = replay(&turns);
        assert_eq!(seen, replay(&splinters(&turns, &mut random)), "seed {seed}");
        unreadable += usize::from(seen.unreadable);
    }
    assert!(unreadable > 100, "only {unreadable} were unreadable");
}

#[test]
fn a_client_that_turns_replies_off_cannot_be_followed() {
    assert!(replay(&[(true, b"CLIENT reply OFF\r\n".into())]).unreadable);
}

#[test]
fn a_command_says_what_it_did_to_each_key() {
    let layouts = [("GET", false, 1, 1), ("MGET", false, -1, 1), ("MSET", true, -1, 2), ("SET", true, 1, 1)];
    let layouts =
        layouts.map(|(name, writes, last, step)| (name.into(), Layout { writes, first: 1, last, step }));
    let commands = Commands(layouts.into());
    let did = |line: &str, reply: &str| {
        let command = Command::new(0, line.split(' ').map(Vec::from)).unwrap();
        let reply = Frames::default().next(&mut reply.as_bytes()).unwrap();
        let accesses = commands.accesses(&command, reply.as_ref()).into_iter();
        accesses.map(|it| (it.key.name[0], it.how, it.succeeded.unwrap(), it.life)).collect::<Vec<_>>()
    };
    assert_eq!(did("get a", "$-1\r\n"), [(b'a', Use::Read, false, None)]);
    assert_eq!(
        did("MGET a b", "*2\r\n_\r\n$0\r\n\r\n"),
        [(b'a', Use::Read, false, None), (b'b', Use::Read, true, None)]
    );
    assert_eq!(
        did("MSET a 1 b 2", "+OK\r\n"),
        [(b'a', Use::Store, true, None), (b'b', Use::Store, true, None)]
    );
    assert_eq!(did("SET a nx", "-OOM\r\n"), [(b'a', Use::Store, false, None)]);
    assert_eq!(
        did("SET a 1 px 300 nx", "$-1\r\n"),
        [(b'a', Use::Claim, false, Some(Duration::from_millis(300)))]
    );
    assert_eq!(did("SET", "-ERR\r\n"), []);
}

#[test]
fn a_monitored_line_gives_the_bytes_that_were_sent() {
    let line = Monitored::parse(r#"17.1 [3 lua] "set" "a] \"\xff\n" """#).unwrap();
    let words = [&b"SET"[..], b"a] \"\xff\n", b""].map(Vec::from);
    assert_eq!(line, Monitored { command: Command::new(3, words).unwrap(), is_scripted: true });
    assert!(!Monitored::parse(r#"17.1 [0 [::1]:5] "PING""#).unwrap().is_scripted);
}
