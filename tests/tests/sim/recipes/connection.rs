use palmier::{Error, Event, World};

/// Call this for each event. Returns what to tell the player.
fn on_event(world: &World, event: &Event) -> Result<Option<String>, Error> {
    Ok(Some(match event {
        Event::Waiting { reason, .. } => format!("Still looking for the world: {reason}"),
        Event::Refused { reason, .. } => format!("Cannot join: {reason}"),
        Event::Offline => "The connection is lost. You can play on".into(),
        Event::Online => "The connection is back".into(),
        Event::Done { result: Err(Error::Unanswered), .. } => "That may not have counted".into(),
        Event::Done { result: Err(Error::NotFinal), .. } => "That needs the others".into(),
        Event::Conflict { group, object, lost: Some(lost), .. } if group.starts_with("save") => {
            world.put(group, &format!("{} (offline)", object.name), lost.clone(), None)?;
            format!("{:?} was changed while you were away, and your version is kept", object.name)
        }
        _ => return Ok(None),
    }))
}

#[test]
fn a_player_who_was_cut_off_is_told_and_loses_nothing() {
    let (mut town, mut told, mut asked) = (super::town(5), Vec::new(), 0);
    town.frames(200, |_, _, _| {});
    town.sim.partition(&[town.peers[4]]);
    town.worlds[4]
        .ask(
            town.id(0),
            &palmier::Question::<(), ()>::new("trade").timeout(std::time::Duration::from_secs(120)),
            &(),
        )
        .unwrap();
    town.worlds[4].put("saves", "sign", "Open", None).unwrap();
    town.worlds[0].put("saves", "sign", "Closed", None).unwrap();
    for frames in [900, 1200] {
        town.frames(frames, |_, world, events| {
            for event in events {
                told.extend(on_event(world, &event).unwrap());
                if let Event::Asked { request, .. } = event {
                    asked += usize::from(world.refuse(&request, "no").is_ok());
                }
            }
        });
        town.sim.heal();
    }
    assert!(
        matches!(&told[..], [lost, back, kept] if lost.contains("lost") && back.contains("back") && kept.contains("sign")),
        "{told:?}"
    );
    let read = town.finish(0, town.worlds[0].get("saves", "sign (offline)").unwrap());
    assert!(
        asked == 1
            && matches!(read, Ok(palmier::Outcome::Read { value: Some(it), .. }) if it == "Open")
    );
}
