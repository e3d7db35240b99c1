//! No process outlives its session or the daemon, and no other process is touched.

use rustix::process::{Pid, kill_process};

use super::{bash, trusting_session};
use crate::support::{Process, Reply, Session, Signal, World, is_alive, json, procfs, wait_until};

/// A session with processes of each kind that is hard to find or to end.
struct Family {
    session: Session,
    pids: Vec<u32>,
}

impl Family {
    async fn start(world: &World, name: &str) -> Self {
        let sleeper = format!("sh -c 'echo $$ >> {name}; exec sleep 120'");
        let detached = format!("(setsid {sleeper} > /dev/null 2>&1 &)");
        let deaf = format!("trap '' TERM; env -i {sleeper} & {sleeper}");
        world.model.script([bash("detached", &detached)
            .call("Bash", json!({ "command": deaf, "run_in_background": true }))
            .call("Bash", json!({ "command": format!("setsid {sleeper} & {sleeper}") }))]);
        world.write(name, "");
        let mut session = trusting_session(world).await;
        session.prompt("Go.").await;
        wait_until("five processes", async || world.read(name).lines().count() == 5).await;
        let pids = world.read(name).lines().map(|pid| pid.parse().unwrap()).collect();
        let family = Self { session, pids };
        assert_eq!(family.living(), 5);
        family
    }

    fn living(&self) -> usize {
        self.pids.iter().filter(|pid| is_alive(**pid)).count()
    }
}

/// It looks like one of the family, and even has its directory and variables.
fn bystander(world: &World) -> Process {
    let mut command = tokio::process::Command::new("sleep");
    command.arg("120").current_dir(&world.project).env_clear().envs(&world.env);
    Process::spawn(command.kill_on_drop(true))
}

#[tokio::test]
async fn closing_a_session_ends_its_processes_and_no_others() {
    let world = World::start().await;
    let mut closed = Family::start(&world, "closed").await;
    let mut other = Family::start(&world, "other").await;
    closed.session.call("session/close", json!({})).await;
    assert_eq!((closed.living(), other.living()), (0, 5));
    other.session.call("session/delete", json!({})).await;
    assert_eq!(other.living(), 0);
}

#[tokio::test]
async fn the_reaper_ends_all_processes_of_a_killed_daemon_and_then_itself() {
    let (mut world, other_world) = (World::start().await, World::start().await);
    let [reaper] = procfs::children(world.endpoint().pid)[..] else { panic!("no sole child") };
    let family = Family::start(&world, "pids").await;
    let mut of_other_daemon = Family::start(&other_world, "pids").await;
    let mut bystander = bystander(&world);
    world.kill_daemon().await;

    wait_until("the reaper to finish", async || !is_alive(reaper)).await;
    assert_eq!((family.living(), of_other_daemon.living()), (0, 5));
    assert_eq!(bystander.child.try_wait().unwrap(), None);
    of_other_daemon.session.call("session/close", json!({})).await;
}

#[tokio::test]
async fn the_next_start_ends_what_a_killed_reaper_left() {
    let mut world = World::start().await;
    let [reaper] = procfs::children(world.endpoint().pid)[..] else { panic!("no sole child") };
    let family = Family::start(&world, "pids").await;
    let mut bystander = bystander(&world);
    kill_process(Pid::from_raw(reaper as i32).unwrap(), Signal::KILL).unwrap();
    wait_until("the reaper to end", async || !is_alive(reaper)).await;
    world.kill_daemon().await;
    assert_eq!(family.living(), 5);

    world.model.script([Reply::says("Done.")]);
    world.start_daemon().await;
    assert_eq!(family.living(), 0);
    assert_eq!(bystander.child.try_wait().unwrap(), None);
    assert_eq!(world.attach(&family.session.id, 0).await.until_turn_ends().await.answer(), "Done.");
}
