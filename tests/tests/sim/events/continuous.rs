//! Continuous events while nothing fails.

use std::time::Duration;

use palmier::{Act, Error, Event, Field, Outcome, Profile, sim::Nat};

use super::{BORDER, Cloud, SECOND, STEP, Subscriber, bells, crowded_town, rain, town};
use crate::town::Town;

/// It crosses from one district to the next.
const CROSSING: Cloud = Cloud { from: BORDER - 200.0, stride: 2.0, radius: 10.0, tone: 0 };
const STEPS: u64 = 200;

/// Peers 1 to 9 stand along the cloud's way, and the next three beside it.
fn line_up(town: &Town) -> Vec<(Subscriber, Vec<u64>)> {
    let stand = |peer: usize| {
        let (x, aside) = (BORDER - 200.5 + 45.0 * (peer - 1) as f64 % 400.0, peer > 9);
        let expected = if aside { Vec::new() } else { CROSSING.touching(STEPS, x, 30.0) };
        (town.subscriber(peer, [x, if aside { 45.0 } else { 0.0 }], 30.0), expected)
    };
    (1..13).map(stand).collect()
}

#[test]
fn it_is_sent_once_to_each_peer_that_it_touches_and_changes_managers() {
    for (mut town, splits) in [(town(16, 1), false), (crowded_town(16, 1), true)] {
        let subscribers = line_up(&town);
        town.pass(SECOND / 2);
        let course = town.launch(0, CROSSING, |it| it.steps(STEPS));
        let mut corners = Vec::new();
        for _ in 0..18 {
            town.pass(SECOND);
            let managers = town.managers(course);
            assert!(managers.len() <= 1);
            corners.extend(managers.iter().map(|(_, cell)| cell.corner[0].round()));
        }
        town.pass(4 * SECOND);
        corners.dedup();
        assert_eq!(corners, [-683.0, 341.0]);
        for (subscriber, expected) in &subscribers {
            assert_eq!(town.steps(*subscriber), *expected, "peer {}", subscriber.peer);
            assert_eq!(town.copies(subscriber.peer), u64::from(!expected.is_empty()));
        }
        assert_eq!(town.event_cells().iter().any(|(_, cell)| cell.side < 1024.0), splits);
        println!("{} messages, with splitting: {splits}", town.event_messages());
    }
}

#[test]
fn a_step_is_run_at_its_time_on_the_shared_clock() {
    let mut town = town(6, 1);
    let subscriber = town.subscriber(1, [0.0, 0.0], 1.0);
    let start = town.worlds[0].clock() + 3 * SECOND;
    let course = town.launch(0, Cloud::STILL, |it| it.starting(start).steps(5));
    let (end, mut times) = (town.sim.now() + 6 * SECOND, Vec::new());
    while let Some(peer) = town.sim.step(end) {
        town.read(peer.index());
        times.resize(town.steps(subscriber).len(), town.worlds[1].clock());
    }
    assert_eq!((town.steps(subscriber), course.time_of(0)), (vec![0, 1, 2, 3, 4], start));
    for (step, time) in (0..).zip(times) {
        assert!(
            (course.time_of(step)..course.time_of(step) + Duration::from_millis(3)).contains(&time)
        );
    }
}

#[test]
fn the_maximum_area_serves_all_at_once() {
    let mut town = town(16, 1);
    let subscribers = line_up(&town);
    town.pass(2 * SECOND);
    town.launch(0, CROSSING, |it| it.steps(STEPS).maximum_area());
    town.pass(2 * SECOND);
    assert!(subscribers.iter().all(|(subscriber, steps)| town.copies(subscriber.peer) == u64::from(!steps.is_empty())));
    town.pass(20 * SECOND);
    subscribers
        .iter()
        .for_each(|(subscriber, expected)| assert_eq!(town.steps(*subscriber), *expected));
}

#[test]
fn a_steady_walker_comes_into_the_maximum_area() {
    let mut town = town(6, 1);
    let subscriber = town.subscriber(1, [0.0, 60.0], 10.0);
    for tick in 0..100 {
        if tick == 10 {
            town.worlds[0]
                .launch(&rain(), &Cloud::STILL)
                .steps(80)
                .maximum_area()
                .every(STEP)
                .unwrap();
        }
        town.worlds[1].move_to(subscriber.entity, [0.0, 60.0 - f64::from(tick) * 0.6]).unwrap();
        town.pass(STEP);
    }
    let steps = town.steps(subscriber);
    assert!((38..=41).contains(&steps[0]) && steps.iter().copied().eq(steps[0]..80), "{steps:?}");
}

#[test]
fn all_copies_change_and_end_at_the_stated_steps() {
    let mut town = crowded_town(12, 2);
    let cloud = Cloud { from: BORDER, radius: 300.0, ..Cloud::STILL };
    let subscribers: Vec<_> = (0..12)
        .map(|peer| town.subscriber(peer, [BORDER - 220.0 + 40.0 * peer as f64, 0.0], 10.0))
        .collect();
    let course = town.launch(0, cloud, |it| it);
    town.pass(3 * SECOND);
    let ask = |town: &mut Town, peer: usize, step, tone: Option<u32>| {
        let ticket = match tone {
            Some(tone) => {
                town.worlds[peer].amend_course(&rain(), course, step, &Cloud { tone, ..cloud })
            }
            None => town.worlds[peer].end_course(course, step),
        };
        match town.finish(peer, ticket.unwrap())? {
            Outcome::Amended { step, .. } => Ok(step),
            other => panic!("{other:?}"),
        }
    };
    assert!(matches!(
        ask(&mut town, 0, Some(20), Some(9)),
        Err(Error::TooLate { earliest: 35..60, .. })
    ));
    assert_eq!(ask(&mut town, 3, Some(100), Some(9)), Err(Error::Forbidden));
    assert_eq!(ask(&mut town, 4, None, None), Err(Error::Forbidden));
    assert_eq!(ask(&mut town, 0, Some(150), Some(9)), Ok(150));
    assert_eq!(ask(&mut town, 0, Some(200), None), Ok(200));
    let soon = ask(&mut town, 0, None, Some(1)).unwrap();
    assert_eq!(ask(&mut town, 0, Some(120), Some(2)), Ok(120));
    assert_eq!(ask(&mut town, 0, Some(200), Some(9)), Err(Error::NoSuchCourse));
    assert_eq!(ask(&mut town, 0, Some(300), None), Ok(200));
    town.pass(25 * SECOND);
    let expected: Vec<_> =
        (0..200).map(|step| (step, u32::from(step >= soon) + u32::from(step >= 120))).collect();
    for subscriber in subscribers {
        let heard = town
            .heard(subscriber.peer, subscriber.listener)
            .map(|it| (it.step.unwrap().1, bells().read(it).unwrap()));
        assert_eq!(heard.collect::<Vec<_>>(), expected, "peer {}", subscriber.peer);
    }
}

#[test]
fn a_weak_peer_gets_the_steps_without_the_formula() {
    let mut town = town(12, 1);
    // As a guest it is the root of no cell.
    let weak = town.add();
    town.sim.set_nat(town.peers[weak], Nat::Punchable);
    town.worlds[weak].delegate_steps(true);
    let subscriber = town.subscriber(weak, [BORDER, 0.0], 30.5);
    town.pass(8 * SECOND);
    town.launch(0, CROSSING, |it| it.steps(STEPS));
    town.pass(22 * SECOND);
    let (mut steps, expected) = (town.steps(subscriber), CROSSING.touching(STEPS, BORDER, 30.5));
    steps.sort_unstable();
    assert_eq!(steps, expected);
    assert_eq!(town.count(weak, |event| matches!(event, Event::UnknownFormula { .. })), 0);
}

#[test]
fn an_unknown_formula_is_reported_and_roots_need_none() {
    let mut town = Town::new(Profile::Fast, 20, 1);
    town.worlds[1].add_formula(&rain()).unwrap();
    let [knowing, ignorant] = [1, 2].map(|peer| town.subscriber(peer, [BORDER + 100.0, 0.0], 30.5));
    town.launch(0, CROSSING, |it| it.steps(STEPS));
    town.pass(15 * SECOND);
    let reported =
        |event: &Event| matches!(event, Event::UnknownFormula { formula, .. } if formula == "rain");
    assert_eq!((town.count(2, reported), town.steps(ignorant)), (1, vec![]));
    town.worlds[2].add_formula(&rain()).unwrap();
    town.pass(7 * SECOND);
    let expected = CROSSING.touching(STEPS, BORDER + 100.0, 30.5);
    assert_eq!([town.steps(knowing), town.steps(ignorant)], [expected.clone(), expected]);
}

#[test]
fn wide_events_and_wide_listeners_find_each_other() {
    let mut town = town(12, 1);
    let (map, distant) =
        (town.subscriber(1, [9000.0, 0.0], 20_000.0), town.subscriber(2, [50_000.0, 0.0], 1.0));
    town.launch(0, Cloud { tone: 1, ..Cloud::STILL }, |it| it.steps(50));
    town.launch(3, Cloud { radius: 60_000.0, tone: 2, ..Cloud::STILL }, |it| it.steps(50));
    town.pass(8 * SECOND);
    assert_eq!(town.bells(map), [[1; 50], [2; 50]].concat());
    assert_eq!(town.bells(distant), [2; 50]);
}

#[test]
fn a_constraint_keeps_the_copy_away() {
    let mut town = town(6, 1);
    let entity = town.observer(1, [0.0, 0.0], 5.0);
    let listener =
        town.worlds[1].listen(entity, &bells()).when(Field::new("").is(2)).start().unwrap();
    (1..4).for_each(|tone| _ = town.launch(0, Cloud { tone, ..Cloud::STILL }, |it| it.steps(10)));
    town.pass(3 * SECOND);
    assert_eq!(
        (town.bells(Subscriber { peer: 1, entity, listener }), town.copies(1)),
        (vec![2; 10], 1)
    );
}

#[test]
fn a_vet_can_refuse_an_event_and_an_amendment() {
    let mut town = town(6, 1);
    for world in &town.worlds {
        world.vet(|act| match act {
            Act::Course { parameters, .. } => parameters.is_some(),
            Act::Event { data, .. } => *data != [13],
            _ => true,
        });
    }
    let subscriber = town.subscriber(1, [500.0, 0.0], 1.0);
    (12..15)
        .for_each(|number| town.worlds[2].raise(&bells(), &number).everywhere().send().unwrap());
    let course = town.launch(0, Cloud::STILL, |it| it);
    let [stranger, creator] = [2, 0].map(|peer| {
        let ticket = town.worlds[peer].end_course(course, None).unwrap();
        town.finish(peer, ticket).map(drop)
    });
    town.pass(SECOND);
    assert_eq!(
        (stranger, creator, town.bells(subscriber)),
        (Err(Error::Forbidden), Err(Error::Vetoed), vec![12, 14])
    );
}

#[test]
fn endless_events_are_limited_and_brief_ones_leave_nothing_behind() {
    let mut town = town(3, 1);
    let launch =
        |town: &Town| town.worlds[0].launch(&rain(), &Cloud::STILL).every(60 * SECOND).unwrap().1;
    let tickets: Vec<_> = (0..257).map(|_| launch(&town)).collect();
    let results: Vec<_> = tickets.into_iter().map(|ticket| town.finish(0, ticket)).collect();
    assert_eq!(results.iter().flatten().count(), 256);
    assert!(matches!(results[256], Err(Error::TooLarge { limit: 256, .. })));
    let hasty = town.worlds[1].launch(&rain(), &Cloud::STILL).every(STEP / 11);
    assert!(matches!(hasty, Err(Error::OutOfRange { .. })));

    let course = town.launch(1, Cloud { from: 5000.0, ..Cloud::STILL }, |it| it.steps(10));
    town.pass(30 * SECOND);
    assert!(town.event_cells().iter().all(|(_, it)| it.side > 1024.0 || it.corner[0] < 1000.0));
    let ticket = town.worlds[1].amend_course(&rain(), course, None, &Cloud::STILL).unwrap();
    assert_eq!(town.finish(1, ticket), Err(Error::NoSuchCourse));
}
