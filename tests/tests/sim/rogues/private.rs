//! Groups that only those with a secret read and write.

use palmier::{Delivery, Error, Event, Outcome, Profile, Protocol, Secret, limits};
use serde::{Deserialize, Serialize};

use super::secs;
use crate::town::Town;

/// Peers 0 to 2 know the secret, and peer 3 has guessed wrong.
fn party() -> Town {
    let town = Town::new(Profile::Fast, 10, 1);
    for (peer, key) in [7, 7, 7, 8].into_iter().enumerate() {
        town.worlds[peer].set_secret("party", Some(&Secret::from_key([key; 32]))).unwrap();
    }
    town
}

#[test]
fn only_those_with_the_secret_hear_and_see_one_another() {
    let mut town = party();
    for peer in 0..5 {
        town.finish(
            peer,
            town.worlds[peer].enter_region("party", format!("guest {peer}")).unwrap(),
        )
        .unwrap();
    }
    for peer in [0, 3, 4] {
        town.publish(peer, "party", 1, Delivery::Reliable);
        town.publish(peer, "party", 2, Delivery::Ordinary);
    }
    town.pass(secs(5));
    let heard = |peer| {
        town.count(peer, |it| matches!(it, Event::Message { group, .. } if &**group == "party"))
    };
    assert_eq!([0, 1, 2, 3, 4].map(heard), [0, 2, 2, 0, 0]);
    assert_eq!(town.received(1, 0).iter().sum::<u32>(), 3);
    let mut avatars = Vec::from_iter(town.worlds[1].avatars("party").into_iter().map(|it| it.1));
    avatars.sort();
    assert_eq!(
        (avatars, town.worlds[4].avatars("party")),
        (vec!["guest 0".into(), "guest 2".into()], vec![])
    );
}

#[test]
fn holders_cannot_read_its_objects_and_a_root_cannot_write_them() {
    let mut town = party();
    town.subscribe([1], "party");
    town.store(0, ("party", "the plan"), "attack at dawn").unwrap();
    assert_eq!(
        [2, 3, 4].map(|peer| town.load(peer, ("party", "the plan")).0),
        ["attack at dawn", "", ""]
    );
    assert_eq!(town.values(9, ("party", "the plan")), ["attack at dawn"]);

    // The name under which the ring knows it.
    let owner =
        blake3::derive_key("palmier private group owner", &[&[7; 32][..], b"party"].concat());
    let alias = format!("#{}", palmier::Identity::from_secret(owner).id());
    let root =
        town.around(town.worlds[0].group_key(&alias)).into_iter().find(|&it| it > 2).unwrap();
    let held = town.worlds[root].objects(&alias).remove(0);
    let text = format!("{} {}", held.name, String::from_utf8_lossy(&held.value.unwrap()));
    assert!(!text.contains("plan") && !text.contains("dawn") && !text.contains("706c616e"));
    assert_eq!(town.store(root, (&alias, &held.name), "retreat"), Err(Error::Forbidden));
    town.outlaw(root);
    town.worlds[root].delete(&alias, &held.name, None).unwrap();
    town.pass(secs(20));
    assert_eq!(town.load(2, ("party", "the plan")).0, "attack at dawn");
}

#[test]
fn its_objects_are_listed_claimed_and_amended_like_others() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct New {
        life: u8,
        mana: u8,
    }
    #[derive(Serialize, Deserialize)]
    struct Old {
        life: u8,
    }

    let mut town = party();
    let names = Vec::from_iter((0..40).map(|it| format!("item {it:02}")));
    for name in names.iter().chain([&"other".into()]) {
        town.store(0, ("party", name), &"x".repeat(20_000)).unwrap();
    }
    let listing = town.finish(1, town.worlds[1].list("party", "item", Some("item 04")).unwrap());
    let Ok(Outcome::Listed { objects, more: false, .. }) = listing else { panic!() };
    assert!(objects.iter().map(|it| &it.name).eq(&names[5..]));

    let first = town.worlds[0].transaction("party").set("hero", &New { life: 1, mana: 7 }, Some(0));
    town.finish(0, first.commit().unwrap()).unwrap();
    let late = town.worlds[2].put("party", "hero", "", Some(0)).unwrap();
    assert!(matches!(town.finish(2, late), Err(Error::Stale { version: 1, .. })));
    let second = town.worlds[1].transaction("party").set("hero", &Old { life: 2 }, None);
    town.finish(1, second.commit().unwrap()).unwrap();
    let Ok(Outcome::Read { value: Some(hero), .. }) =
        town.finish(2, town.worlds[2].get("party", "hero").unwrap())
    else {
        panic!()
    };
    assert_eq!(palmier::decode(&hero), Ok(New { life: 2, mana: 7 }));

    let (name, value) =
        ("n".repeat(limits::MAX_PRIVATE_NAME), "v".repeat(limits::MAX_PRIVATE_DATA));
    assert_eq!(town.store(0, ("party", &name), &value), Ok(()));
    assert!(matches!(town.store(0, ("party", &(name + "n")), ""), Err(Error::TooLarge { .. })));
    let placed = town.worlds[0].place(&Protocol::new("chest"), "party", "chest", &()).at([0, 0]);
    assert_eq!(placed, Err(Error::Unplaceable));
}
