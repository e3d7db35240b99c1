//! A script for Node that takes turns with its test. Each line that it prints names a step.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::components::{node, on_path};
use crate::support::{World, in_time};

/// Dropping it ends Node, and a browser then ends by itself.
pub(crate) struct Scenario {
    node: Child,
    steps: Lines<BufReader<ChildStdout>>,
}

impl Scenario {
    /// Runs `tests/console/NAME.mjs`. `None` means that the test is left out.
    pub(crate) fn in_browser(world: &World, name: &str, args: &[&str]) -> Option<Self> {
        let (node, _) = node("target/browser/node_modules/playwright-core")?;
        let chromium = on_path("chromium")?;
        let mut command = command(world, &node, &format!("tests/console/{name}.mjs"));
        Some(Self::start(command.args(args).env("CHROMIUM", chromium)))
    }

    /// Runs one of `client/vscode/test/scenarios.ts`.
    pub(crate) fn of_extension(world: &World, name: &str) -> Option<Self> {
        let (node, _) = node("client/vscode/node_modules/esbuild")?;
        Some(Self::start(command(world, &node, "client/vscode/test/run.mjs").arg(name)))
    }

    /// Waits for a step that starts with these words, and returns the rest of it.
    pub(crate) async fn until(&mut self, wanted: &str) -> String {
        let mut last = "its start".to_owned();
        loop {
            let what = format!("the scenario to go on after {last:?}, towards {wanted:?}");
            let Some(step) = in_time(&what, self.steps.next_line()).await.unwrap() else {
                let mut errors = String::new();
                self.node.stderr.take().unwrap().read_to_string(&mut errors).await.unwrap();
                panic!("the scenario ended after {last:?}:\n{errors}");
            };
            match step.strip_prefix(wanted) {
                Some(rest) => return rest.trim().to_owned(),
                None => last = step,
            }
        }
    }

    /// For a step that waits for the test.
    pub(crate) async fn go_on(&mut self) {
        self.tell("").await;
    }

    pub(crate) async fn tell(&mut self, line: &str) {
        self.node.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    pub(crate) async fn finish(mut self) {
        self.until("finished").await;
        assert!(in_time("Node to exit", self.node.wait()).await.unwrap().success());
    }

    fn start(command: &mut Command) -> Self {
        let mut node = command.spawn().unwrap();
        let steps = BufReader::new(node.stdout.take().unwrap()).lines();
        Self { node, steps }
    }
}

fn command(world: &World, node: &Path, script: &str) -> Command {
    let mut command = Command::new(node);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(script));
    command.current_dir(&world.project).env_clear().envs(&world.env).env("TMPDIR", &world.home);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}
