//! What the public interface cannot bring about: failing disks, lost publications, counters near
//! their end, and messages that no peer would send.

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::{
    Application, Class, Config, Handle, Parcel, Random, Watch,
    sim::{Delays, Peer, Simulator},
};
use palmier_proto::objects::{self as wire, answer, message::Body, order};
use rand::{RngExt, SeedableRng};

use super::{state::State, *};
use crate::limits::MAX_DATA;

type Disk = BTreeMap<Bytes, Bytes>;

/// `Objects` with a disk that answers at once, and no Scribe.
struct Bare {
    objects: Objects,
    disk: Disk,
    full: bool,
    results: Vec<Result<Outcome, Error>>,
    published: Vec<Bytes>,
    heard: Vec<Bytes>,
    /// For each conflict, how many results had come before it.
    conflicts: Vec<usize>,
}

impl Bare {
    fn new(disk: Disk) -> Self {
        let objects = Objects::new(disk.clone().into_iter().collect(), true).unwrap();
        let (results, published, heard, conflicts) = Default::default();
        Self { objects, disk, full: false, results, published, heard, conflicts }
    }

    fn act<R>(
        &mut self,
        overlay: &mut Overlay,
        on: impl FnOnce(&mut Objects, &mut Overlay) -> R,
    ) -> R {
        let result = on(&mut self.objects, overlay);
        while let Some(output) = self.objects.poll() {
            match output {
                Output::Placed { .. } | Output::Deposed(_) => {}
                Output::Done(_, result) => self.results.push(result),
                Output::Publish(_, data) => self.published.push(data),
                Output::Save(batch) => {
                    for (key, value) in batch.into_iter().filter(|_| !self.full) {
                        self.disk.remove(&key);
                        self.disk.extend(value.map(|value| (key, value)));
                    }
                    self.objects.on_saved(overlay, !self.full);
                }
                Output::Conflict(..) => self.conflicts.push(self.results.len()),
                Output::Changed(..) | Output::Refused => {}
            }
        }
        result
    }
}

impl Application for Bare {
    fn on_direct(
        &mut self,
        on: &mut Overlay,
        from: Id,
        _: u32,
        data: Bytes,
    ) -> Result<(), Malformed> {
        self.heard.push(data.clone());
        self.act(on, |objects, on| objects.on_direct(on, from, data))
    }

    fn on_deliver(&mut self, on: &mut Overlay, message: Routed) -> Result<(), Malformed> {
        self.heard.push(message.payload.clone());
        self.act(on, |objects, on| objects.on_deliver(on, message))
    }

    fn on_notice(&mut self, on: &mut Overlay, notice: &Notice) {
        self.act(on, |objects, on| objects.on_notice(on, notice));
    }

    fn deadline(&self) -> Time {
        self.objects.deadline()
    }

    fn on_deadline(&mut self, on: &mut Overlay) {
        self.act(on, Objects::on_deadline);
    }

    fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.objects.neighbours(list);
    }

    fn has_events(&self) -> bool {
        false
    }
}

struct Ring {
    simulator: Simulator<Bare>,
    peers: Vec<(Peer, Handle<Bare>)>,
}

fn group() -> Id {
    Id::hash(b"\0\0\0\x07palmiergroup")
}

fn put(value: &'static str) -> Operation {
    Operation::Write { object: "x".into(), value: Some(value.into()), expect: None }
}

fn get() -> Operation {
    Operation::Get { object: "x".into() }
}

fn read(value: &'static str, version: u64) -> Result<Outcome, Error> {
    Ok(Outcome::Read { value: Some(value.into()), version })
}

fn record(name: &str, size: usize) -> Record {
    let mut record = Record { name: name.into(), ..Record::default() };
    record.write(Some(&vec![0; size].into()), Id::from(1), 1, true);
    record
}

fn restore(records: impl IntoIterator<Item = Record>) -> Body {
    Body::Restore(wire::Restore { name: "group".into(), records: Vec::from_iter(records) })
}

impl Ring {
    /// The peers are in the order of their claim to the group.
    fn new(size: usize) -> Self {
        let mut ring = Self { simulator: Simulator::new(1, Delays::uniform()), peers: vec![] };
        for _ in 0..size {
            let first = Vec::from_iter(ring.peers.first().map(|(peer, _)| *peer));
            ring.peers.push(ring.simulator.spawn(
                Config::default(),
                &first,
                Bare::new(Disk::new()),
            ));
        }
        ring.run(5000);
        ring.peers.sort_by_key(|(peer, _)| ring.simulator.id(*peer).rank(group()));
        ring
    }

    fn run(&mut self, millis: u64) {
        let until = self.simulator.now() + Duration::from_millis(millis);
        while self.simulator.step(until).is_some() {}
    }

    #[track_caller]
    fn until(&mut self, seconds: u64, holds: impl Fn(&Self) -> bool) {
        let end = self.simulator.now() + Duration::from_secs(seconds);
        while !holds(self) {
            assert!(self.simulator.now() < end, "not within {seconds} s");
            self.run(100);
        }
    }

    fn act<R>(&self, peer: usize, action: impl FnOnce(&mut Objects, &mut Overlay) -> R) -> R {
        self.peers[peer].1.with(|bare, overlay| bare.act(overlay, action))
    }

    fn take<R>(&self, peer: usize, take: impl FnOnce(&mut Bare) -> R) -> R {
        self.peers[peer].1.take(take)
    }

    fn ask(&mut self, peer: usize, operation: Operation) -> Result<Outcome, Error> {
        let name = "group".into();
        self.act(peer, |it, on| it.request(on, group(), &name, Ticket(0), operation)).unwrap();
        loop {
            if let Some(result) = self.take(peer, |bare| bare.results.pop()) {
                return result;
            }
            self.run(10);
        }
    }

    fn send(&self, from: usize, to: usize, body: Body) {
        let to = self.act(to, |_, on| on.contact().clone());
        let message = Message { group: Some(group().into()), body: Some(body) };
        self.act(from, |_, on| on.send_to(&to, &Parcel::new(PROTOCOL, &message), Class::Reliable));
    }

    fn fill_disks(&self, peers: std::ops::Range<usize>, full: bool) {
        peers.for_each(|peer| self.take(peer, |bare| bare.full = full));
    }
}

#[test]
fn full_disks_fail_writes_but_not_reads_until_there_is_room() {
    for size in [1, 2, 5] {
        let mut ring = Ring::new(size);
        ring.ask(0, put("old")).unwrap();
        ring.run(1000);
        ring.fill_disks(0..size, true);
        for _ in 0..3 {
            let error = ring.ask(size - 1, put("refused")).unwrap_err();
            assert!(error.to_string().contains("disk is full"), "{error}");
            assert_eq!(ring.ask(size - 1, get()), read("old", 1));
        }
        ring.fill_disks(0..size, false);
        assert_eq!(ring.ask(0, put("new")), Ok(Outcome::Written { version: 2 }));
    }
}

#[test]
fn a_write_needs_a_majority_of_the_disks_and_the_rest_catch_up() {
    let mut ring = Ring::new(5);
    ring.ask(0, put("one")).unwrap();
    ring.fill_disks(0..2, true);
    assert_eq!(ring.ask(0, put("two")), Ok(Outcome::Written { version: 2 }));
    ring.fill_disks(0..3, true);
    assert!(matches!(ring.ask(0, put("three")), Err(Error::Unavailable { .. })));
    ring.run(30_000);
    ring.fill_disks(0..3, false);
    ring.run(10_000);
    let Ok(Outcome::Written { version }) = ring.ask(0, put("four")) else { panic!() };
    ring.run(1000);
    for peer in 0..5 {
        let restarted = Bare::new(ring.take(peer, |bare| bare.disk.clone()));
        let expected = Object { name: "x".into(), value: Some("four".into()), version };
        assert_eq!(restarted.objects.copy(group()), [expected]);
    }
}

#[test]
fn a_member_converges_when_the_last_changes_are_never_published() {
    let mut ring = Ring::new(8);
    ring.act(7, |objects, on| objects.follow(on, group(), &"group".into(), 0));
    ring.ask(0, put("one")).unwrap();
    ring.ask(0, put("two")).unwrap();
    ring.take(0, |bare| bare.published.clear());
    assert_eq!(ring.act(7, |objects, _| objects.copy(group())), []);
    ring.run(5000);
    for data in ring.take(0, |bare| std::mem::take(&mut bare.published)) {
        ring.act(7, |objects, on| objects.on_published(on, group(), data)).unwrap();
    }
    ring.run(1000);
    assert_eq!(ring.act(7, |objects, _| objects.copy(group()))[0].version, 2);
}

#[test]
fn a_group_without_objects_leaves_nothing_behind() {
    let mut ring = Ring::new(8);
    ring.act(7, |objects, on| objects.follow(on, group(), &"group".into(), 0));
    assert_eq!(ring.ask(6, get()), Ok(Outcome::Read { value: None, version: 0 }));
    let stale = Operation::Write { object: "x".into(), value: None, expect: Some(3) };
    assert_eq!(ring.ask(6, stale), Err(Error::Stale { version: 0 }));
    ring.act(7, |objects, on| objects.unfollow(on, group()));
    ring.send(7, 0, restore([]));
    ring.send(7, 0, restore([record("too large", 2 * MAX_DATA)]));
    ring.run(40_000);
    for peer in 0..8 {
        ring.take(peer, |Bare { objects, disk, .. }| {
            assert!(objects.roles.roots.is_empty() && objects.roles.members.is_empty());
            assert_eq!(objects.roles.replica.promised(group()), 0);
            assert_eq!((objects.deadline(), disk.len()), (Time::NEVER, 0));
        });
    }
}

#[test]
fn a_member_gives_up_what_a_merged_group_has_no_room_for() {
    let mut ring = Ring::new(2);
    ring.send(0, 0, restore((0..600).map(|number| record(&number.to_string(), MAX_DATA))));
    ring.until(60, |ring| !ring.act(1, |objects, _| objects.copy(group())).is_empty());
    let entry = wire::Entry { records: vec![record("one more", MAX_DATA)], ..<_>::default() };
    let lost_branch = Changes { branch: 1, revision: 0, entries: vec![entry] };
    let holds = |ring: &Ring| {
        ring.act(1, |objects, _| objects.copy(group()).iter().any(|it| it.name == "one more"))
    };
    ring.act(1, |objects, on| {
        objects.follow(on, group(), &"group".into(), NO_OBJECTS);
        objects.on_published(on, group(), lost_branch.encode_to_vec().into()).unwrap();
        objects.doubt(on, group());
    });
    assert!(holds(&ring));
    ring.until(120, |ring| !holds(ring));
    ring.act(1, |objects, on| objects.unfollow(on, group()));
    ring.until(5, |ring| ring.take(1, |bare| bare.objects.roles.members.is_empty()));
}

#[test]
fn objects_without_a_head_are_not_saved() {
    let mut ring = Ring::new(2);
    let headless = wire::State { records: vec![record("x", 1)], ..<_>::default() };
    for kind in [order::Kind::Fence(false), order::Kind::Install(headless)] {
        ring.send(0, 1, Body::Order(wire::Order { epoch: 1, round: 0, kind: Some(kind) }));
    }
    ring.run(1000);
    assert_eq!(
        ring.take(1, |it| (it.objects.roles.replica.promised(group()), it.disk.len())),
        (1, 0)
    );
}

#[test]
fn counters_near_their_maximum_are_accepted() {
    let mut ring = Ring::new(1);
    ring.ask(0, put("old")).unwrap();
    let saved = ring.take(0, |bare| bare.disk.clone()).into_iter().collect();
    let (_, (_, mut old)) = disk::load(saved).unwrap().pop_first().unwrap();
    let (near, epoch) = (u64::MAX - 100, u64::MAX - (100 << 32));
    let head = old.head.take().unwrap();
    old.head = Some(wire::Head { epoch, index: near, revision: near, clock: near, ..head });
    old.records[0].version = u64::MAX - 1;
    let (mut state, mut journal, mut batch) = (State::default(), <_>::default(), Batch::new());
    state.replace(old, &mut journal);
    disk::save(group(), epoch, &state, &journal, &mut batch);

    let bare = Bare::new(batch.into_iter().map(|(key, value)| (key, value.unwrap())).collect());
    ring.peers[0].1 = ring.simulator.restart(ring.peers[0].0, Config::default(), &[], vec![], bare);
    assert_eq!(ring.ask(0, put("last")), Ok(Outcome::Written { version: u64::MAX }));
    assert_eq!(ring.ask(0, put("too many")), Err(Error::GroupFull));
    assert_eq!(ring.ask(0, get()), read("last", u64::MAX));
}

#[test]
fn old_messages_that_come_again_change_nothing() {
    let mut ring = Ring::new(6);
    for value in ["one", "two", "three"] {
        ring.ask(5, put(value)).unwrap();
    }
    let heard = ring.take(0, |bare| std::mem::take(&mut bare.heard));
    let messages = heard.into_iter().map(|data| Message::decode(data).unwrap());
    let requests: Vec<_> =
        messages.filter(|it| matches!(it.body, Some(Body::Request(_)))).collect();
    assert!(requests.len() >= 3);
    ring.simulator.crash(ring.peers[0].0);
    ring.run(10_000);
    for request in requests {
        ring.act(5, |_, on| on.route(group(), PROTOCOL, &request, Class::Reliable)).unwrap();
        ring.run(1000);
    }
    assert_eq!(ring.ask(5, get()), read("three", 3));
}

#[test]
fn damaged_messages_cause_no_panic_and_harm_no_other_group() {
    let mut ring = Ring::new(6);
    ring.act(5, |objects, on| objects.follow(on, group(), &"group".into(), 0));
    ring.ask(5, put("safe")).unwrap();
    ring.run(1000);
    let heard: Vec<_> = (0..6).flat_map(|peer| ring.take(peer, |it| it.heard.clone())).collect();
    let mut bodies: Vec<_> =
        heard.into_iter().map(|it| Message::decode(it).unwrap().body).collect();
    let kind = Some(order::Kind::Install(wire::State::default()));
    bodies.push(Some(Body::Order(wire::Order { epoch: 0, round: u64::MAX, kind })));
    let kind = Some(answer::Kind::Refused(u64::MAX));
    bodies.push(Some(Body::Answer(wire::Answer { epoch: 0, round: 0, kind })));

    let (mut random, mut refused) = (Random::seed_from_u64(1), 0);
    for step in 0..20_000u32 {
        let other = Id::hash(&(step / 500).to_be_bytes());
        let body = bodies[random.random_range(0..bodies.len())].clone();
        let mut bytes = Message { group: None, body }.encode_to_vec();
        for _ in 0..random.random_range(0..3) {
            let at = random.random_range(0..bytes.len());
            bytes[at] = random.random();
        }
        bytes.extend(Message { group: Some(other.into()), body: None }.encode_to_vec());
        let Ok(message) = Message::decode(&bytes[..]) else {
            let result = ring.act(0, |objects, on| objects.on_direct(on, other, bytes.into()));
            refused += u32::from(result.is_err());
            continue;
        };
        let to = ring.simulator.id(ring.peers[random.random_range(0..6)].0);
        ring.act(random.random_range(0..6), |objects, on| {
            objects.follow(on, other, &"group".into(), 0);
            on.send(to, &Parcel::new(PROTOCOL, &message), Class::Reliable);
            on.route(other, PROTOCOL, &message, Class::Reliable).unwrap();
        });
        ring.run(5);
    }
    assert!(refused > 1000);
    for peer in 0..6 {
        let saved = ring.take(peer, |bare| bare.disk.clone()).into_iter().collect();
        assert!(Objects::new(saved, true).is_ok());
    }
    assert_eq!(ring.ask(3, get()), read("safe", 1));
}

#[test]
fn a_conflict_does_not_overtake_the_confirmation_of_a_write() {
    let mut ring = Ring::new(3);
    ring.act(2, |objects, on| {
        objects.request(on, group(), &"group".into(), Ticket(0), put("lost")).unwrap();
        let lost = Some(wire::Mark { author: Some(on.id().into()), ..Default::default() });
        let conflict = wire::Conflict { object: "x".into(), lost, ..Default::default() };
        let notice = Message { group: Some(group().into()), body: Some(Body::Conflict(conflict)) };
        on.route(on.id(), PROTOCOL, &notice, Class::Reliable).unwrap();
    });
    ring.run(5000);
    assert_eq!(ring.take(2, |bare| bare.conflicts.clone()), [1]);
}
