use std::time::Duration;

use palmier::{
    Error, Id, Identity, Outcome, Profile, Secret, Settings, Stake, Ticket, Trade, World,
};

use super::{Done, SECOND};
use crate::town::Town;

fn keep(world: &World, friend: Id) -> Done {
    // The group `@` and this player's id takes no other peer's writes.
    world.put(&world.own_group(), "gold", "50", None)?;
    world.grant(friend)?; // until `revoke`
    // An object that is created as owned is this player's until she deletes it.
    world.transaction("town").put("stall 7", "pies", Some(0)).owned().commit()?;
    Ok(())
}

fn swap(ada: &World, bo: &World) -> Result<Ticket, Error> {
    let mine = Stake::new(ada.id(), "hand", ("sword", 1), "shield");
    let hers = Stake::new(bo.id(), "hand", ("shield", 1), "sword");
    let trade = ada.draft_trade([mine, hers], Duration::from_secs(30))?;
    let offer = trade.to_bytes();
    ada.trade(&trade)?;

    let trade = Trade::from_bytes(&offer)?; // Bo looks at `trade.stakes()` first
    let ticket = bo.trade(&trade)?;
    Ok(ticket)
}

fn conspire(world: &World) -> Done {
    world.set_secret("party", Some(&Secret::new("correct horse battery staple")))?;
    world.subscribe("party")?;
    world.put("party", "plan", "attack at dawn", None)?;
    Ok(())
}

fn conjure(world: &World) -> Done {
    if let Some(dragon) = world.protocol::<u8>("dragon") {
        world.spawn(&dragon, "Smaug", &7).at([0.0, 0.0])?;
    }
    if let Some(comet) = world.formula::<f64>("comet") {
        world.launch(&comet, &2.5).steps(100).every(Duration::from_secs(1))?;
    }
    Ok(())
}

#[test]
fn the_manuals_players_own_trade_conspire_and_conjure() -> Done {
    let (author, mut settings) = (Identity::from_secret([1; 32]), Settings::new(Profile::Fast));
    settings.set("author", &author.id().to_string())?;
    let mut town = Town::with(settings, 3, 1);
    keep(&town.worlds[0], town.id(1))?;
    conspire(&town.worlds[0])?;
    for (peer, thing) in ["sword", "shield"].into_iter().enumerate() {
        town.finish(
            peer,
            town.worlds[peer].put(&town.worlds[peer].own_group(), "hand", thing, None)?,
        )?;
    }
    assert_eq!(town.finish(1, swap(&town.worlds[0], &town.worlds[1])?), Ok(Outcome::Traded));
    assert_eq!(
        town.finish(1, town.worlds[1].put("town", "stall 7", "", None)?),
        Err(Error::Forbidden)
    );
    assert_eq!([0, 1].map(|peer| town.worlds[peer].objects("party").len()), [1, 0]);

    town.worlds[0].publish_module(
        &author,
        "realm",
        &include_bytes!("../../../modules/realm.wasm")[..],
    )?;
    town.pass(5 * SECOND);
    conjure(&town.worlds[1])?;
    assert_eq!(town.worlds[1].owned().len(), 1);
    Ok(())
}
