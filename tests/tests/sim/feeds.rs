//! Feeds, on Scribe alone.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{
    Class, Config, Handle, Id, Parcel,
    sim::{Delays, Peer, Simulator},
};
use palmier_proto::feeds::{Change, Join, Message, message::Body};
use palmier_scribe::{FEED_PROTOCOL, Item, Keep, Scribe, Sieve, Source};

/// A ring whose first peer is the root of one feed, since the feed's key is its id.
struct Audience {
    sim: Simulator<Scribe>,
    peers: Vec<(Peer, Handle<Scribe>)>,
    feed: Id,
}

impl Audience {
    fn new(size: usize) -> Self {
        let mut sim = Simulator::new(1, Delays::uniform());
        let root = sim.spawn(Config::default(), &[], Scribe::default());
        let mut audience = Self { feed: sim.id(root.0), peers: vec![root], sim };
        for _ in 1..size {
            let first = [audience.peers[0].0];
            audience.peers.push(audience.sim.spawn(Config::default(), &first, Scribe::default()));
            audience.pass(1);
        }
        audience.peers[0].1.with(|scribe, on| scribe.open_feed(on, audience.feed)).unwrap();
        audience
    }

    fn pass(&mut self, seconds: u64) {
        let end = self.sim.now() + Duration::from_secs(seconds);
        while let Some(peer) = self.sim.step(end) {
            self.peers[peer.index()].1.take(|scribe| while scribe.poll().is_some() {});
        }
    }

    fn follow(&self, peer: usize, sieve: Sieve) {
        let source = Source::key(Bytes::new()).through(sieve);
        self.peers[peer].1.with(|scribe, on| scribe.follow(on, self.feed, source)).unwrap();
    }

    fn unfollow(&self, peer: usize) {
        self.peers[peer].1.with(|scribe, overlay| scribe.unfollow(overlay, self.feed));
    }

    /// Sets an item whose value is its marks.
    fn set(&self, number: u64, marks: u8) {
        let item = Item::new(number, vec![marks].into(), Keep::Always).marked(marks.into());
        self.peers[0].1.with(|scribe, overlay| scribe.set_item(overlay, self.feed, item)).unwrap();
    }

    fn table(&self, peer: usize) -> BTreeMap<u64, u8> {
        let items = self.peers[peer].1.read(|scribe, overlay| scribe.items(overlay, self.feed));
        items.into_iter().map(|(number, value, _)| (number, value[0])).collect()
    }

    fn is_followed(&self) -> bool {
        self.peers[0].1.read(|scribe, _| scribe.is_followed(self.feed))
    }
}

#[test]
fn every_follower_holds_what_its_sieve_passes_whoever_comes_and_goes() {
    let mut audience = Audience::new(90);
    let wanted = |peer: usize| 1u8 << (peer % 3);
    let mut model = BTreeMap::new();
    let mut followers = Vec::new();
    for round in 0..4 {
        for peer in (1..90).filter(|peer| peer % 4 == round) {
            audience.follow(peer, Sieve::new(wanted(peer).into(), 0));
            followers.push(peer);
        }
        for number in 0..30 {
            let marks = 1 << ((number + round as u64 * (number % 2)) % 3);
            audience.set(number, marks);
            model.insert(number, marks);
        }
        audience.pass(2);
    }
    followers.drain(..10).for_each(|peer| audience.sim.crash(audience.peers[peer].0));
    followers.drain(..10).for_each(|peer| audience.unfollow(peer));
    audience.set(30, 7);
    model.insert(30, 7);
    audience.pass(30);
    for &peer in &followers {
        let due = model.iter().filter(|(_, marks)| *marks & wanted(peer) != 0);
        assert_eq!(audience.table(peer), due.map(|(number, marks)| (*number, *marks)).collect());
    }
}

#[test]
fn a_late_join_from_before_a_restart_leaves_no_child_behind() {
    let mut audience = Audience::new(3);
    let ((root, _), (peer, old)) = (audience.peers[0].clone(), audience.peers[1].clone());
    let contact = old.read(|_, overlay| overlay.contact().encode());
    audience.peers[1].1 =
        audience.sim.restart(peer, Config::default(), &[root], Vec::new(), Scribe::default());
    audience.pass(5);
    audience.follow(1, Sieve::default());
    audience.pass(2);

    let feed = audience.feed;
    let join = Join { key: Some(feed.into()), contact, attempt: 500, ..Join::default() };
    let late = Message { tag: u128::from(feed) as u64, body: Some(Body::Join(join)) };
    let joiner = &audience.peers[1].1;
    joiner.with(|_, overlay| overlay.route(feed, FEED_PROTOCOL, &late, Class::Upkeep)).unwrap();
    audience.pass(3);
    audience.set(1, 1);
    audience.pass(1);
    assert_eq!(audience.table(1), [(1, 1)].into());
    audience.unfollow(1);
    audience.pass(1);
    assert!(!audience.is_followed());
}

#[test]
fn a_follower_that_declines_the_adoption_of_its_former_self_keeps_its_own() {
    let mut audience = Audience::new(3);
    audience.follow(1, Sieve::default());
    audience.pass(2);

    // Attempts count from the start of a run, so those of a longer run are higher.
    let (feed, leave) = (audience.feed, Some(Body::Leave(500 << 24)));
    let late = Parcel::new(FEED_PROTOCOL, &Message { tag: u128::from(feed) as u64, body: leave });
    assert!(audience.peers[1].1.with(|_, overlay| overlay.send(feed, &late, Class::Upkeep)));
    audience.pass(1);
    audience.set(1, 1);
    audience.pass(1);
    assert_eq!(audience.table(1), [(1, 1)].into());
}

#[test]
fn a_follower_can_neither_change_an_item_nor_enrol_another_peer() {
    let mut audience = Audience::new(45);
    audience.set(1, 1);
    (1..44).for_each(|peer| audience.follow(peer, Sieve::default()));
    audience.pass(4);
    let (feed, peers) = (audience.feed, &audience.peers);
    let tree = |peer: usize| peers[peer].1.read(|scribe, on| scribe.feed_tree(on, feed)).unwrap();
    let liar = (1..44).find(|&peer| !tree(peer).children.is_empty()).unwrap();
    let change = Change { item: 1, value: vec![9].into(), ..Change::default() };
    let signed = Change { stamp: u64::MAX, signature: vec![0; 64].into(), ..change.clone() };
    let contact = peers[44].1.read(|_, overlay| overlay.contact().encode());
    let join = Join {
        key: Some(feed.into()),
        contact,
        passed: true,
        time_ms: u64::MAX,
        ..Join::default()
    };
    let targets = [tree(liar).children, vec![feed]].concat();
    for body in [Body::Change(change), Body::Change(signed), Body::Join(join)] {
        let lie =
            Parcel::new(FEED_PROTOCOL, &Message { tag: u128::from(feed) as u64, body: Some(body) });
        for &to in &targets {
            assert!(peers[liar].1.with(|_, overlay| overlay.send(to, &lie, Class::Reliable)));
        }
    }
    let heard = |it: &Audience| it.peers[44].1.read(|scribe, _| scribe.counters().upkeep_messages);
    let before = heard(&audience);
    audience.set(2, 2);
    audience.pass(2);
    (1..44).for_each(|peer| assert_eq!(audience.table(peer), [(1, 1), (2, 2)].into()));
    assert_eq!(heard(&audience), before);
}
