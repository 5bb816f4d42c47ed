//! Peers that talk in one group, and what arrives of it.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::process::{Peer, eventually};

pub(super) const GROUP: &str = "meadow";
/// The bytes in a message, which is mostly [`FILLER`].
pub(super) const SIZE: usize = 500;
pub(super) const FILLER: &str = "plain text ";
const TICK: Duration = Duration::from_millis(100);
/// How long the last messages have to arrive.
const GRACE: Duration = Duration::from_secs(5);
/// What a player is promised: to join, to be refused or to play again within this time.
const PROMISE: Duration = Duration::from_secs(10);

/// Prints how long something has taken, and holds that to the promise.
#[track_caller]
pub(super) fn promptly(what: &str, since: Instant) {
    let taken = since.elapsed();
    println!("{what} after {taken:.1?}");
    assert!(taken <= PROMISE, "{what} only after {taken:.1?}");
}

/// Subscribes all to the group, and returns once each has heard each.
#[track_caller]
pub(super) fn gather(peers: &mut [Peer]) {
    let request = json!({ "op": "subscribe", "group": GROUP });
    let requests: Vec<_> = peers.iter_mut().map(|peer| peer.send(request.clone())).collect();
    for (peer, request) in peers.iter_mut().zip(requests) {
        let reply = peer.reply(request);
        assert_eq!(reply["ok"], true, "{reply}");
    }
    hear_each_other(peers);
}

/// Talks until each has heard something that each other said after this call.
#[track_caller]
pub(super) fn hear_each_other(peers: &mut [Peer]) {
    let mut talk = Talk::new(false);
    eventually("each hears each", || {
        talk.tick(peers, peers.len());
        let pairs: BTreeSet<_> = talk.heard.iter().map(|(to, from, _)| (to, from)).collect();
        pairs.len() == peers.len() * (peers.len() - 1)
    });
}

/// All talk for a time, of which 99% must arrive. Returns the bytes that were said.
#[track_caller]
pub(super) fn play(peers: &mut [Peer], seconds: u32) -> u64 {
    let mut talk = Talk::new(false);
    talk.go_on(peers, peers.len(), seconds);
    let share = talk.delivered(peers, GRACE);
    assert!(share >= 0.99, "only {share} was delivered");
    (talk.said.len() * SIZE) as u64
}

/// Numbered messages, ten a second from each speaker.
pub(super) struct Talk {
    /// Tells its messages from stragglers of an earlier talk.
    mark: String,
    reliable: bool,
    next: Instant,
    /// The speaker of each message.
    said: Vec<String>,
    /// The hearer, the speaker and the number.
    heard: BTreeSet<(String, String, usize)>,
}

impl Talk {
    pub(super) fn new(reliable: bool) -> Self {
        static TALKS: AtomicU64 = AtomicU64::new(0);
        let mark = format!("{}:", TALKS.fetch_add(1, Ordering::Relaxed));
        Self { mark, reliable, next: Instant::now(), said: Vec::new(), heard: BTreeSet::new() }
    }

    /// The first `speakers` of the peers talk for a time.
    pub(super) fn go_on(&mut self, peers: &mut [Peer], speakers: usize, seconds: u32) {
        (0..seconds * 10).for_each(|_| self.tick(peers, speakers));
    }

    /// Waits for what is in flight, and returns the share that has reached these peers.
    pub(super) fn delivered(&mut self, peers: &mut [Peer], grace: Duration) -> f64 {
        let others = |speaker: &String| peers.iter().filter(|peer| peer.id != *speaker).count();
        let expected: usize = self.said.iter().map(others).sum();
        self.heard.retain(|(to, ..)| peers.iter().any(|peer| peer.id == *to));
        let end = Instant::now() + grace;
        while self.heard.len() < expected && Instant::now() < end {
            self.tick(peers, 0);
        }
        println!("{} of {expected} messages delivered", self.heard.len());
        self.heard.len() as f64 / expected as f64
    }

    fn tick(&mut self, peers: &mut [Peer], speakers: usize) {
        for peer in &mut peers[..speakers] {
            let mut data = format!("{}{} {}", self.mark, self.said.len(), FILLER.repeat(SIZE));
            data.truncate(SIZE);
            let reliable = self.reliable;
            peer.send(
                json!({ "op": "publish", "group": GROUP, "data": data, "reliable": reliable }),
            );
            self.said.push(peer.id.clone());
        }
        self.next += TICK;
        thread::sleep(self.next.saturating_duration_since(Instant::now()));
        peers.iter_mut().for_each(|peer| self.listen(peer));
    }

    fn listen(&mut self, peer: &mut Peer) {
        for line in peer.drain() {
            assert!(line["ok"] != false && line["event"] != "gap", "{line}");
            let data = line["data"].as_str().and_then(|data| data.strip_prefix(&self.mark));
            let Some((number, _)) = data.and_then(|data| data.split_once(' ')) else { continue };
            let number: usize = number.parse().unwrap();
            assert_eq!(line["from"], self.said[number]);
            let first = self.heard.insert((peer.id.clone(), self.said[number].clone(), number));
            assert!(first, "message {number} came twice");
        }
    }
}
