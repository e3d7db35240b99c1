//! `cargo run --example tour`: a whole turn through the real binaries, with no key.
//!
//! The model's replies are scripted here. The daemon, the client and the tools are the real ones,
//! and work on a tiny project in a temporary directory.

use std::error::Error;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clauded_scripted_model::{API_KEY, Reply, ScriptedModel, Usage};
use serde_json::{Value, json};
use tempfile::TempDir;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PRICE: &str = r#"# Prints the price of $1 items at $2 cents each.
total_price() {
    echo $(($1 + $2))
}
"#;

const TEST: &str = r#". ./price.sh
total=$(total_price 3 250)
if [ "$total" != 750 ]; then
    echo "FAIL: 3 items at 250 cents came to $total"
    exit 1
fi
echo "PASS"
"#;

/// A home of its own, so that the tour never meets the user's daemon or key.
struct Tour {
    claudectl: PathBuf,
    project: PathBuf,
    model: ScriptedModel,
    home: TempDir,
}

fn main() -> Result<()> {
    let tour = Tour::new(build_binaries()?)?;
    // With no usage, the client shows no cost.
    tour.model.script(script(&tour.project).map(|reply| reply.usage(Usage::default())));
    println!("The model in this tour is SCRIPTED: its replies are fixed, and no key is used.");
    println!("The daemon, the client and the tools are real.");

    heading("A project with a failing test");
    if tour.show(Path::new("sh"), &["test.sh"])? {
        return Err("the test passes before the fix".into());
    }

    heading("One turn on the scripted model. The daemon starts by itself");
    tour.claudectl(&["-p", "fix the failing test", "--allowedTools", "Edit,Bash"])?;

    heading("The client has gone, and the daemon has the session");
    tour.claudectl(&["ls"])?;
    let sessions = tour.command(&tour.claudectl, &["ls", "--json"]).output()?.stdout;
    let sessions: Value = serde_json::from_slice(&sessions)?;
    let id = sessions[0]["sessionId"].as_str().ok_or("the daemon lists no session")?;
    tour.claudectl(&["log", id])?;

    heading("The edit is on disk");
    if !tour.show(Path::new("sh"), &["test.sh"])? {
        return Err("the test still fails".into());
    }

    println!(
        "\nThat was a scripted model. For a real one, set ANTHROPIC_API_KEY and run claudectl."
    );
    Ok(())
}

fn script(project: &Path) -> [Reply; 5] {
    let file = project.join("price.sh");
    let edit = json!({ "file_path": file, "old_string": "$1 + $2", "new_string": "$1 * $2" });
    [
        Reply::says("I'll find where the price is worked out.")
            .call("Grep", json!({ "pattern": "total_price", "output_mode": "content" })),
        Reply::calls("Read", json!({ "file_path": file })),
        Reply::says("It adds the count to the price, where it should multiply.").call("Edit", edit),
        Reply::calls("Bash", json!({ "command": "sh test.sh", "description": "Run the test" })),
        Reply::says("Fixed: total_price in price.sh now multiplies, and the test passes."),
    ]
}

impl Tour {
    fn new(claudectl: PathBuf) -> Result<Self> {
        // Not $TMPDIR, which may be too long for the path of a Unix socket.
        let home = TempDir::with_prefix_in("clauded-tour", fs::canonicalize("/tmp")?)?;
        // The user's own daemon may want the usual port meanwhile.
        let state = home.path().join(".clauded");
        fs::DirBuilder::new().mode(0o700).create(&state)?;
        fs::write(state.join("config.toml"), "listen = '127.0.0.1:0'")?;
        let project = home.path().join("shop");
        fs::create_dir(&project)?;
        fs::write(project.join("price.sh"), PRICE)?;
        fs::write(project.join("test.sh"), TEST)?;
        Ok(Self { claudectl, project, model: ScriptedModel::start()?, home })
    }

    fn claudectl(&self, args: &[&str]) -> Result<()> {
        if self.show(&self.claudectl, args)? { Ok(()) } else { Err("claudectl failed".into()) }
    }

    /// Prints the command as one would type it, runs it, and says whether it succeeded.
    fn show(&self, program: &Path, args: &[&str]) -> Result<bool> {
        let quote =
            |arg: &&str| if arg.contains(' ') { format!("{arg:?}") } else { arg.to_string() };
        let words: Vec<_> = args.iter().map(quote).collect();
        println!("$ {} {}", program.file_name().unwrap_or_default().display(), words.join(" "));
        Ok(self.command(program, args).status()?.success())
    }

    fn command(&self, program: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.project).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.home.path()).env("SHELL", "/bin/sh");
        command.env("ANTHROPIC_API_KEY", API_KEY).env("ANTHROPIC_BASE_URL", self.model.url());
        command
    }
}

impl Drop for Tour {
    fn drop(&mut self) {
        // This fails only if the tour ended before a daemon started.
        let _ = self.command(&self.claudectl, &["daemon", "stop"]).output();
    }
}

/// Cargo builds no binaries for an example. Returns `claudectl`, which finds `clauded` beside it.
fn build_binaries() -> Result<PathBuf> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--bins", "--message-format=json-render-diagnostics"]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // `cargo run` sets these, and build scripts that watch them would be run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()).output()?;
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let claudectl = messages.flatten().find(|message| message["target"]["name"] == "claudectl");
    let path = claudectl.and_then(|message| message["executable"].as_str().map(PathBuf::from));
    Ok(path.filter(|_| output.status.success()).ok_or("the binaries did not build")?)
}

fn heading(text: &str) {
    println!("\n── {text} ──");
}
