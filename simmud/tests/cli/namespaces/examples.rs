//! The examples as founders, each on a machine whose port 4000 is free.

use std::{env, path::Path};

use serde_json::json;
use tempfile::TempDir;

use super::machine::Machine;
use crate::{examples::example, process::Process};

const FOUNDER: &str = "127.0.0.1:4000";

fn start(machine: &Machine, program: &Path, arguments: &[&str], folder: &TempDir) -> Process {
    let mut command = machine.command("");
    command.arg(program).args(arguments).current_dir(folder);
    Process::spawn(command)
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn the_tutorials_sign_is_still_there_after_a_restart() {
    let (square, machine, folder) = (example("square"), Machine::new(), TempDir::new().unwrap());
    let mut ada = start(&machine, &square, &["Ada"], &folder);
    let mut bo = start(&machine, &square, &["Bo", FOUNDER], &folder);
    bo.type_in("write Gone fishing");
    ada.await_line(r#"The sign says "Gone fishing""#);
    bo.quit();
    ada.quit();
    start(&machine, &square, &["Ada"], &folder).await_line(r#"The sign says "Gone fishing""#);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn the_host_keeps_what_a_player_has_left() {
    let (program, machine, folder) = (example("host"), Machine::new(), TempDir::new().unwrap());
    let visit = |request| {
        let host = start(&machine, &program, &["gems", "gems-data"], &folder);
        let address = host.await_line("Join at ").replace("Join at ", "");
        let mut player = machine.joined(&format!("--world gems --bootstrap {address}"));
        let reply = player.demand(request);
        player.leave();
        reply
    };
    visit(json!({ "op": "put", "group": "field", "object": "gate", "value": "open" }));
    assert_eq!(visit(json!({ "op": "get", "group": "field", "object": "gate" }))["value"], "open");
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn walkers_in_python_meet() {
    let machine = Machine::new();
    let built = Path::new(env!("CARGO_BIN_EXE_simmud")).parent().unwrap();
    let path = format!("{}:{}", built.display(), env::var("PATH").unwrap());
    let walk = |words| {
        let mut command = machine.command(&format!("python3 examples/walk.py {words}"));
        command.env("PATH", &path);
        Process::spawn(command)
    };
    let (ada, bo) = (walk("Ada".into()), walk(format!("Bo {FOUNDER}")));
    ada.await_line("'Bo' has entered");
    bo.await_line("'Ada' has entered");
}
