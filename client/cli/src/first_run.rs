//! The one screen that a user without a key sees before the chat. Nothing is contacted but the
//! endpoint that they choose, and only once they press Enter on it.

use clauded_connection::Connection;
use clauded_proto::{ApiClient, ApiKind, AuthTestParams, AuthTestResponse, LoginParams};
use crossterm::event::{KeyCode, KeyEvent};
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};

use crate::args::SessionFlags;
use crate::error::Result;
use crate::fullscreen::{self, Field, Frame, Fullscreen, Input, Size, hints, scrolled};
use crate::text::theme::{ACCENT, BAD, FAINT, PLAIN, STRONG};
use crate::text::{Paragraph, Row};
use crate::variables::is_set;
use crate::{daemon, output, sessions};

const KEY_VARIABLES: [&str; 3] =
    ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"];
/// Each with the address to start from. `None` is Anthropic's.
const SOURCES: [(&str, Option<&str>); 4] = [
    ("An Anthropic API key", None),
    ("Ollama", Some("http://127.0.0.1:11434")),
    ("llama.cpp", Some("http://127.0.0.1:8080")),
    ("Another server, with Anthropic's API or OpenAI's", Some("")),
];

#[derive(Default)]
struct SetUp {
    step: Step,
    source: usize,
    address: Field,
    key: Field,
    model: Field,
    models: Vec<String>,
    kind: ApiKind,
    /// A place in the models that hold what is typed.
    picked: usize,
    problem: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Step {
    #[default]
    Source,
    Address,
    Key,
    Model,
}

enum Next {
    Stay,
    Test,
    Save,
    Skip,
    Quit,
}

/// Guides the user if a prompt from here would have no model. Returns whether to go on to the chat.
pub(crate) async fn ensure_model(flags: &SessionFlags) -> Result<bool> {
    // Another machine's login is saved on that machine.
    let is_elsewhere = crate::host::chosen().is_some();
    if KEY_VARIABLES.into_iter().any(is_set) || is_elsewhere || !fullscreen::is_possible() {
        return Ok(true);
    }
    let connection = daemon::connect().await?;
    // Whatever else is wrong is for the chat to report.
    if !connection.auth_status(sessions::here(&flags.permissions)?).await.is_ok_and(|it| !it.ready)
    {
        return Ok(true);
    }
    let (mut set_up, mut screen) = (SetUp::default(), Fullscreen::enter()?);
    let ending = guide(&connection, &mut set_up, &mut screen).await;
    screen.leave().await;
    if let Next::Save = ending {
        let saved = connection.auth_login(set_up.login()).await?;
        output::line(format!(
            "Saved the login for {}. `claudectl logout` removes it.",
            saved.base_url
        ))?;
    }
    Ok(!matches!(ending, Next::Quit))
}

async fn guide(connection: &Connection, set_up: &mut SetUp, screen: &mut Fullscreen) -> Next {
    let mut testing = Box::pin(Fuse::terminated());
    loop {
        let is_testing = !testing.is_terminated();
        if screen.draw(|size| set_up.draw(size, is_testing)).is_err() {
            return Next::Quit;
        }
        let next = tokio::select! {
            input = screen.input() => match input {
                Input::Quit => Next::Quit,
                Input::Key(key) if is_testing && key.code == KeyCode::Esc => {
                    testing.set(Fuse::terminated());
                    Next::Stay
                }
                Input::Key(key) if !is_testing => set_up.on_key(key),
                Input::Paste(text) if !is_testing => set_up.edit(|field| field.insert(text.trim())),
                _ => Next::Stay,
            },
            tested = &mut testing => set_up.on_tested(tested),
        };
        match next {
            Next::Stay => {}
            Next::Test => {
                let LoginParams { api_key, base_url, .. } = set_up.login();
                let params = AuthTestParams { api_key, base_url, env: Some(daemon::environment()) };
                testing.set(connection.auth_test(params).fuse());
            }
            ending => return ending,
        }
    }
}

impl SetUp {
    fn is_anthropic(&self) -> bool {
        SOURCES[self.source].1.is_none()
    }

    fn login(&self) -> LoginParams {
        let filled =
            |field: &Field| Some(field.text().trim().to_owned()).filter(|text| !text.is_empty());
        let model = self.offered().nth(self.picked).cloned().or(filled(&self.model));
        let base_url = (!self.is_anthropic()).then(|| filled(&self.address).unwrap_or_default());
        LoginParams { api_key: filled(&self.key), base_url, kind: Some(self.kind), model }
    }

    fn offered(&self) -> impl Iterator<Item = &String> {
        let typed = self.model.text().trim().to_lowercase();
        self.models.iter().filter(move |model| model.to_lowercase().contains(&typed))
    }

    fn on_key(&mut self, key: KeyEvent) -> Next {
        self.problem = None;
        match (self.step, key.code) {
            (Step::Source, KeyCode::Esc) => return Next::Skip,
            (Step::Source, KeyCode::Up) => self.source = self.source.saturating_sub(1),
            (Step::Source, KeyCode::Down) => self.source = (self.source + 1).min(SOURCES.len() - 1),
            (Step::Source, KeyCode::Char(digit @ '1'..='4')) => {
                self.source = digit as usize - '1' as usize
            }
            (Step::Source, KeyCode::Enter) => {
                (self.address, self.key) =
                    (Field::with(SOURCES[self.source].1.unwrap_or_default()), Field::secret());
                self.kind = ApiKind::Messages;
                self.step = if self.is_anthropic() { Step::Key } else { Step::Address };
            }
            // A key that was typed for one address must not go to another.
            (Step::Key | Step::Model, KeyCode::Esc) if !self.is_anthropic() => {
                let address = std::mem::take(&mut self.address);
                *self = Self {
                    step: Step::Address,
                    source: self.source,
                    address,
                    key: Field::secret(),
                    ..Self::default()
                };
            }
            (_, KeyCode::Esc) => self.step = Step::Source,
            (Step::Model, KeyCode::Up) => self.picked = self.picked.saturating_sub(1),
            (Step::Model, KeyCode::Down) => {
                self.picked = (self.picked + 1).min(self.offered().count().saturating_sub(1))
            }
            (Step::Model, KeyCode::Enter) => return Next::Save,
            (_, KeyCode::Enter) => return Next::Test,
            _ => return self.edit(|field| field.on_key(key)),
        }
        Next::Stay
    }

    fn edit(&mut self, change: impl FnOnce(&mut Field)) -> Next {
        match self.step {
            Step::Source => {}
            Step::Address => change(&mut self.address),
            Step::Key => change(&mut self.key),
            Step::Model => change(&mut self.model),
        }
        self.picked = 0;
        Next::Stay
    }

    fn on_tested(
        &mut self,
        tested: std::result::Result<AuthTestResponse, clauded_connection::Error>,
    ) -> Next {
        match tested {
            Err(error) => self.problem = Some(error.to_string()),
            Ok(AuthTestResponse { problem: Some(problem), key_refused, .. }) => {
                self.problem = Some(problem);
                self.step = if key_refused { Step::Key } else { self.step };
            }
            // There the default model will do.
            Ok(_) if self.is_anthropic() => return Next::Save,
            Ok(tested) => {
                (self.models, self.kind, self.step) = (tested.models, tested.kind, Step::Model);
                if self.models.len() == 1 {
                    return Next::Save;
                }
            }
        }
        Next::Stay
    }

    fn draw(&self, Size { width, height }: Size, is_testing: bool) -> Frame {
        let mut frame = Frame { title: "set-up - claudectl".to_owned(), ..Frame::default() };
        frame.rows.extend(Paragraph::new("Where does your model come from?", STRONG).rows(width));
        frame.rows.push(Row::default());
        for (index, (name, _)) in SOURCES.iter().enumerate() {
            let is_chosen = index == self.source;
            let style = if is_chosen {
                STRONG
            } else if self.step == Step::Source {
                PLAIN
            } else {
                FAINT
            };
            let lead = format!("{} {} ", if is_chosen { '>' } else { ' ' }, index + 1);
            frame.line(Paragraph::new(*name, style).lead(&lead, ACCENT), width);
        }
        frame.rows.push(Row::default());
        if self.step >= Step::Address && !self.is_anthropic() {
            frame.field("address: ", &self.address, width);
        }
        if self.step == Step::Key {
            frame.field("key: ", &self.key, width);
        }
        if self.step == Step::Model {
            frame.field("model: ", &self.model, width);
            let room = height.saturating_sub(frame.rows.len() + 4).max(1);
            let top = scrolled(0, self.picked, self.offered().count(), room);
            for (index, model) in self.offered().enumerate().skip(top).take(room) {
                let lead = if index == self.picked { "> " } else { "  " };
                frame.line(Paragraph::new(model, PLAIN).lead(lead, ACCENT), width);
            }
        }
        let (advice, keys): (_, &[&str]) = match self.step {
            _ if is_testing => ("Testing…", &["Esc cancels"]),
            Step::Source => (
                "ANTHROPIC_API_KEY or ANTHROPIC_BASE_URL in your shell works too.",
                &["Enter goes on", "Esc skips"],
            ),
            Step::Address => ("Only this address is contacted.", &["Enter tests it", "Esc back"]),
            Step::Key => (
                "Paste it. It is kept in a file that only you can read, and goes to no other address.",
                &["Enter tests it", "Esc back"],
            ),
            Step::Model if self.models.is_empty() => (
                "It works, and lists no models. Name one, or leave this empty.",
                &["Enter saves", "Esc back"],
            ),
            Step::Model => (
                "It works. Choose a model that can call tools.",
                &["Enter saves", "↑↓ choose", "Esc back"],
            ),
        };
        let said = self
            .problem
            .as_ref()
            .map_or(Paragraph::new(advice, FAINT), |problem| Paragraph::new(problem, BAD));
        frame.rows.extend(said.rows(width));
        frame.rows.push(Row::default());
        frame.line(hints(keys, width), width);
        frame
    }
}
