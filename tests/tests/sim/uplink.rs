//! A peer finds its own uplink, and shares it in order of urgency.

use std::time::Duration;

use palmier_overlay::{
    Class, Notice, Standing, Time,
    sim::{Delays, Faults, Peer},
};

use crate::{
    links::{ORDINARY, numbered},
    ring::{MILLISECOND, Ring, SECOND, leaves},
};

/// In bytes a second.
const KBIT: u64 = 125;
const TICK: Duration = Duration::from_millis(10);

/// A sender with an uplink of so many kbit/s, and those that it sends to.
struct Star {
    ring: Ring,
    sender: Peer,
    readers: Vec<Peer>,
    /// When each message of the last play was sent.
    sent: Vec<Time>,
}

impl Star {
    fn new(seed: u64, readers: usize, kbit: u64) -> Self {
        Self::on(Delays::uniform(), seed, readers, kbit)
    }

    fn on(delays: Delays, seed: u64, readers: usize, kbit: u64) -> Self {
        let mut ring = Ring::empty(seed, leaves(32), delays).grown(readers + 1);
        ring.run(2 * SECOND);
        let peers = ring.peers();
        ring.sim.set_link(peers[0], Some(kbit * KBIT));
        Self { ring, sender: peers[0], readers: peers[1..].to_vec(), sent: Vec::new() }
    }

    fn uplink(&self) -> Option<u64> {
        self.ring.view(self.sender, |_, overlay| overlay.uplink()).map(|rate| rate / KBIT)
    }

    /// Offers the readers in turn up to so many kbit/s, but nothing while there is a backlog.
    fn play(&mut self, span: Duration, kbit: u64) {
        self.ring.nodes.values().for_each(|node| node.take(|recorder| recorder.direct.clear()));
        self.sent.clear();
        let mut allowance = 0;
        for _ in 0..span.div_duration_f64(TICK) as u32 {
            allowance += kbit * KBIT / 100;
            while let Some(rest) = allowance.checked_sub(260) {
                allowance = rest;
                if self.ring.view(self.sender, |_, overlay| overlay.backlog()) < 2 * TICK {
                    let to = self.readers[self.sent.len() % self.readers.len()];
                    self.ring.send(self.sender, to, numbered(self.sent.len(), 200), ORDINARY);
                    self.sent.push(self.ring.sim.now());
                }
            }
            self.ring.run(TICK);
        }
    }

    /// Of the last play: the share that has arrived, its kbit/s, and how much longer than the
    /// path's delay 95% of it took at most.
    fn outcome(&mut self) -> (f64, u64, Duration) {
        let span = self.ring.sim.now() - self.sent[0];
        self.ring.run(SECOND / 2);
        let mut waits = Vec::new();
        for &reader in &self.readers {
            let delay = self.ring.sim.delay(self.sender, reader);
            self.ring.view(reader, |recorder, _| {
                for (time, _, data) in recorder.direct.iter().filter(|it| it.2.len() == 200) {
                    let number = u32::from_be_bytes(data[..4].try_into().unwrap()) as usize;
                    // A straggler of the play before has the number of a later one, or of none.
                    let sent = self.sent.get(number).filter(|&sent| sent < time);
                    waits.extend(sent.map(|&sent| *time - sent - delay));
                }
            });
        }
        waits.sort();
        let kbit = (waits.len() as f64 * 260.0 / span.as_secs_f64()) as u64 / KBIT;
        let outcome =
            (waits.len() as f64 / self.sent.len() as f64, kbit, waits[waits.len() * 95 / 100]);
        println!("{outcome:?}, believing {:?}", self.uplink());
        outcome
    }
}

#[test]
fn a_peer_finds_its_uplink_fills_it_and_keeps_the_queue_short() {
    for (seed, readers, kbit) in
        [(1, 2, 256), (2, 20, 512), (3, 20, 1000), (4, 1, 1000), (5, 30, 10_000)]
    {
        let mut star = Star::new(seed, readers, kbit);
        assert_eq!(star.uplink(), None);
        star.play(3 * SECOND, 3 * kbit);
        star.play(10 * SECOND, 3 * kbit);
        let (share, carried, wait) = star.outcome();
        assert!(share > 0.99 && carried > kbit * 8 / 10 && wait < 100 * MILLISECOND, "{kbit}");
        assert!((kbit * 3 / 4..kbit * 5 / 4).contains(&star.uplink().unwrap()), "{kbit}");
    }
}

#[test]
fn the_estimate_follows_a_link_that_changes_and_is_forgotten_without_one() {
    let mut star = Star::new(6, 10, 2000);
    for kbit in [2000, 500, 4000] {
        star.ring.sim.set_link(star.sender, Some(kbit * KBIT));
        star.play(4 * SECOND, 6000);
        star.play(2 * SECOND, 6000);
        let (share, carried, _) = star.outcome();
        assert!(share > 0.99 && carried > kbit * 3 / 4, "{kbit}");
    }
    star.ring.sim.set_link(star.sender, None);
    star.play(62 * SECOND, 500);
    assert_eq!(star.uplink(), None);
}

#[test]
fn random_loss_does_not_lower_the_estimate() {
    let mut star = Star::new(7, 20, 1000);
    star.ring.sim.set_faults(Faults { loss: 0.02, ..Faults::default() });
    star.play(10 * SECOND, 400);
    assert_eq!(star.uplink(), None);
    star.play(3 * SECOND, 2000);
    star.play(10 * SECOND, 2000);
    let (share, carried, _) = star.outcome();
    assert!(share > 0.97 && carried > 780);
}

#[test]
fn jitter_seldom_holds_anything_back() {
    for (millis, tolerated) in [(30, 0), (80, 4), (200, 10)] {
        let is_held_back = |&seed: &u64| {
            let mut star = Star::new(seed, 20, 50_000);
            let reordering = millis * MILLISECOND;
            star.ring.sim.set_faults(Faults { reordering, ..Faults::default() });
            star.play(2 * SECOND, 2000);
            star.play(2 * SECOND, 2000);
            star.outcome().1 <= 1900
        };
        let held_back = (15..45).filter(is_held_back).count();
        assert!(held_back <= tolerated, "{held_back} of 30 with {millis} ms");
    }
}

#[test]
fn a_slow_reader_is_not_taken_for_the_uplink() {
    for slow in 0..3 {
        let mut star = Star::new(8, 3, 10_000);
        star.ring.sim.set_link(star.readers[slow], Some(50 * KBIT));
        star.play(10 * SECOND, 3000);
        assert_eq!(star.uplink(), None);
    }
}

#[test]
fn ordinary_messages_yield_to_a_reliable_one_and_keep_a_share() {
    let mut star = Star::on(Delays::fixed(20 * MILLISECOND), 9, 2, 256);
    star.play(5 * SECOND, 1000);
    let reader = star.readers[0];
    star.ring.send(star.sender, reader, numbered(0, 16_000), Class::Reliable);
    star.play(SECOND, 1000);
    assert!(star.ring.inbox(reader).contains(&numbered(0, 16_000)));

    star.ring.send(star.sender, reader, numbered(0, 200_000), Class::Reliable);
    star.play(5 * SECOND, 1000);
    let (share, carried, wait) = star.outcome();
    assert!(share > 0.98 && (30..80).contains(&carried) && wait < 300 * MILLISECOND);
}

#[test]
fn upkeep_does_not_wait_behind_a_transfer_to_a_slow_reader() {
    let mut star = Star::new(10, 3, 10_000);
    let (sender, reader) = (star.sender, star.readers[0]);
    star.ring.sim.set_link(reader, Some(50 * KBIT));
    star.ring.send(sender, reader, numbered(0, 1_000_000), Class::Reliable);
    star.ring.run(3 * SECOND);
    star.ring.send(sender, reader, "urgent", Class::Upkeep);
    star.ring.until(SECOND, |ring| ring.inbox(reader) == ["urgent"]);
    star.ring.until(30 * SECOND, |ring| ring.inbox(reader).len() == 2);
}

#[test]
fn one_links_upkeep_does_not_starve_the_others() {
    let mut star = Star::new(10, 6, 1000);
    star.play(10 * SECOND, 2000);
    let (sender, readers) = (star.sender, star.readers.clone());
    (0..1000).for_each(|it| star.ring.send(sender, readers[0], numbered(it, 1000), Class::Upkeep));
    star.ring.run(SECOND);
    readers[1..].iter().for_each(|&it| star.ring.send(sender, it, "news", Class::Upkeep));
    let has_news = |ring: &Ring, reader| ring.inbox(reader).last().is_some_and(|it| it == "news");
    star.ring.until(SECOND, |ring| readers[1..].iter().all(|&it| has_news(ring, it)));
}

#[test]
fn a_flood_of_datagrams_does_not_starve_the_stream() {
    let mut star = Star::new(11, 3, 10_000);
    let reader = star.readers[0];
    star.readers.truncate(1);
    star.ring.sim.set_link(reader, Some(50 * KBIT));
    star.play(2 * SECOND, 2000);
    star.ring.send(star.sender, reader, "urgent", Class::Upkeep);
    star.play(2 * SECOND, 2000);
    assert!(star.ring.inbox(reader).contains(&"urgent".into()));
}

#[test]
fn thirty_dials_each_way_open_in_order_while_play_goes_on() {
    let ring = Ring::empty(12, leaves(8), Delays::fixed(30 * MILLISECOND));
    let mut ring = Ring { sim: ring.sim.with_links(Some(1000 * KBIT)), ..ring }.grown(130);
    ring.run(30 * SECOND);
    let sender = ring.peers()[70];
    let is_linked = |peer: &Peer| ring.view(sender, |_, it| it.is_linked(ring.sim.id(*peer)));
    let others = ring.peers().into_iter().filter(|&peer| peer != sender);
    let (readers, strangers): (Vec<_>, Vec<_>) = others.partition(is_linked);
    let mut star = Star { ring, sender, readers: readers[..8].to_vec(), sent: Vec::new() };
    star.play(SECOND, 300);
    let (dialled, dialling, start) = (&strangers[..30], &strangers[30..60], star.ring.sim.now());
    dialled.iter().for_each(|&to| star.ring.send(sender, to, "hello", Class::Reliable));
    dialling.iter().for_each(|&from| star.ring.send(from, sender, "hello", Class::Reliable));
    star.play(3 * SECOND, 300);
    let arrival =
        |&peer: &Peer| star.ring.view(peer, |it, _| it.direct.first().map(|it| it.0 - start));
    let arrivals = Vec::from_iter(dialled.iter().map(arrival));
    let (share, carried, wait) = star.outcome();
    assert_eq!(star.ring.inbox(sender).len(), 30);
    assert!(arrivals[0].is_some() && arrivals.is_sorted());
    assert!(share > 0.97 && carried > 180 && wait < 150 * MILLISECOND);
    assert!(!star.ring.notices(sender).iter().any(|it| matches!(it, Notice::Lost(_))));
}

#[test]
fn a_thin_member_becomes_a_guest_and_a_member_again_when_its_link_allows() {
    let mut star = Star::new(13, 9, 256);
    star.play(6 * SECOND, 500);
    assert_eq!(star.ring.standing(star.sender), Standing::Guest);
    assert!(star.ring.is_one_ring(&star.readers));
    star.play(90 * SECOND, 500);
    assert_eq!(star.ring.standing(star.sender), Standing::Guest);
    star.ring.sim.set_link(star.sender, Some(2000 * KBIT));
    star.play(3 * SECOND, 1000);
    star.ring.settle(10 * SECOND);
}

#[test]
fn a_thin_member_keeps_its_keys_if_nobody_has_more_or_the_others_go() {
    let mut thin = leaves(8);
    thin.upload = Some(200 * KBIT);
    let mut ring = Ring::of(6, 14, thin.clone());
    ring.run(30 * SECOND);
    assert!(ring.is_one_ring(&ring.peers()));

    let mut ring = Ring::of(3, 14, leaves(8));
    let others = ring.peers();
    ring.config = thin;
    let peer = ring.spawn(&others[..1]);
    ring.run(10 * SECOND);
    assert_eq!(ring.standing(peer), Standing::Guest);
    others[..2].iter().for_each(|&other| ring.crash(other));
    ring.settle(60 * SECOND);
}

#[test]
fn a_newcomer_whose_queue_is_full_from_the_start_finds_its_uplink() {
    for seed in 50..80 {
        let mut ring = Ring::of(40, seed, leaves(32));
        let readers = ring.peers();
        let sender = ring.spawn(&readers[..1]);
        ring.sim.set_link(sender, Some(1000 * KBIT));
        ring.until(5 * SECOND, |ring| ring.view(sender, |_, overlay| overlay.connections() > 1));
        let mut star = Star { ring, sender, readers, sent: Vec::new() };
        star.play(4 * SECOND, 5000);
        star.play(2 * SECOND, 5000);
        assert!(star.outcome().0 > 0.99, "{seed}");
    }
}
