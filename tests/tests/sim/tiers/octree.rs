//! Tier one: the shape of the octree, and what it costs.

use palmier::{Id, Interest};

use super::*;

/// The sides of the cells that list somebody.
fn sides(town: &Town) -> Vec<f64> {
    let cells = town.cells().into_iter().filter(|cell| !cell.entities.is_empty());
    let mut sides: Vec<_> = cells.map(|cell| cell.side).collect();
    sides.sort_by(f64::total_cmp);
    sides.dedup();
    sides
}

fn splits(town: &Town) -> Vec<Id> {
    let split = town.cells().into_iter().filter(|cell| cell.split && cell.side <= 1024.0);
    let mut keys: Vec<_> = split.map(|cell| cell.key).collect();
    keys.sort();
    keys
}

#[test]
fn a_crowded_cell_splits_and_a_sparse_one_merges_unseen() {
    let mut town = town(10);
    let (eye, ada) =
        (town.person(0, "eye", [5.0, 5.0], 30.0), town.person(1, "ada", [25.0, 5.0], 0.0));
    town.until_seen(eye, ada);
    assert_eq!(sides(&town), [1024.0]);
    let crowd = town.crowd(400, [-50.0, -50.0], 10.0);
    town.until("no cell is crowded", 15, |town| {
        let counts = town.cells().into_iter().map(|cell| cell.entities.len());
        counts.clone().sum::<usize>() == 402 && counts.max() <= Some(32)
    });
    crowd.iter().for_each(|&(peer, entity)| town.worlds[peer].despawn(entity).unwrap());
    town.until("it is one cell again", 90, |town| {
        sides(town) == [1024.0] && splits(town).is_empty()
    });
    assert_eq!(town.visits(eye, ada), "E");
}

#[test]
fn an_observer_reaches_the_cells_of_a_throng_three_levels_at_a_time() {
    let mut town = town(10);
    town.crowd(400, [10.0, 10.0], 1.0);
    town.until("it is in small cells", 30, |town| {
        sides(town).last().is_some_and(|&side| side <= 64.0)
    });
    let steps = (0..10).map(|peer| {
        let all = Interest::sphere(1000.0).coarse();
        let (eye, start) =
            ((peer, town.worlds[peer].watch(all, [0.0, 0.0]).unwrap()), town.sim.now());
        town.until("it sees all", 10, |town| town.view(eye).len() == 400);
        town.sim.now() - start
    });
    let mean = steps.sum::<Duration>() / 10;
    assert!(mean < SECOND * 2 / 3, "{mean:?}");
}

#[test]
fn a_cell_at_its_limit_does_not_flap() {
    let mut town = town(6);
    town.crowd(32, [-600.0, -600.0], 120.0);
    let mut shapes = Vec::new();
    for _ in 0..10 {
        let (peer, extra) = town.person(0, "extra", [1.0, 1.0], 0.0);
        town.pass(5 * SECOND);
        shapes.push(splits(&town));
        town.worlds[peer].despawn(extra).unwrap();
        town.pass(15 * SECOND);
        shapes.push(splits(&town));
    }
    shapes.dedup();
    assert_eq!((shapes.len(), shapes[0].len()), (1, 1));
}

#[test]
fn a_thousand_on_one_spot_do_not_split_it_for_ever() {
    let mut town = town(8);
    let spawn =
        |index: usize| town.worlds[index % 8].spawn(&people(), &index.to_string(), &0).speed(0.0);
    (0..1000).for_each(|index| _ = spawn(index).at([3.0, 4.0]).unwrap());
    let car = town.worlds[0].spawn(&people(), "car", &0).speed(20.0).at([3.0, 4.0]).unwrap();
    town.until("each is in its smallest cell", 15, |town| sides(town) == [8.0, 256.0]);
    let cells = town.cells();
    assert!(cells.iter().any(|cell| cell.side == 256.0 && cell.entities == [car]));
    // The observer follows only the smallest cell, which inherits the car.
    let eye = (1, town.worlds[1].watch(Interest::sphere(2.0).coarse(), [3.0, 4.0]).unwrap());
    town.until("all are seen", 5, |town| town.view(eye).len() == 1001);
}

#[test]
fn the_shape_outlives_its_root() {
    let mut town = town(12);
    let crowd = town.crowd(36, [-600.0, -600.0], 120.0);
    town.until("it splits", 10, |town| splits(town).len() == 1);
    let shape = splits(&town);
    // Too few to split it again, and too many to merge it.
    crowd[..12].iter().for_each(|&(peer, entity)| town.worlds[peer].despawn(entity).unwrap());
    town.pass(5 * SECOND);
    let holds = |&peer: &usize| town.worlds[peer].cells().iter().any(|cell| cell.key == shape[0]);
    town.crash((0..12).find(holds).unwrap());
    town.until("a new root knows it", 15, |town| splits(town) == shape);
    town.pass(30 * SECOND);
    assert_eq!((splits(&town), sides(&town)), (shape, vec![512.0]));
}

#[test]
fn a_view_outlives_the_root_of_its_cell() {
    let mut town = town(16);
    let map = Interest::sphere(50.0).coarse();
    let (eye, ada) = (
        (0, town.worlds[0].watch(map, [0.0, 0.0]).unwrap()),
        town.person(1, "ada", [9.0, 0.0], 0.0),
    );
    town.until_seen(eye, ada);
    let lists = |town: &Town, peer: usize| {
        town.worlds[peer].cells().iter().any(|cell| cell.entities == [ada.1])
    };
    let root = |town: &Town| town.living.iter().copied().find(|&peer| lists(town, peer)).unwrap();
    // A new ring member may take the key from a player, who must live.
    while root(&town) < 2 {
        town.add();
        town.pass(3 * SECOND);
    }
    town.crash(root(&town));
    town.pass(30 * SECOND);
    assert!(lists(&town, root(&town)));
    assert_eq!(town.visits(eye, ada), "E");
}

#[test]
fn no_cell_above_works_for_every_peer() {
    let mut town = town(150);
    let place = |peer: usize| [(peer % 15) as f64 * 9.0 - 60.0, (peer / 15) as f64 * 9.0 - 40.0];
    town.crowd(400, [-80.0, -80.0], 8.0);
    town.pass(20 * SECOND);
    let top =
        |town: &Town, peer: usize| town.worlds[peer].cells().iter().all(|cell| cell.side >= 512.0);
    let above: Vec<_> = (0..150)
        .filter(|&peer| !town.worlds[peer].cells().is_empty() && top(&town, peer))
        .collect();
    assert!(above.len() >= 8);
    let eyes: Vec<_> =
        (0..150).map(|peer| town.person(peer, "player", place(peer), 10.0)).collect();
    town.until("all see their neighbours", 5, |town| {
        eyes.iter().all(|&eye| town.view(eye).len() >= 4)
    });
    for cell in above.iter().flat_map(|&peer| town.worlds[peer].cells()) {
        assert!(cell.entities.is_empty() && cell.followers <= 8, "{cell:?}");
    }
}

#[test]
fn a_flat_world_has_no_cells_above_or_below_it() {
    for up in 0..3 {
        let mut town = town(6);
        let flat = |a: f64, b: f64| {
            std::array::from_fn::<_, 3, _>(|axis| [0.0, a, b][(axis + 3 - up) % 3])
        };
        for index in 0..400 {
            let at = flat((index % 20) as f64 * 7.0 - 70.0, (index / 20) as f64 * 7.0 - 70.0);
            town.worlds[index % 6].spawn(&people(), &index.to_string(), &0).at(at).unwrap();
        }
        let eye = (0, town.worlds[0].watch(Interest::sphere(30.0), [0.0; 3]).unwrap());
        let in_plane =
            |cell: &CellStatus| (cell.corner[up]..cell.corner[up] + cell.side).contains(&0.0);
        town.until("all cells meet the plane", 40, |town| {
            sides(town).first() == Some(&32.0)
                && town.view(eye).len() > 50
                && town.cells().iter().all(in_plane)
        });

        let mut overhead = [0.0; 3];
        overhead[up] = 29.0;
        let bird = (1, town.worlds[1].spawn(&people(), "bird", &0).at(overhead).unwrap());
        town.until("what leaves the plane is seen", 3, |town| town.sees(eye, bird).is_some());
    }
}

#[test]
fn a_traveller_leaves_nothing_behind() {
    let mut town = town(10);
    let ada = town.person(0, "ada", [-5e4, 0.0], 100.0);
    town.walk(ada, 100, |t| [-5e4 + 1000.0 * t, 30.0 * t], |_, _| {});
    town.worlds[0].despawn(ada.1).unwrap();
    town.until("all is forgotten", 200, |town| {
        town.cells().is_empty() && town.worlds.iter().all(|world| world.status().groups == 0)
    });
}
