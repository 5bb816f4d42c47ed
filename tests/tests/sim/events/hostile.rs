//! A peer that forges, replays and garbles what it sends about events.

use palmier::{Bytes, Event, Shape, Topic};
use palmier_overlay::Random;
use palmier_proto::events::{self as wire, Signed, message::Body};
use prost::Message;
use rand::{RngExt, SeedableRng};

use super::{Cloud, SECOND, bells, town};
use crate::town::Town;

const EVENTS: u32 = 5;
/// The path of the top cell.
const TOP: u64 = 1;

impl Town {
    /// Signed by one peer, in the name of another or its own.
    fn signed(
        &self,
        (signer, author): (usize, usize),
        purpose: &str,
        text: &impl Message,
    ) -> Signed {
        let text = Bytes::from(text.encode_to_vec());
        let author = self.worlds[author].with_overlay(|overlay| overlay.key().encode());
        Signed { signature: self.sign(signer, purpose, &[&text]), text, author }
    }

    fn bell(&self, signers: (usize, usize), number: u8) -> Signed {
        let (time, data) = (self.worlds[0].clock().as_micros(), vec![number].into());
        let raised = wire::Raised {
            number: number.into(),
            time,
            topic: "bell".into(),
            data,
            ..<_>::default()
        };
        self.signed(signers, "event", &raised)
    }

    fn launching(&self, signers: (usize, usize), tone: u8) -> Signed {
        // The four fields of a cloud, as a MessagePack list.
        let parameters = vec![0x94, 0, 0, 9, tone].into();
        let (formula, topic, start) =
            ("rain".into(), "bell".into(), self.worlds[0].clock().as_micros());
        let launch = wire::Launch {
            home: TOP,
            formula,
            topic,
            parameters,
            start,
            interval: 100_000,
            steps: Some(1),
            ..<_>::default()
        };
        self.signed(signers, "launch", &launch)
    }

    fn slip(&self, from: usize, to: usize, body: Body) {
        self.send_raw(from, to, EVENTS, &wire::Message { body: Some(body) });
    }
}

#[test]
fn forged_and_replayed_events_are_not_heard() {
    let mut town = town(8, 1);
    let subscriber = town.subscriber(0, [0.0, 0.0], 10.0);
    town.pass(2 * SECOND);
    let root = town.event_cells().into_iter().find(|(_, it)| it.listeners > 0).unwrap().0;
    let liar = if root == 1 { 2 } else { 1 };
    let genuine = town.bell((3, 3), 1);
    let copy = |launch| Body::Copy(wire::Record { launch: Some(launch), amendments: Vec::new() });
    let step = wire::Step {
        course: Some(wire::Course { start: town.worlds[0].clock().as_micros(), ..<_>::default() }),
        author: Some(town.id(3).into()),
        topic: "bell".into(),
        area: vec![wire::Shape { kind: 0, numbers: vec![0.0; 3] }],
        data: vec![5].into(),
        number: 0,
        layer: 0,
    };
    for body in [
        Body::Raised(genuine.clone()),
        Body::Raised(genuine.clone()),
        Body::Raised(town.bell((liar, 3), 2)),
        copy(town.launching((3, 3), 3)),
        copy(town.launching((liar, 3), 4)),
        Body::Step(step),
    ] {
        town.slip(liar, 0, body);
    }
    town.pass(20 * SECOND);
    town.slip(liar, 0, Body::Raised(genuine));
    town.pass(2 * SECOND);
    assert_eq!((town.bells(subscriber), town.worlds[0].counters().forged), (vec![1, 3], 2));
}

#[test]
fn a_peer_that_delegates_misses_no_step_over_late_answers_from_former_roots() {
    let mut town = town(3, 1);
    let course = town.launch(0, Cloud::STILL, |it| it);
    town.pass(SECOND);
    let root = town.managers(course)[0].0;
    let [peer, former] = [1, 2].map(|offset| (root + offset) % 3);
    town.worlds[peer].delegate_steps(true);
    let subscriber = town.subscriber(peer, [0.0, 0.0], 1.0);
    town.pass(3 * SECOND);
    let first = course.step_at(town.worlds[peer].clock());
    let (_, cell, ..): (u64, u64, u64, u64) =
        rmp_serde::from_slice(&rmp_serde::to_vec(&course).unwrap()).unwrap();
    for moved in [false, true] {
        town.slip(former, peer, Body::Answer(wire::Answer { cell, moved, ..<_>::default() }));
    }
    town.pass(10 * SECOND);
    let steps = town.steps(subscriber);
    assert!((first..first + 80).all(|step| steps.contains(&step)), "{first}: {steps:?}");
}

#[test]
fn an_event_that_is_held_up_alarms_only_a_listener_that_wants_it_and_lacks_it() {
    let mut town = town(5, 1);
    for peer in [0, 1] {
        town.subscriber(peer, [0.0, 0.0], 10.0);
    }
    let other = town.observer(2, [0.0, 0.0], 10.0);
    town.worlds[2].listen(other, &Topic::<u32>::new("horn")).start().unwrap();
    town.pass(2 * SECOND);
    let bell = Body::Raised(town.bell((3, 3), 1));
    town.slip(4, 0, bell.clone());
    town.pass(11 * SECOND);
    (0..3).for_each(|peer| town.slip(4, peer, bell.clone()));
    town.pass(2 * SECOND);
    let alarms = |peer| town.count(peer, |event| matches!(event, Event::Missed { .. }));
    assert_eq!([0, 1, 2].map(alarms), [0, 1, 0]);
}

#[test]
fn garbled_messages_harm_nobody() {
    let (mut town, random) = (town(12, 1), &mut Random::seed_from_u64(1));
    let subscriber = town.subscriber(0, [0.0, 0.0], 10.0);
    town.launch(0, Cloud { from: 900.0, ..Cloud::STILL }, |it| it);
    town.pass(2 * SECOND);
    let top =
        town.event_cells().into_iter().max_by(|a, b| a.1.side.total_cmp(&b.1.side)).unwrap().0;
    let extreme = |random: &mut Random| {
        [0, 1, 2, u64::MAX, u64::MAX / 2, random.random()][random.random_range(0..6)]
    };
    for round in 0..2000 {
        let liar = (1..12).filter(|&peer| peer != top).nth(round % 10).unwrap();
        let [a, b, c] = [(); 3].map(|()| extreme(random));
        let (now, demand) = (
            town.worlds[0].clock().as_micros(),
            Some(wire::Demand { everything: true, topics: Vec::new(), since: a }),
        );
        let launch = wire::Launch {
            start: [a, now][round % 2],
            interval: b.clamp(10_000, 1 << 36),
            steps: (c < 3).then_some(c),
            maximum_area: a == 1,
            ..Message::decode(town.launching((liar, liar), 0).text).unwrap()
        };
        let launch = wire::Launch { parameters: vec![0x94, 100, 0, 9, 0].into(), ..launch };
        let launch = Some(town.signed((liar, liar), "launch", &launch));
        let record = wire::Record { launch: launch.clone(), amendments: Vec::new() };
        let subscriptions = vec![wire::AreaSubscription {
            numbers: [a, b, c].map(|it| f64::from_bits(it >> 1)).repeat(3),
            radius: a as f64,
            from: b,
            until: (c != 0).then_some(c),
        }];
        let body = match round % 5 {
            0 => Body::Report(wire::Report {
                cell: TOP,
                contact: town.contact(liar),
                time: now,
                demand,
                subscriptions,
                delegates: b == 1,
                crowd: vec![c as u32],
                ..<_>::default()
            }),
            1 => Body::Assignment(wire::Assignment {
                cell: TOP,
                layer: 0,
                record: Some(record),
                way: (a % 4) as i32,
                until: b,
                served: Vec::new(),
                manages: true,
            }),
            2 => Body::Request(wire::Request {
                number: a,
                home: TOP,
                what: launch.map(wire::request::What::Launch),
            }),
            3 => Body::Answer(wire::Answer {
                cell: a,
                time: b,
                child: TOP,
                demand,
                ..<_>::default()
            }),
            _ => Body::Copy(record),
        };
        let mut bytes = wire::Message { body: Some(body) }.encode_to_vec();
        if random.random_ratio(1, 3) {
            let place = random.random_range(0..bytes.len());
            bytes[place] = random.random();
        }
        if let Ok(message) = wire::Message::decode(&bytes[..]) {
            town.send_raw(liar, if round % 5 == 4 { 0 } else { top }, EVENTS, &message);
        }
        town.pass(SECOND / 1000);
    }
    town.worlds[top].raise(&bells(), &77).area(Shape::sphere([0, 0], 900_000.0)).send().unwrap();
    town.until("an honest event is heard", 5, |town| town.bells(subscriber).contains(&77));
    assert!(town.worlds[top].counters().malformed > 0);
}
