use std::time::Duration;

use palmier::{Error, Layer, Protocol, Seen, Ticket, World};

fn loot() -> Protocol<String> {
    Protocol::new("loot") // every player calls `world.add_protocol(&loot())`
}

/// `id` must be the item's alone, such as the name of the monster that has left it.
fn drop_loot(world: &World, id: &str, item: &str, at: (Layer, [f64; 3])) -> Result<Ticket, Error> {
    let place = world.place(&loot(), "valley", &format!("ground/{id}"), &item.to_owned());
    place.expires_in(Duration::from_secs(300)).layer(at.0).at(at.1)
}

/// Of all who pick up one item, one gets `Outcome::Committed`, and the others `Error::Stale`.
fn pick_up(world: &World, player: &str, seen: &Seen) -> Result<Ticket, Error> {
    let item = loot().try_state(seen)?;
    let object = seen.object.as_ref().ok_or(Error::NoSuchEntity)?;
    let slot = object.name.replace("ground/", &format!("bag/{player}/"));
    let take = world.transaction(&object.group).delete(&object.name, Some(object.version));
    take.put(&slot, item, None).commit()
}

/// It ends in `Outcome::Listed`, with an object for each item.
fn open_bag(world: &World, player: &str) -> Result<Ticket, Error> {
    world.list("valley", &format!("bag/{player}/"), None)
}

#[test]
fn a_sword_ends_in_one_bag() {
    let (mut town, names) = (super::town(3), ["Ada", "Bo", "Cy"]);
    let eyes = [0, 1, 2].map(|peer| {
        town.worlds[peer].add_protocol(&loot()).unwrap();
        town.worlds[peer].watch(palmier::Interest::sphere(10.0), [0, 0]).unwrap()
    });
    drop_loot(&town.worlds[0], "orc 7", "a sword", (Layer::MAIN, [1.0, 0.0, 0.0])).unwrap();
    town.frames(60, |_, _, _| {});
    let tickets = [0, 1, 2].map(|it| {
        pick_up(&town.worlds[it], names[it], &town.worlds[it].visible(eyes[it])[0]).unwrap()
    });
    let won = [0, 1, 2].map(|peer| usize::from(town.finish(peer, tickets[peer]).is_ok()));
    let bags = [0, 1, 2].map(|peer| {
        match town.finish(peer, open_bag(&town.worlds[peer], names[peer]).unwrap()) {
            Ok(palmier::Outcome::Listed { objects, .. }) => objects.len(),
            other => panic!("{other:?}"),
        }
    });
    assert_eq!((won.iter().sum::<usize>(), bags), (1, won));
}
