//! The files in `.claude` that hold prompts to run by themselves. They are only ever read.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::plugins::read_object;
use crate::{SettingsError, Sources, project_root, read_text};

/// An entry of `scheduled_tasks.json`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScheduledTask {
    pub id: String,
    pub cron: String,
    pub prompt: String,
    #[serde(default)]
    pub recurring: bool,
    /// In milliseconds.
    pub created_at: Option<i64>,
}

/// A task, or why it can't be read.
pub type FoundTask = Result<ScheduledTask, String>;

/// With the file's path.
pub fn scheduled_tasks(
    cwd: &Path,
    sources: &Sources,
) -> Result<(PathBuf, Vec<FoundTask>), SettingsError> {
    let Some(path) = in_project(cwd, sources, "scheduled_tasks.json") else {
        return Ok((cwd.join(".claude/scheduled_tasks.json"), Vec::new()));
    };
    let object = read_object(&path, &mut Default::default())?;
    let tasks = match object.and_then(|mut object| object.remove("tasks")) {
        Some(Value::Array(tasks)) => tasks,
        None | Some(Value::Null) => Vec::new(),
        Some(_) => {
            return Err(SettingsError::Invalid { path, cause: "`tasks` must be an array".into() });
        }
    };
    let read = |task| serde_json::from_value(task).map_err(|error| error.to_string());
    Ok((path, tasks.into_iter().map(read).collect()))
}

/// What `/loop` runs when it is given no prompt: the project's `loop.md`, or else the user's.
pub fn loop_prompt(cwd: &Path, sources: &Sources) -> Result<Option<String>, SettingsError> {
    let users = sources.user_folder.as_ref().map(|folder| folder.join("loop.md"));
    let path = in_project(cwd, sources, "loop.md").or(users);
    let text = path.map(|path| read_text(&path)).transpose()?.flatten();
    Ok(text.map(|text| text.trim().replace("\r\n", "\n")).filter(|text| !text.is_empty()))
}

/// A link that leads out of the project is not followed, since nobody may have trusted that.
fn in_project(cwd: &Path, sources: &Sources, name: &str) -> Option<PathBuf> {
    let root = project_root(cwd, sources.home.as_deref());
    let mut places = [cwd, root].into_iter().map(|folder| folder.join(".claude").join(name));
    places.find(|path| path.canonicalize().is_ok_and(|real| real.starts_with(root)))
}
