//! What constraints save, and what they let a listener decide.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use palmier::{
    Condition, Entity, Error, Field, Listen, Listener, Occurrence, Shape, Topic, Verdict,
};
use serde::{Deserialize, Serialize};

use super::{SECOND, Subscriber, bells, town};
use crate::town::Town;

#[derive(Serialize, Deserialize)]
struct Collision {
    number: usize,
    a: Entity,
    b: Entity,
}

/// The messages that it takes, subscribing included, and each subscriber's handler calls.
fn collide(constrained: bool) -> (u64, Vec<Vec<usize>>) {
    let (mut town, collisions) = (town(200, 5), Topic::<Collision>::new("collision"));
    let listen = |peer: usize| -> (Entity, Listener) {
        let me = town.observer(peer, [0.0, 0.0], 0.0);
        town.worlds[peer].set_interest(me, None).unwrap();
        let mine = Field::new("a").is(me).or(Field::new("b").is(me));
        let when = if constrained { mine } else { Condition::always() };
        (me, town.worlds[peer].listen(me, &collisions).when(when).start().unwrap())
    };
    let subscribers: Vec<_> = (0..200).map(listen).collect();
    town.pass(10 * SECOND);
    for number in 0..2000 {
        let (a, b) = (number * 7 % 200, (number * 13 + number / 200 + 1) % 200);
        let collision = Collision { number, a: subscribers[a].0, b: subscribers[b].0 };
        town.worlds[a].raise(&collisions, &collision).everywhere().send().unwrap();
        town.pass(Duration::from_millis(2));
    }
    town.pass(2 * SECOND);
    let calls = |(peer, &(me, listener))| {
        let heard = town.heard(peer, listener).map(|event| collisions.read(event).unwrap());
        let own = heard.filter(|it| constrained || it.a == me || it.b == me);
        let mut numbers: Vec<_> = own.map(|it| it.number).collect();
        numbers.sort_unstable();
        numbers
    };
    (town.event_messages(), subscribers.iter().enumerate().map(calls).collect())
}

#[test]
fn subscribers_to_their_own_collisions_cost_a_twentieth() {
    let [(with, calls), (without, filtered)] = [true, false].map(collide);
    println!("{with} messages with constraints, and {without} without");
    assert_eq!(calls, filtered);
    assert!(calls.concat().len() > 3900 && with * 20 <= without);
}

impl Town {
    fn fussy(&self, peer: usize, shape: impl FnOnce(Listen) -> Listen) -> Subscriber {
        let entity = self.observer(peer, [0.0, 0.0], 50.0);
        let listener = shape(self.worlds[peer].listen(entity, &bells())).start().unwrap();
        Subscriber { peer, entity, listener }
    }

    fn ring(&self, peer: usize, numbers: impl IntoIterator<Item = u32>) {
        numbers
            .into_iter()
            .for_each(|it| self.worlds[peer].raise(&bells(), &it).everywhere().send().unwrap());
    }

    fn order(&self, subscriber: Subscriber) -> Vec<u32> {
        self.heard(subscriber.peer, subscriber.listener).map(|event| tone(event)).collect()
    }
}

fn tone(event: &Occurrence) -> u32 {
    bells().read(event).unwrap()
}

#[test]
fn an_event_that_nobody_wants_never_leaves_its_peer() {
    let mut town = town(20, 1);
    let subscribers: Vec<_> =
        (0..20).map(|peer| town.fussy(peer, |it| it.when(Field::new("").is(peer)))).collect();
    town.pass(10 * SECOND);
    let ring = |town: &mut Town, number| {
        let before = town.event_messages();
        town.ring(3, [number]);
        town.worlds[3].raise(&bells(), &number).area(Shape::point([1, 1])).send().unwrap();
        town.worlds[3].raise(&Topic::new("other"), &7).everywhere().send().unwrap();
        town.pass(2 * SECOND);
        town.event_messages() - before
    };
    assert_eq!(ring(&mut town, 99), 0);
    assert!((2..10).contains(&ring(&mut town, 7)));
    assert_eq!(town.bells(subscribers[7]), [7, 7]);
    town.worlds[7].unlisten(subscribers[7].listener);
    town.pass(10 * SECOND);
    assert_eq!(ring(&mut town, 7), 0);
}

#[test]
fn conditions_too_many_to_merge_lose_nothing() {
    let mut town = town(12, 1);
    let wanted = |peer: usize| (0..300).map(move |index| (index * 12 + peer) as u32);
    let subscribers: Vec<_> = (0..12)
        .map(|peer| town.fussy(peer, |it| it.when(Field::new("").among(wanted(peer)))))
        .collect();
    town.pass(5 * SECOND);
    town.ring(0, 0..3700);
    town.pass(3 * SECOND);
    subscribers.iter().for_each(|&subscriber| {
        assert!(town.bells(subscriber).into_iter().eq(wanted(subscriber.peer)))
    });
}

#[test]
fn one_listener_takes_many_topics_each_on_its_own_condition() {
    let (mut town, horns) = (town(3, 1), Topic::<u32>::new("horn"));
    let subscriber = town
        .fussy(1, |it| it.when(Field::new("").below(2)).and(&horns).when(Field::new("").above(2)));
    for number in 0..5 {
        town.ring(0, [number]);
        town.worlds[0].raise(&horns, &number).everywhere().send().unwrap();
    }
    town.pass(3 * SECOND);
    let heard =
        town.heard(1, subscriber.listener).map(|event| (bells().read(event), horns.read(event)));
    assert!(heard.eq([(Some(0), None), (Some(1), None), (None, Some(3)), (None, Some(4))]));
}

#[test]
fn a_pre_constraint_discards_or_defers_until_the_deadline() {
    let (mut town, busy) = (town(3, 1), Arc::new(AtomicBool::new(true)));
    let state = busy.clone();
    let subscriber = town.fussy(1, |it| {
        it.before(move |event| match tone(event) {
            0 => Verdict::Discard,
            1..4 if state.load(Relaxed) => Verdict::Defer,
            _ => Verdict::Pass,
        })
    });
    town.ring(0, [0, 1, 2]);
    town.worlds[0].raise(&bells(), &3).everywhere().deadline(2 * SECOND).send().unwrap();
    town.ring(0, [4]);
    town.pass(3 * SECOND);
    assert_eq!(town.order(subscriber), [4]);
    busy.store(false, Relaxed);
    town.pass(SECOND);
    assert_eq!(town.order(subscriber), [4, 1, 2]);
}

#[test]
fn a_post_constraint_holds_or_drops_what_waits() {
    let (mut town, stunned) = (town(1, 1), Arc::new(AtomicBool::new(true)));
    let state = stunned.clone();
    let subscriber = town.fussy(0, |it| {
        it.after(move |event| match tone(event) {
            1 if state.load(Relaxed) => Verdict::Defer,
            3 => Verdict::Discard,
            _ => Verdict::Pass,
        })
    });
    town.ring(0, 0..6);
    town.pass(SECOND);
    assert_eq!(town.order(subscriber), [0, 1]);
    stunned.store(false, Relaxed);
    town.pass(SECOND);
    town.ring(0, [6]);
    town.pass(SECOND);
    assert_eq!(town.order(subscriber), [0, 1, 2, 3, 6]);
}

#[test]
fn a_game_that_reads_late_gets_nothing_past_its_deadline() {
    let mut town = town(3, 1);
    let subscriber = town.fussy(1, |it| it);
    town.deaf.insert(1);
    for (number, seconds) in [(0, 3), (1, 60)] {
        town.worlds[0]
            .raise(&bells(), &number)
            .everywhere()
            .deadline(seconds * SECOND)
            .send()
            .unwrap();
    }
    town.pass(5 * SECOND);
    town.deaf.clear();
    town.read(1);
    assert_eq!((town.copies(1), town.order(subscriber)), (2, vec![1]));
}

#[test]
fn a_condition_has_a_bounded_size_and_depth() {
    let town = town(1, 1);
    let (entity, field) = (town.observer(0, [0.0, 0.0], 1.0), Field::new("x"));
    let listen = |when| town.worlds[0].listen(entity, &bells()).when(when).start().map(drop);
    let nested = |depth| (0..depth).fold(field.is(0), |inner, _| !inner.and(field.is(1)));
    assert_eq!((listen(field.among(0..339)), listen(nested(7))), (Ok(()), Ok(())));
    assert!(matches!(listen(field.among(0..340)), Err(Error::TooLarge { limit: 4096, .. })));
    assert!(matches!(listen(nested(8)), Err(Error::TooLarge { limit: 16, .. })));
}
