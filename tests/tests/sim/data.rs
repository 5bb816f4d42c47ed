//! A game's own types on the wire: deep ones, and wide integers.

use std::{cmp::Ordering, time::Duration};

use palmier::{
    Condition, Error, Event, Field, Formula, Interest, Profile, Protocol, Shape, Topic, Value,
};
use serde::{Deserialize, Serialize, Serializer};

use crate::town::Town;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
enum Chain {
    #[default]
    End,
    Link(Box<Chain>),
}

fn chain(links: usize) -> Chain {
    (0..links).fold(Chain::End, |inner, _| Chain::Link(inner.into()))
}

/// Written like a `Chain` that never ends.
#[derive(Deserialize)]
struct Endless;

impl Serialize for Endless {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_variant("Chain", 1, "Link", self)
    }
}

/// What each call says that takes data of the game's.
fn write<T: Default + Serialize + serde::de::DeserializeOwned>(
    town: &Town,
    formula: &Formula<T>,
    data: &T,
) -> [Result<(), Error>; 5] {
    let (world, protocol) = (&town.worlds[0], Protocol::<T>::new("chain"));
    let entity = world.spawn(&protocol, "plain", &T::default()).at([0, 0]).unwrap();
    let results = [
        world.spawn(&protocol, "spawned", data).at([0, 0]).map(drop),
        world.set_state(entity, data),
        world.place(&protocol, "cave", "placed", data).at([0, 0]).map(drop),
        world.raise(&Topic::new("chain"), data).zone("cave").send(),
        world.launch(formula, data).every(SECOND).map(drop),
    ];
    world.despawn(entity).unwrap();
    results
}

#[test]
fn data_is_written_only_as_deep_as_it_is_read() {
    let (mut town, chains) = (Town::new(Profile::Fast, 2, 1), Protocol::<Chain>::new("chain"));
    let topic = Topic::<Chain>::new("chain");
    let formula =
        Formula::new("chain", &topic, |_: &Chain, _| (vec![Shape::point([0, 0])], chain(64)));
    let reader = &town.worlds[1];
    let eye = reader.watch(Interest::sphere(10.0), [0, 0]).unwrap();
    reader.add_protocol(&chains).unwrap();
    reader.add_formula(&formula).unwrap();
    reader.join_zone(eye, "cave").unwrap();
    reader.listen(eye, &topic).start().unwrap();
    town.pass(3 * SECOND);

    let endless = town.worlds[0].spawn(&Protocol::new("chain"), "endless", &Endless).at([0, 0]);
    for refused in write(&town, &formula, &chain(65)).into_iter().chain([endless.map(drop)]) {
        assert!(matches!(refused, Err(Error::TooLarge { limit: 64, .. })), "{refused:?}");
    }
    assert_eq!(write(&town, &formula, &chain(64)), [const { Ok(()) }; 5]);
    town.until("all of it is read", 20, |town| {
        let seen = town.worlds[1].visible(eye);
        let heard = |continuous| {
            town.events[1].iter().any(|event| {
                matches!(event, Event::Heard { occurrence: it, .. }
                    if it.step.is_some() == continuous && topic.read(it) == Some(chain(64)))
            })
        };
        let states = seen.iter().filter(|it| chains.state(it) == Some(chain(64)));
        states.count() == 2 && heard(false) && heard(true)
    });
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Number {
    Signed(i128),
    Unsigned(u128),
    Real(f64),
}

impl Number {
    fn value(self) -> Value {
        match self {
            Self::Signed(it) => it.into(),
            Self::Unsigned(it) => it.into(),
            Self::Real(it) => it.into(),
        }
    }
}

#[test]
fn conditions_compare_numbers_of_any_width_exactly() {
    use Number::{Real, Signed, Unsigned};

    let power = |exponent| 2f64.powi(exponent);
    // In rising order, with equal ones together.
    let ranks = [
        vec![Real(-power(128))],
        vec![Real(-power(127))],
        vec![Signed(-(1 << 63)), Real(-power(63))],
        vec![Signed(1 - (1 << 63))],
        vec![Signed(-1), Real(-1.0)],
        vec![Real(-0.5)],
        vec![Signed(0), Unsigned(0), Real(-0.0)],
        vec![Unsigned(1 << 53), Real(power(53))],
        vec![Signed((1 << 53) + 1)],
        vec![Unsigned(u64::MAX.into())],
        vec![Signed(1 << 64), Unsigned(1 << 64), Real(power(64))],
        vec![Signed(i128::MAX)],
        vec![Unsigned(1 << 127), Real(power(127))],
        vec![Unsigned((1 << 127) + 1)],
        vec![Unsigned((1 << 127) + 2)],
        vec![Unsigned(u128::MAX)],
        vec![Real(power(128))],
    ];
    let ranked =
        ranks.iter().enumerate().flat_map(|(rank, all)| all.iter().map(move |&it| (rank, it)));
    let (mut town, topic) = (Town::new(Profile::Fast, 2, 1), Topic::<Number>::new("number"));
    let subscriber = town.worlds[1].watch(Interest::sphere(1.0), [0, 0]).unwrap();
    town.worlds[1].join_zone(subscriber, "bank").unwrap();

    // One listener at a time, so that the raiser filters by just its condition.
    for (rank, bound) in ranked.clone().chain([(1, Signed(i128::MIN))]) {
        for side in [Ordering::Less, Ordering::Equal, Ordering::Greater] {
            let when = ["Signed", "Unsigned", "Real"].map(Field::new).map(|field| match side {
                Ordering::Less => field.below(bound.value()),
                Ordering::Equal => field.is(bound.value()),
                Ordering::Greater => field.above(bound.value()),
            });
            let when = when.into_iter().reduce(Condition::or).unwrap();
            let listener = town.worlds[1].listen(subscriber, &topic).when(when).start().unwrap();
            town.pass(3 * SECOND);
            for (_, number) in ranked.clone() {
                town.worlds[0].raise(&topic, &number).zone("bank").send().unwrap();
            }
            town.pass(SECOND);
            town.worlds[1].unlisten(listener);
            let heard = town.events[1].drain(..).filter_map(|event| match event {
                Event::Heard { occurrence, .. } => topic.read(&occurrence),
                _ => None,
            });
            let due = ranked.clone().filter(|(other, _)| other.cmp(&rank) == side).map(|it| it.1);
            assert_eq!(Vec::from_iter(heard), Vec::from_iter(due), "{side:?} than {bound:?}");
        }
    }

    let (world, low) = (&town.worlds[0], Signed(-(1 << 63) - 1));
    assert!(matches!(world.raise(&topic, &low).zone("bank").send(), Err(Error::BadData { .. })));
    let numbers = Protocol::new("number");
    world.spawn(&numbers, "debt", &low).at([0, 0]).unwrap();
    town.worlds[1].add_protocol(&numbers).unwrap();
    town.until("a state may be that low", 10, |town| {
        town.worlds[1].visible(subscriber).iter().any(|it| numbers.state(it) == Some(low))
    });
}
