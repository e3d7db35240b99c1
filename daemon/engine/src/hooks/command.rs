//! Hooks that are commands, and the variables that they leave in `CLAUDE_ENV_FILE`.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clauded_proto::{Env, HookEvent, one_line};
use clauded_settings::{Hook, SortedEnv};
use clauded_tools::outside;
use clauded_tools::process::{Filter, Filtered};

use super::Answer;
use super::events::has_env_file;
use super::firing::{Failure, Firing, OUTPUT_BYTES, Trace};

const ENV_FILE_TIMEOUT: Duration = Duration::from_secs(30);
/// Prints the variables, an empty item, and the variables that the file leaves.
const READ_ENV_FILE: &str = r#"__show() { for __name in $(compgen -e); do
printf '%s=%s\0' "$__name" "${!__name}"; done; }; __show; printf '\0'
set -a; . "$CLAUDE_ENV_FILE" >&2; set +aeu; unset IFS; __show"#;

/// It may hold secrets, so it goes as soon as it has been read.
struct EnvFile(PathBuf);

impl Firing {
    pub(super) async fn run_command(
        &self,
        hook: &Hook,
        command: &str,
        args: Option<&[String]>,
        stop: impl Future<Output = ()>,
        trace: &mut Trace,
    ) -> Result<Answer, Failure> {
        let mut own = hook.source.variables.clone();
        own.insert("CLAUDE_PROJECT_DIR".into(), self.project(hook).display().to_string());
        let env_file = has_env_file(self.event).then(|| EnvFile::new(&self.folder())).transpose();
        let env_file =
            env_file.map_err(|error| format!("no CLAUDE_ENV_FILE could be made: {error}"))?;
        own.extend(
            env_file.as_ref().map(|file| ("CLAUDE_ENV_FILE".into(), file.0.display().to_string())),
        );

        // A shell expands these itself, so that no path is ever read as code.
        let expand = |word: &str| {
            own.iter().fold(word.to_owned(), |word, (name, value)| {
                word.replace(&format!("${{{name}}}"), value)
            })
        };
        let words: Vec<String> = match args {
            Some(args) => {
                [command].into_iter().chain(args.iter().map(String::as_str)).map(expand).collect()
            }
            None => ["bash", "--norc", "-c", command].map(str::to_owned).into(),
        };
        let mut env = Env::clone(&self.context.env);
        env.extend(own);
        let home = self.engine.home.root();
        if !self.permissions.settings.is_trusted && !hook.source.is_chosen_here {
            outside::divert_launchers(home, &mut env).map_err(|error| {
                format!("it could not be kept from the project's code: {error}")
            })?;
        }
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let ran = self.filter(&words, &env, &format!("{}\n", self.input_for(hook)), stop).await?;
        trace.stderr = String::from_utf8_lossy(&ran.stderr).into_owned();
        let mut answer = self.read(&ran, &trace.stderr)?;
        if env_file.as_ref().is_some_and(|file| file.0.metadata().is_ok_and(|it| it.len() > 0)) {
            self.read_env_file(&env, &mut answer, trace).await?;
            if let Some(Some(path)) = answer.variables.get_mut("PATH") {
                *path = outside::without_stand_ins(home, path);
            }
        }
        Ok(answer)
    }

    /// Where the `.claude` folder is, which a session in a subdirectory still uses.
    fn project<'a>(&'a self, hook: &'a Hook) -> &'a Path {
        let (start, root) = (&self.permissions.cwd, &self.permissions.settings.project);
        let mut around = start.ancestors().take_while(|folder| folder.starts_with(root));
        let nearest = || around.find(|folder| folder.join(".claude").is_dir());
        hook.source.project.as_deref().or_else(nearest).unwrap_or(start)
    }

    async fn filter(
        &self,
        args: &[&str],
        env: &Env,
        input: &str,
        stop: impl Future<Output = ()>,
    ) -> Result<Filtered, Failure> {
        let context = &self.context;
        let mut places = [context.cwd.as_path()].into_iter().chain(context.project.ancestors());
        let filter = Filter {
            // What an agent's hook leaves running ends with the whole tree.
            session: &context.root_id,
            args,
            cwd: places.find(|place| place.is_dir()).unwrap_or(&context.project),
            env,
            input: input.as_bytes(),
            stdout_bytes: OUTPUT_BYTES,
        };
        let ran = context.processes.filter(filter, stop).await;
        ran.map_err(|error| format!("it could not start: {error}").into())
    }

    fn read(&self, ran: &Filtered, stderr: &str) -> Result<Answer, Failure> {
        if ran.stdout.len() > OUTPUT_BYTES {
            return Err(format!("it printed more than {} MiB", OUTPUT_BYTES >> 20).into());
        }
        let status = ran.status.ok_or(Failure::Stopped)?;
        let stdout = String::from_utf8_lossy(&ran.stdout);
        let json = Answer::from_json(self.event, &stdout);
        match (status.code(), self.event) {
            (Some(2), event)
                if !matches!(event, HookEvent::PermissionRequest | HookEvent::WorktreeCreate) =>
            {
                let is_text = matches!(json, Ok(None));
                let reason = if stderr.trim().is_empty() && is_text { &stdout } else { stderr };
                let mut answer = json.ok().flatten().unwrap_or_default();
                answer.objection = answer.objection.or(Answer::objecting(reason).objection);
                answer.permission = None;
                Ok(answer)
            }
            (Some(0), event) => Ok(json?.unwrap_or_else(|| Answer::from_text(event, &stdout))),
            (Some(code), event) => json?
                .filter(|_| {
                    event != HookEvent::WorktreeCreate && super::answer::holds_answer(&stdout)
                })
                .ok_or_else(|| format!("it ended with exit code {code}").into()),
            (None, _) => {
                Err(format!("it was killed by signal {}", status.signal().unwrap_or(0)).into())
            }
        }
    }

    /// The file is run once, here, so that the policy knows the variables that a command will have.
    async fn read_env_file(
        &self,
        env: &Env,
        answer: &mut Answer,
        trace: &mut Trace,
    ) -> Result<(), Failure> {
        let stop = async {
            let _ = tokio::time::timeout(ENV_FILE_TIMEOUT, self.cancel.cancelled()).await;
        };
        let ran = self.filter(&["bash", "--norc", "-c", READ_ENV_FILE], env, "", stop).await?;
        trace.stderr += &String::from_utf8_lossy(&ran.stderr);
        let printed = String::from_utf8_lossy(&ran.stdout);
        let parts = printed.split_once("\0\0").filter(|(_, after)| !after.is_empty());
        let (before, after) = parts
            .filter(|_| ran.status.is_some())
            .ok_or("what it wrote to CLAUDE_ENV_FILE did not run to its end")?;
        let sorted = |list: &str| {
            let pairs = list.split('\0').filter_map(|pair| pair.split_once('='));
            let pairs = pairs.filter(|(name, _)| *name != "__name");
            SortedEnv::new(pairs.map(|(name, value)| (name.into(), value.into())).collect())
                .map_err(|error| one_line(&error.to_string(), 200))
        };
        let (before, mut after) = (sorted(before)?, sorted(after)?);
        let is_gone =
            |name: &&String| !after.plain.contains_key(*name) && !after.secret.contains_key(*name);
        let gone = before.plain.keys().chain(before.secret.keys()).filter(is_gone);
        answer.variables = gone.map(|name| (name.clone(), None)).collect();
        after.plain.retain(|name, value| before.plain.get(name) != Some(value));
        after.secret.retain(|name, value| before.secret.get(name) != Some(value));
        answer.variables.extend(after.plain.into_iter().map(|(name, value)| (name, Some(value))));
        answer.secrets = after.secret;
        Ok(())
    }
}

impl EnvFile {
    fn new(folder: &Path) -> std::io::Result<Self> {
        let path = folder.join(format!("env-{}.sh", uuid::Uuid::new_v4().simple()));
        std::fs::create_dir_all(folder)?;
        std::fs::File::create_new(&path)?;
        Ok(Self(path))
    }
}

impl Drop for EnvFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
