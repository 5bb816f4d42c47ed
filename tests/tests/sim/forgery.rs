//! A peer that forges, replays and floods in a group of honest ones, on Scribe alone.

use bytes::Bytes;
use palmier_overlay::{Application, Id, Random, sim::Faults};
use palmier_proto::{
    compact::{self, Form},
    scribe::{
        Ack, Head, Heads, Join, Message, Nack, Proof, Report, Run, Update, Way, message::Body,
    },
};
use palmier_scribe::{Delivery, Event, MAX_DATA};
use prost::Message as _;
use rand::{RngExt, SeedableRng};

use crate::party::{AUTHOR, BOTH, LISTENERS, OUTSIDER, Party, ROGUE, ROOT, SIGNED, Shape};

#[test]
fn forged_and_altered_updates_are_refused_and_spoil_nothing() {
    for shape in SIGNED {
        let mut party = Party::new(shape);
        party.speak([0, 1]);
        for real in party.overheard() {
            let (proof, sequence) = (real.proof.clone().unwrap(), real.sequence + 1);
            let author = Some(party.id(AUTHOR).into());
            let next = Update { author, sequence, data: "fake".into(), ..real.clone() };
            let own = party.signed(next.clone()).proof.unwrap();
            for forged in [
                Update { sequence, ..real.clone() },
                Update { incarnation: real.incarnation ^ 1, ..real.clone() },
                Update { run: real.run + 1, ..real },
                Update { proof: None, ..next.clone() },
                Update { proof: Some(Proof { key: proof.key, ..own }), ..next.clone() },
                next,
            ] {
                party.push_every_way(&forged);
            }
        }
        party.speak([2, 3]);
        party.assert_heard(AUTHOR, 0..4);
        assert!(party.total(|_, links| links.forged) > 0, "{shape:?}");
    }
}

#[test]
fn a_signature_covers_the_content_and_the_group() {
    let mut party = Party::new(Shape::Tree);
    let [first, second] = [1u32, 2].map(|number| {
        let data = number.to_be_bytes().to_vec().into();
        party.signed(Update { sequence: number.into(), data, ..Update::default() })
    });
    let proof = first.proof.clone().map(|proof| Proof { stamp: proof.stamp + 1, ..proof });
    party.push_every_way(&Update { data: "fake".into(), ..first.clone() });
    party.push_every_way(&Update { channel: 1, ..first.clone() });
    party.push_every_way(&Update { slot: 1, ..first.clone() });
    party.push_every_way(&Update { proof, ..first.clone() });
    party.assert_heard(ROGUE, []);
    party.push_every_way(&first);
    party.assert_heard(ROGUE, [1]);
    party.group = party.id(2);
    (0..OUTSIDER).for_each(|peer| party.subscribe(peer));
    party.push_every_way(&second);
    party.assert_heard(ROGUE, [1]);
}

#[test]
fn replays_are_dropped_at_once_and_much_later_and_by_a_newcomer() {
    for shape in SIGNED {
        let mut party = Party::new(shape);
        party.speak([0, 1]);
        let updates = party.overheard();
        for seconds in [0, 35, 320, 1300] {
            party.pass(seconds * 1000);
            if seconds == 1300 {
                party.subscribe(OUTSIDER);
            }
            updates.iter().for_each(|update| party.push_every_way(update));
            party.assert_heard(AUTHOR, 0..2);
        }
        party.speak([2, 3]);
        assert_eq!(party.received(OUTSIDER, AUTHOR), [2, 3], "{shape:?}");
    }
}

#[test]
fn forged_heads_cause_neither_gaps_nor_skips() {
    for shape in SIGNED {
        let mut party = Party::new(shape);
        party.speak([0, 1]);
        let [_, real] = party.overheard();
        let author = Some(party.id(AUTHOR).into());
        let run = Some(Run { author, incarnation: real.incarnation, number: real.run });
        let own = party.signed(Update { sequence: 50, ..real.clone() }).proof;
        let stamp = own.as_ref().unwrap().stamp.to_be_bytes();
        let digest = Id::hash(&[&stamp[..], &50u64.to_be_bytes(), &[0; 8], &real.data].concat());
        for (proof, age_seconds) in
            [None, real.proof, own].iter().flat_map(|it| [(it, 0), (it, 500)])
        {
            let (proof, digest) = (proof.clone(), Some(digest.into()));
            let heads = vec![Head { run, sequence: 50, age_seconds, proof, digest }];
            party.tell_all(Body::Heads(Heads { heads }));
        }
        party.pass(20_000);
        party.speak([2, 3]);
        party.assert_heard(AUTHOR, 0..4);
    }
}

#[test]
fn the_highest_stamp_does_no_harm() {
    let mut party = Party::new(Shape::Tree);
    let update = party.signed_at(u32::MAX, Update { run: 1, sequence: 1, ..Update::default() });
    party.push_every_way(&update);
    let run = Some(Run { author: Some(party.id(ROGUE).into()), incarnation: 0, number: 1 });
    let heads = vec![Head { run, sequence: 1, proof: update.proof, ..Head::default() }];
    party.tell_all(Body::Heads(Heads { heads }));
    party.speak([0, 1]);
    party.assert_heard(AUTHOR, 0..2);
}

#[test]
fn a_false_ack_does_not_draw_a_publisher_away() {
    let mut party = Party::new(Shape::Tree);
    party.publish(OUTSIDER, 0, Delivery::Ordinary);
    party.pass(2000);
    party.tell_all(Body::Ack(Ack { root: true, ..Ack::default() }));
    party.pass(2000);
    party.peers[ROGUE].1.take(|player| player.scribe.set_vet(|_| false));
    party.with(ROGUE, |scribe, overlay| scribe.unsubscribe(overlay, party.group));
    party.pass(5000);
    party.publish(OUTSIDER, 1, Delivery::Ordinary);
    party.pass(2000);
    party.assert_heard(OUTSIDER, 0..2);
}

#[test]
fn nobody_joins_or_asks_in_the_name_of_another() {
    for shape in [Shape::Paper, Shape::Tree, Shape::Mesh] {
        let mut party = Party::new(shape);
        party.speak([0, 1]);
        let [_, real] = party.overheard();
        let contact = party.with(OUTSIDER, |_, overlay| overlay.contact().encode());
        let report = Some(Report { member: true, size: 1, ..Report::default() });
        let join = Join { contact: contact.clone(), attempt: 1, report, ..Join::default() };
        let join = party.message(Body::Join(join));
        (0..ROGUE).for_each(|peer| party.send_bytes(peer, &join.encode_to_vec()));
        party.route(party.group, &join);
        let author = party.id(AUTHOR);
        let run =
            Run { author: Some(author.into()), incarnation: real.incarnation, number: real.run };
        let nack = Nack { run: Some(run), ranges: vec![1, 1], contact };
        party.route(author, &party.message(Body::Nack(nack)));
        party.pass(3000);
        // Members that look for a parent probe their ring neighbours, whoever those are.
        let is_probe = |it: &Bytes| {
            matches!(Message::decode(it.clone()), Ok(Message { body: Some(Body::Probe(_)), .. }))
        };
        assert!(
            party.peers[OUTSIDER].1.read(|it, _| it.overheard.iter().all(is_probe)),
            "{shape:?}"
        );
    }
}

#[test]
fn what_the_vet_refuses_or_a_banned_peer_says_goes_no_further() {
    for shape in SIGNED.into_iter().chain([Shape::Mesh]) {
        let mut party = Party::new(shape);
        for (_, handle) in &party.peers {
            handle.take(|player| player.scribe.set_vet(|message| message.data[3] < 100));
        }
        party.speak([100, 101]);
        party.speak([0, 1]);
        party.pass(2000);
        party.assert_heard(AUTHOR, 0..2);
        let upkeep = party.total(|groups, _| groups.upkeep_messages);
        party.pass(20_000);
        party.assert_heard(AUTHOR, 0..2);
        assert!(party.total(|groups, _| groups.upkeep_messages) < upkeep + 40, "{shape:?}");

        party.with(3, |_, overlay| overlay.ban(party.id(OUTSIDER)));
        BOTH.into_iter().for_each(|delivery| party.publish(OUTSIDER, 5, delivery));
        party.pass(20_000);
        assert_eq!(party.received(ROOT, OUTSIDER), [5, 5]);
        assert_eq!(party.received(3, OUTSIDER), []);
        assert!(!party.events[3].iter().any(|event| matches!(event, Event::Gap { .. })));
    }
}

#[test]
fn a_burst_shares_signatures_and_a_publisher_is_held_to_what_others_take() {
    let mut party = Party::new(Shape::Tree);
    let accepted = |&number: &u32| party.try_publish(AUTHOR, number, Delivery::Ordinary).is_ok();
    let count = (0..10_000).take_while(accepted).count() as u32;
    assert!((1900..2100).contains(&count));
    party.pass(3000);
    party.assert_heard(AUTHOR, 0..count);
    let overheard = party.peers[ROGUE].1.read(|player, _| player.overheard.clone());
    let proofs = overheard.into_iter().filter_map(|payload| compact::decode(payload)?.1.proof);
    let signatures = std::collections::BTreeSet::from_iter(proofs.map(|proof| proof.signature));
    assert_eq!(signatures.len() as u32, count.div_ceil(16));
}

#[test]
fn an_update_arrives_though_the_one_that_introduced_its_author_was_lost() {
    let mut party = Party::new(Shape::Tree);
    party.sim.set_faults(Faults { loss: 1.0, ..Faults::default() });
    party.publish(AUTHOR, 0, Delivery::Ordinary);
    party.pass(1);
    party.sim.set_faults(Faults::default());
    party.publish(AUTHOR, 1, Delivery::Ordinary);
    party.pass(2000);
    party.assert_heard(AUTHOR, [1]);
}

#[test]
fn a_flood_is_cut_down_and_crowds_out_nobody() {
    for (run, limit) in [(0, 7000), (1, 25_000)] {
        let mut party = Party::new(Shape::Paper);
        let mut sequence = 0;
        for number in 0..20 {
            for _ in 0..limit / 12 {
                sequence += 1;
                let update = Update { run, sequence, way: Way::Enter.into(), ..Update::default() };
                let message = party.message(Body::Update(party.signed(update)));
                party.send_bytes(ROOT, &message.encode_to_vec());
            }
            party.publish(AUTHOR, number, BOTH[number as usize % 2]);
            party.pass(50);
        }
        party.pass(4000);
        assert!((1000..limit).contains(&party.received(3, ROGUE).len()));
        LISTENERS.iter().for_each(|&peer| assert_eq!(party.received(peer, AUTHOR).len(), 20));
    }
}

#[test]
fn one_peer_cannot_use_up_the_runs_or_the_groups_of_another() {
    let mut party = Party::new(Shape::Tree);
    for number in 1..=5000 {
        let update =
            Update { run: number, sequence: 1, way: Way::Enter.into(), ..Update::default() };
        let message = party.message(Body::Update(party.signed(update)));
        party.send_bytes(ROOT, &message.encode_to_vec());
        let group = Some(Id::from(u128::from(number)).into());
        let report = Message { group, body: Some(Body::Report(Report::default())) };
        party.send_bytes(2, &report.encode_to_vec());
    }
    party.pass(3000);
    assert_eq!(party.received(3, ROGUE).len(), 64);
    assert_eq!(party.with(2, |scribe, _| scribe.counters().refused), 5000 - 4096);
    party.speak([0, 1]);
    party.assert_heard(AUTHOR, 0..2);
    party.group = party.id(2);
    (0..OUTSIDER).for_each(|peer| party.subscribe(peer));
    party.speak([2, 3]);
    party.assert_heard(AUTHOR, 0..4);
}

#[test]
fn an_authors_flood_in_one_group_leaves_room_for_its_updates_in_another() {
    let mut party = Party::new(Shape::Paper);
    let (quiet, busy) = (party.group, Id::from(u128::from(party.group) ^ 1));
    party.group = busy;
    party.subscribe(ROOT);
    let publish = |party: &mut Party, group, size| {
        let data = Bytes::from(vec![0; size]);
        party.with(AUTHOR, |it, on| it.publish(on, group, 0, data, Delivery::Reliable)).unwrap();
        party.pass(25);
    };
    (0..300).for_each(|_| publish(&mut party, busy, MAX_DATA));
    // Its acknowledgement would never come if it was dropped as soon as it was stored.
    publish(&mut party, quiet, MAX_DATA);
    party.pass(3000);
    assert!(!party.with(AUTHOR, |scribe, overlay| scribe.is_busy(overlay)));
}

#[test]
fn oversized_and_random_messages_are_refused() {
    for shape in SIGNED {
        let mut party = Party::new(shape);
        party.speak([0, 1]);
        let data = vec![0; MAX_DATA + 1].into();
        party.push_every_way(&party.signed(Update { sequence: 1, data, ..Update::default() }));
        party.assert_heard(ROGUE, []);
        let [ordinary, reliable] = party.overheard();
        let form = Form::Introducing { tag: compact::tag(party.group.into()), alias: 900, base: 0 };
        let samples = [
            compact::encode_as(form, &ordinary),
            party.message(Body::Update(reliable)).encode_to_vec(),
        ];
        let mut random = Random::seed_from_u64(1);
        for round in 0..2000 {
            let mut bytes = samples[round % 2].clone();
            for _ in 0..1 << random.random_range(0..8) {
                let index = random.random_range(0..bytes.len());
                bytes[index] = random.random();
            }
            party.send_bytes(random.random_range(0..ROGUE), &bytes);
            party.pass(5);
        }
        party.speak([2, 3]);
        party.assert_heard(AUTHOR, 0..4);
        assert!(party.total(|_, links| links.malformed) > 500);
    }
}
