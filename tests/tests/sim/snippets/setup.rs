use std::time::Duration;

use palmier::{Act, Delivery, Event, Profile, Settings, World};

use super::{Done, SECOND};
use crate::town::Town;

fn vetting(world: &World) {
    world.vet(|act| match act {
        Act::Message { data, .. } => data.len() <= 200,
        Act::Write { from, group: "profiles", object, .. } => *object == from.to_string(),
        _ => true,
    });
}

#[test]
fn the_manuals_rule_guards_messages_and_profiles() {
    let mut town = Town::new(Profile::Fast, 3, 1);
    town.worlds.iter().for_each(vetting);
    town.subscribe(0..3, "inn");
    for length in [201, 200] {
        town.worlds[0].publish("inn", vec![0; length], Delivery::Reliable).unwrap();
    }
    town.pass(5 * SECOND);
    assert_eq!(town.count(1, |event| matches!(event, Event::Message { .. })), 1);
    for (owner, refusal) in [(0, None), (1, Some(palmier::Error::Vetoed))] {
        let put = town.worlds[0].put("profiles", &town.id(owner).to_string(), "Ada", None);
        assert_eq!(town.finish(0, put.unwrap()).err(), refusal);
    }
}

#[allow(dead_code, unused_variables, reason = "it would take port 4000 on every interface")]
fn typed_settings() -> Done {
    let mut settings = Settings::new(Profile::Lean);
    settings.set_upload(Some(125_000))?; // bytes a second, which is 1 Mbit/s
    settings.set_heartbeat(Duration::from_secs(2))?;
    let world = World::named("meadow").settings(settings).start()?;
    Ok(())
}

#[test]
fn the_manuals_settings_by_name_are_accepted() -> Done {
    let mut settings = Settings::new(Profile::Lean);
    settings.set("upload", "1mbit")?;
    settings.set("heartbeat", "2s")?;
    Ok(())
}

#[allow(dead_code, unused_variables, reason = "it would dial another machine")]
fn joining() -> Done {
    let builder = World::named("meadow").bootstrap("example.org:4000".parse()?);
    let world = builder.data_dir("save").start()?;
    Ok(())
}

#[allow(dead_code, unused_variables, reason = "`traps.rs` tests how tickets are awaited")]
async fn awaiting(world: &World) -> Done {
    let ticket = world.put("saves", "ada", "level 2", None)?;
    let outcome = world.outcome(ticket).await?;
    Ok(())
}

#[allow(dead_code, unused_variables, reason = "it would ask the router for a port")]
fn inviting(secret: palmier::Secret, pasted: &str) -> Done {
    let host = World::named("ada's meadow").secret(secret).upnp().start()?;
    // In a later frame: there is none until the router has answered.
    if let Some(invitation) = host.invitation() {
        println!("{invitation}");
    }

    let friend = World::named("meadow").bootstrap(pasted.parse()?).start()?;
    Ok(())
}
