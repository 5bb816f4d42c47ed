//! Feeds, on Scribe alone.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{
    Class, Config, Handle, Id, Parcel, Time,
    sim::{Delays, Peer, Simulator},
};
use palmier_proto::feeds::{Change, Join, Message, message::Body};
use palmier_scribe::{Event, FEED_PROTOCOL, FeedEvent, Item, Keep, Scribe, Sieve, Source, Tree};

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

const SECOND: Duration = Duration::from_secs(1);
const BUSY: usize = 16;

/// Peers that all follow some busy feeds, which are like a battle's cells.
struct Crowd {
    sim: Simulator<Scribe>,
    peers: Vec<(Peer, Handle<Scribe>)>,
    /// Each with its root. Those after the first `BUSY` are silent.
    feeds: Vec<(Id, usize)>,
    ticks: u64,
    /// How long each lossy value took.
    delays: Vec<Duration>,
}

impl Crowd {
    /// `setup` changes each peer's settings, and may name its LAN.
    fn new(size: usize, feeds: usize, setup: impl Fn(usize, &mut Config) -> Option<u32>) -> Self {
        let (sim, (peers, delays)) = (Simulator::new(7, Delays::uniform()), <_>::default());
        let mut crowd = Self { sim, peers, feeds: Vec::new(), ticks: 0, delays };
        for index in 0..size {
            let mut config = Config::default();
            config.proximity = true;
            let lan = setup(index, &mut config);
            let through = Vec::from_iter(crowd.peers.get(index / 2).map(|(peer, _)| *peer));
            let peer = crowd.sim.spawn(config, &through, Scribe::default());
            lan.inspect(|&lan| crowd.sim.set_lan(peer.0, lan));
            crowd.peers.push(peer);
            crowd.pass((10 * SECOND / (index as u32 + 1)).min(SECOND / 2));
        }
        crowd.pass(10 * SECOND);
        for key in (0..feeds).map(|number| Id::hash(&number.to_be_bytes()[4..])) {
            let root = (0..size).find(|&it| crowd.peers[it].1.read(|_, on| on.owns(key))).unwrap();
            crowd.peers[root].1.with(|scribe, on| scribe.open_feed(on, key)).unwrap();
            crowd.feeds.push((key, root));
        }
        (1..=15).for_each(|item| crowd.set(item, 480, Keep::Always));
        crowd
    }

    fn id(&self, peer: usize) -> Id {
        self.sim.id(self.peers[peer].0)
    }

    fn pass(&mut self, span: Duration) {
        let end = self.sim.now() + span;
        while let Some(peer) = self.sim.step(end) {
            let now = self.sim.now();
            while let Some(event) = self.peers[peer.index()].1.take(Scribe::poll) {
                if let Event::Feed { event: FeedEvent::Changed { item: 0, value, .. }, .. } = event
                {
                    let set = u64::from_be_bytes(value[..8].try_into().unwrap());
                    self.delays.push(now - Time::from_micros(set));
                }
            }
        }
    }

    fn set_in(&self, feed: usize, item: u64, size: usize, keep: Keep) {
        let mut value = self.sim.now().as_micros().to_be_bytes().to_vec();
        value.resize(size, 0);
        let ((key, root), item) = (self.feeds[feed], Item::new(item, value.into(), keep));
        self.peers[root].1.with(|scribe, on| scribe.set_item(on, key, item)).unwrap();
    }

    fn set(&self, item: u64, size: usize, keep: Keep) {
        (0..self.feeds.len().min(BUSY)).for_each(|feed| self.set_in(feed, item, size, keep));
    }

    fn follow(&self, peer: usize) {
        for &(key, _) in &self.feeds {
            let source = Source::key(Bytes::new());
            self.peers[peer].1.with(|scribe, on| scribe.follow(on, key, source)).unwrap();
        }
    }

    /// Each busy feed has a lossy change every 400 ms, and a reliable one every second.
    fn play(&mut self, tenths: u64) {
        for _ in 0..tenths {
            for feed in 0..self.feeds.len().min(BUSY) {
                let tick = self.ticks + feed as u64;
                if tick.is_multiple_of(4) {
                    self.set_in(feed, 0, 600, Keep::Latest);
                }
                if tick.is_multiple_of(10) {
                    self.set_in(feed, 1 + tick / 10 % 15, 480, Keep::Always);
                }
            }
            self.ticks += 1;
            self.pass(SECOND / 10);
        }
    }

    fn tree(&self, peer: usize, feed: usize) -> Tree {
        self.peers[peer].1.read(|scribe, on| scribe.feed_tree(on, self.feeds[feed].0)).unwrap()
    }

    fn is_placed(&self, peer: usize) -> bool {
        (0..self.feeds.len()).all(|feed| self.tree(peer, feed).root.is_some())
    }

    #[track_caller]
    fn play_until(&mut self, seconds: u32, done: impl Fn(&Self) -> bool) {
        let end = self.sim.now() + seconds * SECOND;
        while !done(self) {
            assert!(self.sim.now() < end, "not within {seconds} s");
            self.play(1);
        }
    }

    fn children(&self, peer: usize) -> usize {
        (0..self.feeds.len().min(BUSY)).map(|feed| self.tree(peer, feed).children.len()).sum()
    }

    fn connections(&self) -> usize {
        self.peers.iter().map(|(_, peer)| peer.read(|_, overlay| overlay.connections())).sum()
    }
}

#[test]
fn a_crowd_follows_on_the_links_that_it_has_and_shares_the_forwarding() {
    let size = 150;
    let mut crowd = Crowd::new(size, 20, |peer, config| {
        config.upload = Some(if peer % 10 == 9 { 48_000 } else { 125_000 });
        None
    });
    let links = crowd.connections();
    (0..size).for_each(|peer| crowd.follow(peer));
    crowd.play_until(10, |crowd| (0..size).all(|peer| crowd.is_placed(peer)));
    assert!(crowd.connections() < links + size, "{} after {links}", crowd.connections());
    crowd.play_until(15, |crowd| (0..size).all(|peer| crowd.children(peer) <= 3 * BUSY));
    let thin: usize = (9..size).step_by(10).map(|peer| crowd.children(peer)).sum();
    assert!(thin < size / 10 * BUSY / 2, "{thin}");

    crowd.play(30);
    crowd.delays.clear();
    crowd.play(20);
    let timely = crowd.delays.iter().filter(|&&delay| delay < SECOND / 2).count();
    assert!(timely * 100 >= size * BUSY * 5 * 98, "{timely}");
}

#[test]
fn a_follower_that_moves_is_not_sent_the_items_that_it_holds() {
    let size = 60;
    let mut crowd = Crowd::new(size, 1, |_, _| None);
    crowd.set(99, 100_000, Keep::Always);
    (0..size).for_each(|peer| crowd.follow(peer));
    crowd.play_until(10, |crowd| (0..size).all(|peer| crowd.is_placed(peer)));
    let others = || (0..size).filter(|&peer| peer != crowd.feeds[0].1);
    let victim = others().max_by_key(|&peer| crowd.children(peer)).unwrap();
    let (gone, orphans) = (crowd.id(victim), crowd.children(victim));
    let sent =
        |crowd: &Crowd| Vec::from_iter(crowd.peers.iter().map(|it| it.1.traffic().bytes_out));
    let before = sent(&crowd);
    crowd.sim.crash(crowd.peers[victim].0);
    crowd.set(100, 8, Keep::Always);
    let key = crowd.feeds[0].0;
    let items =
        |crowd: &Crowd, peer: usize| crowd.peers[peer].1.read(|it, on| it.items(on, key).len());
    let mended =
        |crowd: &Crowd, peer| crowd.tree(peer, 0).parent != Some(gone) && items(crowd, peer) == 18;
    let end = crowd.sim.now() + 20 * SECOND;
    while !(0..size).all(|peer| peer == victim || mended(&crowd, peer)) {
        assert!(crowd.sim.now() < end);
        crowd.pass(SECOND / 10);
    }
    let most = sent(&crowd).iter().zip(before).map(|(after, before)| after - before).max().unwrap();
    assert!(orphans >= 2 && most < 100_000, "{orphans} for {most}");
}

#[test]
fn a_feed_crosses_the_uplink_of_a_lan_once_even_after_its_gateway_has_gone() {
    let mut island = Vec::from_iter(40..48);
    let mut crowd = Crowd::new(48, 3, |peer, config| {
        config.lan = peer >= 40;
        config.lan.then_some(1)
    });
    crowd.feeds.retain(|(_, root)| !island.contains(root));
    (30..48).for_each(|peer| crowd.follow(peer));
    for patience in [3, 25] {
        let ids = Vec::from_iter(island.iter().map(|&peer| crowd.id(peer)));
        let gateways = |crowd: &Crowd, feed| {
            let is_outer =
                |peer: &usize| crowd.tree(*peer, feed).parent.is_none_or(|it| !ids.contains(&it));
            Vec::from_iter(island.iter().copied().filter(is_outer))
        };
        crowd.play_until(patience, |crowd| {
            island.iter().all(|&peer| crowd.is_placed(peer))
                && (0..crowd.feeds.len()).all(|feed| gateways(crowd, feed).len() == 1)
        });
        let gateway = gateways(&crowd, 0)[0];
        crowd.sim.crash(crowd.peers[gateway].0);
        island.retain(|&peer| peer != gateway);
    }
}

#[test]
fn a_late_lossy_value_replaces_no_newer_one_and_brings_back_no_removed_item() {
    let mut audience = Audience::new(3);
    audience.follow(1, Sieve::default());
    audience.pass(2);
    let (feed, follower) = (audience.feed, audience.sim.id(audience.peers[1].0));
    let stamp = audience.peers[0].1.clock().as_micros() - 1;
    audience.peers[0].1.with(|scribe, overlay| {
        for (item, keep) in (1..).zip([Keep::Always, Keep::Latest, Keep::Not]) {
            scribe.set_item(overlay, feed, Item::new(item, vec![2].into(), keep)).unwrap();
        }
    });
    audience.pass(1);
    for item in 1..=3 {
        let late = Change { item, value: vec![1].into(), lossy: true, stamp, ..Change::default() };
        let late = Message { tag: u128::from(feed) as u64, body: Some(Body::Change(late)) };
        let late = Parcel::new(FEED_PROTOCOL, &late);
        assert!(audience.peers[0].1.with(|_, overlay| overlay.send(
            follower,
            &late,
            Class::Reliable
        )));
    }
    audience.pass(1);
    assert_eq!(audience.table(1), [(1, 2), (2, 2)].into());
}

#[test]
fn tables_that_were_begun_before_any_clock_ran_are_told_apart() {
    let mut audience = Audience::new(1);
    audience.set(1, 1);
    let first = [audience.peers[0].0];
    audience.peers.push(audience.sim.spawn(Config::default(), &first, Scribe::default()));
    audience.peers[1].1.with(|scribe, overlay| {
        scribe.open_feed(overlay, audience.feed).unwrap();
        let item = Item::new(1, vec![2].into(), Keep::Always);
        scribe.set_item(overlay, audience.feed, item).unwrap();
    });
    audience.follow(1, Sieve::default());
    audience.pass(10);
    assert_eq!(audience.table(1), [(1, 1)].into());
}
