//! What a program meets that runs Scribe alone.

use std::time::Duration;

use palmier_overlay::{Class, Id, Parcel};
use palmier_proto::scribe::{Message, Proof};
use palmier_scribe::{Bytes, Config, Delivery, Error, Event, Item, Keep, MAX_DATA, Scribe, Source};
use prost::Message as _;

use crate::party::{AUTHOR, Party, ROGUE, ROOT, Shape};

#[test]
fn other_protocols_and_messages_of_a_later_release_are_ignored() {
    let mut party = Party::new(Shape::Tree);
    let alien = Proof { key: "no message of Scribe's".into(), ..Proof::default() };
    let root = party.with(ROOT, |_, overlay| overlay.contact().clone());
    party.with(ROGUE, |_, overlay| {
        overlay.send_to(&root, &Parcel::new(9, &alien), Class::Reliable);
        overlay.route(party.group, 9, &alien, Class::Reliable).unwrap();
    });
    let group = Message { group: Some(party.group.into()), body: None }.encode_to_vec();
    let field_31 = [0xf8, 1, 7];
    party.send_bytes(ROOT, &[&group[..], &field_31].concat());
    party.pass(1000);
    assert_eq!(party.total(|_, links| links.malformed), 0);
}

#[test]
fn a_program_that_does_not_poll_is_told_where_events_are_missing() {
    let mut party = Party::new(Shape::Mesh);
    let (feed, value) = (party.group, Bytes::from(vec![0; MAX_DATA]));
    party
        .with(ROOT, |scribe, overlay| scribe.follow(overlay, feed, Source::key(Bytes::new())))
        .unwrap();
    party.pass(1000);
    for _ in 0..600 {
        let item = Item::new(0, value.clone(), Keep::Always);
        party.with(ROOT, |scribe, overlay| scribe.set_item(overlay, feed, item)).unwrap();
        let end = party.sim.now() + Duration::from_millis(1);
        while party.sim.step(end).is_some() {}
    }
    let events = party.with(ROOT, |scribe, _| Vec::from_iter(std::iter::from_fn(|| scribe.poll())));
    assert_eq!((events.len(), events.last()), (513, Some(&Event::Lagged)));
    assert_eq!(party.with(ROOT, |scribe, _| scribe.counters().refused), 600 - 512);
    party.speak([0, 1]);
    party.assert_heard(AUTHOR, 0..2);
}

#[test]
fn a_call_that_fails_says_why_and_changes_nothing() {
    let party = Party::new(Shape::Tree);
    let (feed, large) = (party.group, Bytes::from(vec![0; MAX_DATA + 1]));
    let twin = Id::from(u128::from(feed) ^ 1 << 100);
    party.with(ROOT, |scribe, on| {
        let published = scribe.publish(on, feed, 0, large.clone(), Delivery::Ordinary);
        assert!(matches!(published, Err(Error::TooLarge { limit: MAX_DATA, .. })));
        let followed = scribe.follow(on, feed, Source::key(large.slice(..257)));
        assert!(matches!(followed, Err(Error::TooLarge { size: 257, .. })));

        scribe.open_feed(on, feed).unwrap();
        let item = |number| Item::new(number, large.slice(1..), Keep::Always);
        let refusal = (0..300).find_map(|number| scribe.set_item(on, feed, item(number)).err());
        assert_eq!(refusal, Some(Error::TableFull));

        assert_eq!(scribe.open_feed(on, twin), Err(Error::TooManyGroups));
        scribe.close_feed(on, twin);
        assert_eq!((scribe.items(on, feed).len(), scribe.item(twin, 0)), (255, None));
    });
}

#[test]
fn settings_out_of_range_are_taken_as_the_nearest_that_work() {
    let mut config = Config::default();
    (config.forwarders, config.mesh, config.fan_out) = (false, 0, 0);
    assert!(config.validate().is_err());
    let mut party = Party::new(Shape::Tree);
    let (feed, item) = (party.group, Item::new(0, "news".into(), Keep::Always));
    party.with(ROOT, |scribe, overlay| {
        *scribe = Scribe::new(config);
        scribe
            .open_feed(overlay, feed)
            .and_then(|()| scribe.set_item(overlay, feed, item))
            .unwrap();
    });
    for peer in 1..10 {
        party.with(peer, |scribe, on| scribe.follow(on, feed, Source::key(Bytes::new()))).unwrap();
        party.pass(1000);
    }
    assert!((1..10).all(|peer| party.with(peer, |scribe, _| scribe.item(feed, 0).is_some())));
}
