//! Passengers and held items.

use palmier::{Entity, Error, Event, Protocol, Seen};

use super::{FRAME, apart, homes, secs};
use crate::{objects::for_seeds, town::Town};

const SEAT: [f64; 3] = [-1.0, 0.5, 0.3];

/// Where a place on an entity is, which is turned about the z axis.
fn on(parent: &Seen, [x, y, z]: [f64; 3]) -> [f64; 3] {
    let [.., sine, cosine] = parent.orientation.unwrap();
    let ((sin, cos), [u, v, w]) = ((2.0 * sine.atan2(cosine)).sin_cos(), parent.position);
    [u + x * cos - y * sin, v + x * sin + y * cos, w + z]
}

fn car(town: &Town, peer: usize) -> Entity {
    let cars = Protocol::<()>::new("car");
    town.worlds.iter().for_each(|world| world.add_protocol(&cars).unwrap());
    town.worlds[peer].spawn(&cars, "car", &()).speed(25.0).at([20, 0]).unwrap()
}

#[test]
fn a_passenger_at_25_metres_a_second_is_drawn_on_the_seat_by_all() {
    for_seeds(2, |seed| {
        let mut town = homes(5, seed);
        let [driver, passenger, bystander] = [1, 4, 3].map(|peer| town.hero(peer, [0.0, 0.0]));
        let (car, hats) = (car(&town, 1), Protocol::<()>::new("hat"));
        // Its owner sees nothing, once it has taken its eye away.
        let (hat, eye) =
            (town.worlds[2].spawn(&hats, "hat", &()).at([0, 0]).unwrap(), town.hero(2, [0.0, 0.0]));
        town.worlds[1].turn_to(car, [0, 0, 0, 1]).unwrap();
        town.await_detail(4, passenger, car);
        town.await_detail(2, eye, passenger);
        town.worlds[1].attach(driver, car, [0, 0]).unwrap();
        town.worlds[4].attach(passenger, car, SEAT).unwrap();
        town.worlds[2].attach(hat, passenger, [0, 0, 1]).and(town.worlds[2].despawn(eye)).unwrap();
        assert_eq!(town.worlds[4].move_to(passenger, [0, 0]), Err(Error::Attached));

        let mut worst = 0.0f64;
        for frame in 0..600 {
            let angle = 25.0 / 20.0 * FRAME.as_secs_f64() * f64::from(frame);
            town.worlds[1].move_to(car, [20.0 * angle.cos(), 20.0 * angle.sin()]).unwrap();
            town.worlds[1]
                .turn_to(car, [0.0, 0.0, (angle / 2.0).sin(), (angle / 2.0).cos()])
                .unwrap();
            town.pass(FRAME);
            for (peer, eye) in
                [(1, driver), (3, bystander), (4, passenger)].into_iter().filter(|_| frame > 60)
            {
                let drawn = |it| {
                    town.sight_of(peer, eye, it).or(town.worlds[peer].own(it)).unwrap_or_else(
                        || {
                            panic!(
                                "{peer} sees only {:?} in frame {frame}",
                                town.names_in_view(peer, eye)
                            )
                        },
                    )
                };
                let (car, [x, y, z]) = (drawn(car), SEAT);
                worst = worst.max(apart(drawn(passenger).position, on(&car, SEAT)));
                worst = worst.max(apart(drawn(hat).position, on(&car, [x, y, z + 1.0])));
            }
        }
        println!("at most {worst:.1e} m off the seat");
        assert!(worst < 0.001, "{worst}");

        town.worlds[1].enter_layer(car, "tunnel", [500, 0]).unwrap();
        town.until("all have gone along", 10, |town| {
            town.names_in_view(1, driver) == ["car", "hat", "hero 4"]
        });
        town.until("none has stayed", 2, |town| town.names_in_view(3, bystander).is_empty());
    });
}

#[test]
fn an_entity_is_detached_where_it_is_when_its_parent_goes() {
    let mut town = homes(4, 1);
    let (passenger, bystander, car) =
        (town.hero(2, [0.0, 0.0]), town.hero(3, [0.0, 0.0]), car(&town, 1));
    assert_eq!(town.worlds[2].attach(passenger, car, SEAT), Err(Error::UnknownOwner));
    town.await_detail(2, passenger, car);
    town.worlds[2].attach(passenger, car, [1, 0]).unwrap();
    town.pass(secs(2));
    town.crash(1);
    town.until("it is told", 20, |town| {
        town.count(2, |it| matches!(it, Event::Detached { .. })) == 1
    });
    town.pass(secs(2));
    let seen = town.sight_of(3, bystander, passenger).unwrap();
    assert_eq!((seen.parent, seen.position), (None, [21.0, 0.0, 0.0]));
    assert_eq!(town.worlds[2].move_to(passenger, [20, 0]), Ok(()));
}

#[test]
fn attachments_form_no_circle() {
    let mut town = homes(3, 1);
    let [a, b] = [1, 2].map(|peer| town.hero(peer, [0.0, 0.0]));
    let own = car(&town, 1);
    town.worlds[1].attach(own, a, [1, 0]).unwrap();
    assert_eq!(town.worlds[1].attach(a, own, [1, 0]), Err(Error::BadParent));
    assert_eq!(town.worlds[1].attach(a, a, [1, 0]), Err(Error::BadParent));

    // Two peers close one at the same moment.
    town.await_detail(1, a, b);
    town.await_detail(2, b, a);
    town.worlds[1].attach(a, b, [1, 0]).and(town.worlds[2].attach(b, a, [1, 0])).unwrap();
    town.pass(secs(10));
    let [one, other] = [(1, a), (2, b)].map(|(peer, it)| town.worlds[peer].own(it).unwrap());
    assert!(one.parent.is_none() || other.parent.is_none());
    assert!(one.position[0] < 10.0, "{:?}", one.position);
}
