use palmier::{Builder, Protocol, Seen, World};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
struct Mage {
    health: u32,
    /// New in version 3. A state from version 2 lacks it, and version 2 leaves it as it is.
    #[serde(default)]
    mana: u32,
}

/// This is version 3. It plays with version 2, and with later ones unless those refuse it.
fn builder() -> Builder {
    World::named("my game").version(3, 2..)
}

fn label(mages: &Protocol<Mage>, seen: &Seen) -> String {
    match mages.try_state(seen) {
        Ok(Mage { health, mana }) => format!("{health} health, {mana} mana"),
        Err(why) => why.to_string(),
    }
}

#[test]
fn a_newer_game_reads_an_older_state_and_says_why_it_cannot_read_another() {
    let town = super::town(1);
    let read = |name: &str, field: &str| {
        let state = std::collections::BTreeMap::from([(field.to_owned(), 5)]);
        let entity = town.worlds[0].spawn(&Protocol::new("mage"), name, &state).at([0, 0]).unwrap();
        label(&Protocol::new("mage"), &town.worlds[0].own(entity).unwrap())
    };
    assert_eq!(read("old", "health"), "5 health, 0 mana");
    assert!(read("older", "life").contains("missing field `health`"));
    assert!(builder().version(1, 2..).start().unwrap_err().to_string().contains("plays-with"));
}
