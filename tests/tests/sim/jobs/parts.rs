//! Filters that read an entity's state, and parts of a state that only some observers get.

use palmier::{Detail, Entity, Error, Protocol};
use serde::{Deserialize, Serialize};

use super::{FRAME, homes, secs};
use crate::town::Town;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Soldier {
    team: u64,
    cloaked: bool,
    ammunition: Option<String>,
    emote: Option<String>,
}

fn soldiers() -> Protocol<Soldier> {
    Protocol::new("soldier")
        .part("ammunition", |glimpse, it: &Soldier| it.team == glimpse.observer_attributes)
        .part("emote", |glimpse, _| glimpse.distance < 10.0)
        .filter_by_state(|_, it| if it.cloaked { Detail::Hidden } else { Detail::Rate(0) })
}

fn enlist(town: &Town, peer: usize, team: u64, x: f64) -> Entity {
    let state = Soldier { team, ..Soldier::default() };
    let spawn = town.worlds[peer].spawn(&soldiers(), &format!("soldier {peer}"), &state);
    spawn.attributes(team).sees(60.0).at([x, 0.0]).unwrap()
}

fn received(town: &Town, peer: usize, from: usize) -> u64 {
    town.worlds[from].links().iter().find(|link| link.peer == town.id(peer)).unwrap().bytes_out
}

#[test]
fn each_observer_is_sent_only_the_parts_that_it_wants() {
    let mut town = homes(4, 1);
    let [subject, mate, foe] = [(0, 1, 0.0), (1, 1, 30.0), (2, 2, 5.0)]
        .map(|(peer, team, x)| enlist(&town, peer, team, x));
    town.pass(secs(5));
    let before = [1, 2].map(|peer| received(&town, peer, 0));
    let mut state = Soldier { team: 1, emote: Some("wave".into()), ..Soldier::default() };
    for round in 0..20 {
        state.ammunition = Some(format!("{}", round % 10).repeat(4000));
        town.worlds[0].set_state(subject, &state).unwrap();
        town.pass(secs(1) / 4);
    }
    let sees = |town: &Town, peer, eye| {
        soldiers().state(&town.sight_of(peer, eye, subject).unwrap()).unwrap()
    };
    assert_eq!(sees(&town, 1, mate), Soldier { emote: None, ..state.clone() });
    assert_eq!(sees(&town, 2, foe), Soldier { ammunition: None, ..state.clone() });
    let [to_mate, to_foe] = [1, 2].map(|peer| received(&town, peer, 0) - before[peer - 1]);
    assert!(to_mate > 80_000 && to_foe < 4000, "{to_mate} and {to_foe} bytes");

    town.worlds[1].teleport(mate, [2, 0]).and(town.worlds[2].teleport(foe, [30, 0])).unwrap();
    town.until("the emote follows the distance", 3, |town| {
        sees(town, 1, mate) == state && sees(town, 2, foe).emote.is_none()
    });
}

#[test]
fn an_adopter_goes_on_with_the_parts_that_it_was_not_sent() {
    let mut town = homes(5, 1);
    let foe = enlist(&town, 2, 2, 30.0);
    let state = Soldier { team: 1, ammunition: Some("9 mm".into()), ..Soldier::default() };
    let guard = town.worlds[1].spawn(&soldiers(), "guard", &state).persistent().at([0, 0]).unwrap();
    town.await_detail(2, foe, guard);
    town.pass(secs(2));
    town.crash(1);
    town.until("it is adopted", 30, |town| town.worlds[2].own(guard).is_some());
    assert_eq!(soldiers().state(&town.worlds[2].own(guard).unwrap()), Some(state));
}

#[test]
fn an_entity_that_its_state_hides_is_never_shown_and_its_motion_is_not_sent() {
    let mut town = homes(10, 1);
    let (eye, mut state) =
        (enlist(&town, 1, 2, 5.0), Soldier { cloaked: true, ..Soldier::default() });
    let spy = town.worlds[2].spawn(&soldiers(), "spy", &state).at([0, 0]).unwrap();
    let dance = |town: &mut Town, seconds: u32| {
        let before = town.worlds[1].counters().packets;
        for frame in 0..30 * seconds {
            town.worlds[2].move_to(spy, [0.3 * (f64::from(frame) / 2.0).sin(), 0.0]).unwrap();
            town.pass(FRAME);
        }
        town.worlds[1].counters().packets - before
    };
    dance(&mut town, 10);
    let hidden = dance(&mut town, 10);
    assert_eq!(town.comings(1), 0);

    town.worlds[2].move_to(spy, [0.123, 0.0]).unwrap();
    town.pass(secs(1));
    state.cloaked = false;
    town.worlds[2].set_state(spy, &state).unwrap();
    town.until("it shows, exactly", 2, |town| {
        town.sight_of(1, eye, spy).is_some_and(|it| it.position == [0.123, 0.0, 0.0])
    });
    let shown = dance(&mut town, 10);
    assert!(shown > hidden + 70, "{hidden} packets while hidden, {shown} while shown");
}

#[test]
fn a_part_must_be_optional() {
    let town = homes(1, 1);
    let spawn =
        town.worlds[0].spawn(&soldiers().part("team", |_, _| true), "me", &Soldier::default());
    assert!(matches!(spawn.at([0, 0]), Err(Error::WrongType { .. })));
}

impl Town {
    fn comings(&self, peer: usize) -> usize {
        self.count(peer, |event| matches!(event, palmier::Event::Entered { .. }))
    }
}
