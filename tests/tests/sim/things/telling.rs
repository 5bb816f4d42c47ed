use palmier::{Delivery, Entity, Error, Event, limits::MAX_DATA};

use super::{monsters, seconds, town};
use crate::town::Town;

impl Town {
    /// The entity, the sender and the first byte of each message that a peer's entities have got.
    pub(super) fn told(&self, peer: usize) -> Vec<(Entity, usize, u8)> {
        let told = self.events[peer].iter().filter_map(|event| match event {
            Event::Told { entity, from, data, .. } => Some((*entity, self.index(*from), data[0])),
            _ => None,
        });
        told.collect()
    }
}

#[test]
fn the_owner_learns_which_entity_is_meant_in_order_and_under_loss() {
    let mut town = town(12, 1);
    let spawn = |name| town.worlds[3].spawn(&monsters(), name, &1).at([5.0, 0.0]).unwrap();
    let (both, me) = ([spawn("orc"), spawn("elf")], town.player(7, 0.0));
    town.until("both are seen", 10, |town| town.worlds[7].visible(me).len() == 2);
    town.lose(0.1);
    let sent: Vec<_> =
        (0..40).map(|number| (both[usize::from(number % 3 == 0)], 7, number)).collect();
    for &(entity, _, number) in &sent {
        town.worlds[7].tell(entity, vec![number], Delivery::Reliable).unwrap();
    }
    town.until("all have come", 20, |town| town.told(3).len() >= sent.len());
    assert_eq!(town.told(3), sent);

    town.lose(0.0);
    town.pass(seconds(3));
    both.iter().for_each(|&it| town.worlds[7].tell(it, vec![99], Delivery::Latest(0)).unwrap());
    town.until("neither has replaced the other", 2, |town| town.told(3).len() == sent.len() + 2);
}

#[test]
fn only_own_and_known_entities_can_be_told() {
    let mut town = town(4, 2);
    let orc = town.worlds[1].spawn(&monsters(), "orc", &1).at([0.0, 0.0]).unwrap();
    assert_eq!(town.worlds[2].tell(orc, vec![1], Delivery::Reliable), Err(Error::UnknownOwner));
    let large = town.worlds[1].tell(orc, vec![0; MAX_DATA + 1], Delivery::Reliable);
    assert!(matches!(large, Err(Error::TooLarge { .. })));
    town.worlds[1].tell(orc, vec![2], Delivery::Reliable).unwrap();
    town.until("it has come", 1, |town| town.told(1) == [(orc, 1, 2)]);
}
