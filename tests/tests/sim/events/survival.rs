//! Events while peers crash, pause and are cut off.

use palmier::{
    Error, Event, Outcome, Profile, Shape,
    sim::{Delays, Faults, Simulation},
};

use super::{BORDER, Cloud, SECOND, STEP, Subscriber, bells, crowded_town, rain, town};
use crate::{
    objects::for_seeds,
    town::{PROFILES, Town},
};

#[test]
fn an_endless_event_outlives_its_creator_and_its_managers() {
    for_seeds(4, |seed| {
        let mut town = if seed % 2 == 0 { town(20, seed) } else { crowded_town(20, seed) };
        let cloud = Cloud { from: BORDER - 50.0, stride: 0.25, radius: 200.0, tone: 0 };
        let subscribers: Vec<_> =
            (0..20).map(|peer| town.subscriber(peer, [BORDER + peer as f64, 0.0], 10.0)).collect();
        let course = town.launch(19, cloud, |it| it);
        town.crash(19);
        // The first is the root of its ledger too, and the second is over the border.
        for _ in 0..2 {
            town.pass(15 * SECOND);
            town.until("it has a manager", 15, |town| town.managers(course).len() == 1);
            town.crash(town.managers(course)[0].0);
            town.pass(10 * SECOND);
        }

        let late = town.add();
        town.worlds[late].add_formula(&rain()).unwrap();
        let arrival = town.subscriber(late, [BORDER + 100.0, 0.0], 10.0);
        town.until("it has joined", 20, |town| town.worlds[late].status().joined);
        let due = course.step_at(town.worlds[late].clock());
        town.restart(19, late);
        town.pass(5 * SECOND);
        let end = course.step_at(town.worlds[late].clock() + 2 * SECOND);
        town.finish(19, town.worlds[19].end_course(course, Some(end)).unwrap()).unwrap();
        town.pass(30 * SECOND);

        let steps = town.steps(arrival);
        assert!(
            steps[0].abs_diff(due) <= 2 && steps.iter().copied().eq(steps[0]..end),
            "{due}..{end}: {steps:?}"
        );
        for &subscriber in subscribers
            .iter()
            .filter(|subscriber| subscriber.peer != 19 && town.living.contains(&subscriber.peer))
        {
            assert_eq!(town.steps(subscriber), Vec::from_iter(0..end), "peer {}", subscriber.peer);
        }
        assert!(town.managers(course).is_empty());
    });
}

#[test]
fn a_short_absence_catches_up_and_a_long_one_starts_afresh() {
    let mut town = town(12, 1);
    let course = town.launch(0, Cloud::STILL, |it| it);
    town.pass(SECOND);
    let manager = town.managers(course)[0].0;
    let [short, long, cut] =
        [1, 2, 3].map(|step| town.subscriber((manager + step) % 12, [0.0, 0.0], 1.0));
    town.pass(3 * SECOND);
    town.sim.pause(town.peers[short.peer], 6 * SECOND);
    town.sim.pause(town.peers[long.peer], 60 * SECOND);
    town.sim.partition(&[town.peers[cut.peer]]);
    town.pass(6 * SECOND);
    town.sim.heal();
    town.pass(70 * SECOND);
    let now = course.step_at(town.worlds[manager].clock());
    let gaps = |subscriber| {
        let steps = town.steps(subscriber);
        assert!(steps[steps.len() - 1].abs_diff(now) <= 1);
        Vec::from_iter(steps.windows(2).map(|pair| pair[1] - pair[0] - 1).filter(|&gap| gap > 0))
    };
    assert_eq!([gaps(short), gaps(cut)], [[0; 0]; 2]);
    assert!(matches!(gaps(long)[..], [490..620]), "{:?}", gaps(long));
}

#[test]
fn an_end_reaches_the_cells_whose_roots_have_just_moved() {
    for_seeds(12, |seed| {
        let mut town = crowded_town(8, seed);
        let mut subscribers = Vec::from_iter((0..8).map(|peer| {
            town.worlds[peer].delegate_steps(true);
            town.subscriber(peer, [peer as f64 * 40.0 - 160.0, 0.0], 1.0)
        }));
        let cloud = Cloud { radius: 200.0, ..Cloud::STILL };
        let (course, _) = town.worlds[0].launch(&rain(), &cloud).every(5 * SECOND).unwrap();
        town.pass(11 * SECOND);
        for &subscriber in &subscribers {
            assert_eq!(town.steps(subscriber), [0, 1, 2]);
            town.worlds[subscriber.peer].unlisten(subscriber.listener);
            let peer = town.add();
            town.worlds[peer].add_formula(&rain()).unwrap();
        }
        town.pass(2 * SECOND);
        let ticket = town.worlds[0].end_course(course, Some(3)).unwrap();
        assert!(matches!(town.finish(0, ticket), Ok(Outcome::Amended { step: 3, .. })));
        for Subscriber { peer, entity, listener } in &mut subscribers {
            *listener = town.worlds[*peer].listen(*entity, &bells()).start().unwrap();
        }
        town.pass(15 * SECOND);
        assert!(subscribers.iter().all(|&it| town.steps(it).is_empty()));
    });
}

#[test]
fn a_copy_that_has_missed_its_end_stops() {
    let mut town = town(12, 1);
    let course = town.launch(0, Cloud::STILL, |it| it);
    town.pass(SECOND);
    let guest = town.add();
    town.sim.set_nat(town.peers[guest], palmier::sim::Nat::Punchable);
    town.worlds[guest].add_formula(&rain()).unwrap();
    let subscriber = town.subscriber(guest, [0.0, 0.0], 1.0);
    town.until("it runs", 15, |town| !town.steps(subscriber).is_empty());
    town.sim.partition(&[town.peers[guest]]);
    let ticket = town.worlds[0].end_course(course, None).unwrap();
    let Ok(Outcome::Amended { step: end, .. }) = town.finish(0, ticket) else { panic!() };
    town.pass(60 * SECOND);
    town.sim.heal();
    town.pass(30 * SECOND);
    assert!((end..end + 200).contains(town.steps(subscriber).last().unwrap()));
}

#[test]
fn single_events_are_not_lost_with_roots_forwarders_or_packets() {
    for_seeds(3, |seed| {
        let mut town = Town::new(PROFILES[seed as usize % 3], 30, seed);
        town.sim.set_faults(Faults { loss: 0.02, ..Faults::default() });
        let subscribers: Vec<_> =
            (0..30).map(|peer| town.subscriber(peer, [0.0, 0.0], 10.0)).collect();
        town.pass(3 * SECOND);
        let busiest = |town: &Town| {
            town.event_cells().into_iter().find(|(_, it)| it.listeners > 0).unwrap().0
        };
        let raiser = (busiest(&town) + 1) % 30;
        for number in (0..600).step_by(2) {
            town.worlds[raiser].raise(&bells(), &number).everywhere().send().unwrap();
            town.worlds[raiser]
                .raise(&bells(), &(number + 1))
                .area(Shape::point([0, 0]))
                .send()
                .unwrap();
            let others = town.living.iter().copied().filter(|&peer| peer != raiser);
            // Whoever has sent the most is an inner node of the tree.
            let hub = others.max_by_key(|&peer| town.worlds[peer].counters().bytes_out).unwrap();
            match number {
                100 => town.crash(busiest(&town)),
                360 => town.crash(hub),
                _ => {}
            }
            town.pass(STEP);
        }
        town.pass(12 * SECOND);
        for &subscriber in
            subscribers.iter().filter(|subscriber| town.living.contains(&subscriber.peer))
        {
            let heard = town.bells(subscriber);
            let missed = Vec::from_iter((0..600).filter(|number| !heard.contains(number)));
            assert_eq!((missed, heard.len()), (vec![], 600), "peer {}", subscriber.peer);
        }
    });
}

#[test]
fn the_clock_and_a_continuous_event_go_on_when_a_world_restarts_from_its_folder() {
    let mut town = Town::new(Profile::Fast, 0, 1);
    town.sim = Simulation::new(1, Delays::uniform()).with_folders();
    let founder = town.add();
    town.pass(60 * SECOND);
    let course = town.launch(founder, Cloud::STILL, |it| it);
    town.pass(SECOND);
    let stopped = town.worlds[founder].clock();
    town.crash(founder);
    town.pass(600 * SECOND);
    town.resume(founder);
    town.worlds[founder].add_formula(&rain()).unwrap();
    let subscriber = town.subscriber(founder, [0.0, 0.0], 1.0);
    town.pass(20 * SECOND);
    let clock = town.worlds[founder].clock();
    assert!((clock - stopped).abs_diff(620 * SECOND) < SECOND);
    let (heard, step) =
        (town.bells(subscriber).len() as u32, course.time_of(1) - course.time_of(0));
    assert!((10 * SECOND..=21 * SECOND).contains(&(heard * step)), "{heard} steps");
}

#[test]
fn a_ledgers_root_that_returns_does_not_deny_what_was_launched_without_it() {
    for absent in 0..4 {
        let (mut town, author) = (town(4, 1), (absent + 1) % 4);
        town.pass(5 * SECOND);
        town.sim.partition(&[town.peers[absent]]);
        // Its own launch gives it a ledger while it is alone.
        town.pass(20 * SECOND);
        town.worlds[absent].launch(&rain(), &Cloud::STILL).every(STEP).unwrap();
        let course = town.launch(author, Cloud::STILL, |launch| launch);
        town.pass(15 * SECOND);
        town.sim.heal();
        for _ in 0..300 {
            town.worlds[author].amend_course(&rain(), course, Some(0), &Cloud::STILL).unwrap();
            town.pass(STEP / 2);
        }
        let denies =
            |event: &Event| matches!(event, Event::Done { result: Err(Error::NoSuchCourse), .. });
        let is_late =
            |event: &Event| matches!(event, Event::Done { result: Err(Error::TooLate { .. }), .. });
        assert!(town.count(author, denies) == 0 && town.count(author, is_late) > 0, "{absent}");
    }
}
