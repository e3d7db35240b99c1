//! What a note says, its limits, and how it is read from Markdown.

use std::path::PathBuf;

use clauded_proto::{ErrorCode, MemoryNote, MemoryScope, NoteType, limits, one_line};
use clauded_settings::Frontmatter;
use clauded_store::{NoteRow, content_hash};

use crate::EngineError;

/// The name of the index file among existing notes.
pub(super) const INDEX_NAME: &str = "MEMORY";
const REVISION_CHARS: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Content {
    pub(super) description: String,
    pub(super) kind: NoteType,
    pub(super) body: String,
    /// The project that it came from, if the text names one.
    pub(super) origin: Option<PathBuf>,
}

impl Content {
    pub(super) fn new(description: &str, kind: NoteType, body: &str) -> Self {
        let body = body.replace("\r\n", "\n").trim_start_matches('\n').trim_end().to_owned();
        Self { description: one_line(description, usize::MAX), kind, body, origin: None }
    }

    /// The error completes "the note can't be read, as …".
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.contains('\0') {
            return Err("it is not text; save it as UTF-8".into());
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let (fields, body) = Frontmatter::split(&text).map_err(|error| error.to_string())?;
        let nested = |name: &str| fields.value("metadata")?.get(name)?.as_str();
        let field = |name: &str| fields.text(name).or_else(|| nested(name));
        let mut lines = body.lines().map(|line| line.trim_start_matches(['#', '-', ' ']));
        let description = field("description").or_else(|| lines.find(|line| !line.is_empty()));
        let description = one_line(description.unwrap_or_default(), limits::NOTE_DESCRIPTION_CHARS);
        let kind = field("type").and_then(|kind| kind.to_lowercase().parse().ok());
        let origin = field("project").map(PathBuf::from).filter(|path| path.is_absolute());
        Ok(Self { origin, ..Self::new(&description, kind.unwrap_or_default(), body) })
    }

    /// Like [`Self::parse`], for a file among others. `None` if it says nothing of its own, as an
    /// index does that only points to the others.
    pub(super) fn parse_file(name: &str, text: &str) -> Result<Option<Self>, String> {
        let is_pointer = |line: &str| {
            let target = line.split_once("](").and_then(|(_, rest)| rest.split_once(".md)"));
            let is_sibling = |path: &str| !path.trim_start_matches("team/").contains('/');
            line.trim_start().starts_with(['-', '*', '['])
                && target.is_some_and(|(path, _)| is_sibling(path))
        };
        let lines = text.lines().filter(|line| name != INDEX_NAME || !is_pointer(line));
        let mut content = Self::parse(&lines.collect::<Vec<_>>().join("\n"))?;
        let is_bare = content.body.lines().all(|line| line.is_empty() || line.starts_with('#'));
        if content.body.is_empty() {
            content.body.clone_from(&content.description);
        }
        Ok(Some(content)
            .filter(|content| !(content.body.is_empty() || name == INDEX_NAME && is_bare)))
    }

    pub(super) fn of(note: &MemoryNote) -> Self {
        Self {
            origin: Some(note.project.clone()),
            ..Self::new(&note.description, note.kind, &note.body)
        }
    }

    pub(super) fn check(&self, scope: MemoryScope) -> Result<(), EngineError> {
        let too_long = |what: String| Err(EngineError::new(ErrorCode::LimitExceeded, what));
        if self.description.is_empty() || self.body.is_empty() {
            Err(EngineError::invalid("a note needs a description and a body"))
        } else if self.description.contains('\0') || self.body.contains('\0') {
            Err(EngineError::invalid("a note can't hold a NUL character"))
        } else if self.description.chars().count() > limits::NOTE_DESCRIPTION_CHARS {
            let most = limits::NOTE_DESCRIPTION_CHARS;
            too_long(format!("a description may have {most} characters; move the rest to the body"))
        } else if self.body.len() > limits::NOTE_BYTES {
            too_long(format!("a note may have {} bytes; shorten or split it", limits::NOTE_BYTES))
        } else if self.kind == NoteType::User && scope.is_shared() {
            Err(EngineError::invalid(format!(
                "a note about the user is private, and the {scope} scope is shared; use another scope"
            )))
        } else {
            Ok(())
        }
    }

    pub(super) fn revision(&self) -> String {
        let text = format!("{}\0{}\0{}", self.kind, self.description, self.body);
        content_hash(text.as_bytes()).as_str().chars().take(REVISION_CHARS).collect()
    }

    /// `project` stands in for a missing origin.
    pub(super) fn into_note(self, scope: MemoryScope, name: &str, project: PathBuf) -> MemoryNote {
        MemoryNote {
            scope,
            name: name.to_owned(),
            links: links(&self.body),
            revision: self.revision(),
            project: self.origin.filter(|_| scope.spans_projects()).unwrap_or(project),
            description: self.description,
            kind: self.kind,
            body: self.body,
            version: None,
            time_ms: crate::now_ms(),
            session_id: None,
            file: None,
            deleted: false,
        }
    }
}

pub(super) fn note_of(scope: MemoryScope, row: NoteRow) -> MemoryNote {
    let NoteRow { name, description, body, .. } = row;
    let kind = row.kind.parse().unwrap_or_default();
    MemoryNote {
        version: Some(row.version),
        time_ms: row.time,
        session_id: row.session.map(Into::into),
        deleted: row.deleted,
        ..Content { description, kind, body, origin: None }.into_note(
            scope,
            &name,
            row.project.into(),
        )
    }
}

/// A name may become that of a file, so it can lead nowhere else.
pub(super) fn check_name(what: &str, name: &str) -> Result<(), EngineError> {
    let is_fit = name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c))
        && name.len() <= limits::NOTE_NAME_BYTES;
    is_fit.then_some(()).ok_or_else(|| {
        EngineError::invalid(format!(
            "`{}` can't be the name of {what}: use letters, digits, `-`, `_` and `.`, start with a \
             letter or digit, and stay within {} bytes",
            one_line(name, 80),
            limits::NOTE_NAME_BYTES
        ))
    })
}

/// What an agent type's notes are filed under. A plugin's type has a colon, which a folder can't
/// have everywhere.
pub(super) fn folder_name(agent_type: &str) -> Result<String, EngineError> {
    let name = agent_type.replace(':', "-");
    check_name("an agent type", &name).map(|()| name)
}

fn links(body: &str) -> Vec<String> {
    let mut names = Vec::new();
    for (name, _) in body.split("[[").skip(1).filter_map(|rest| rest.split_once("]]")) {
        if check_name("a note", name).is_ok() && !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let expected = Content::new("Use: tabs", NoteType::Feedback, "Because.\nReally.");
        for text in [
            "---\ndescription: Use: tabs\ntype: feedback\n---\nBecause.\nReally.",
            "\u{feff}---\r\ndescription: 'Use: tabs'\r\ntype: Feedback\r\n---\r\n\r\nBecause.\r\nReally.\r\n",
            "---\rdescription: Use: tabs\rtype: feedback\r---\rBecause.\rReally.",
            "---\ndescription: >\n  Use:\n  tabs\nmetadata:\n  type: feedback\n---\nBecause.\nReally.\n",
        ] {
            assert_eq!(Content::parse(text).as_ref(), Ok(&expected), "{text}");
        }
        assert!(Content::parse("---\ntype: user\nHello").unwrap_err().contains("never ends"));
    }

    #[test]
    fn a_note_survives_being_written_as_markdown() {
        let content =
            Content::new("\"a\": #b \\", NoteType::User, "  code\n---\nsee [[b]], [[ x ]], [[b]]");
        let note = content.into_note(MemoryScope::User, "a", "/shop".into());
        assert_eq!(Content::parse(&note.to_markdown()), Ok(Content::of(&note)));
        assert_eq!(note.links, ["b"]);
    }

    #[test]
    fn an_index_file_counts_for_what_is_no_pointer() {
        let pointers = "# Memory\n\n- [Tabs](tabs.md) - why\n";
        assert_eq!(Content::parse_file(INDEX_NAME, pointers), Ok(None));
        let own = Content::parse_file(INDEX_NAME, &format!("{pointers}- CI is slow"));
        assert_eq!(own.unwrap().unwrap().body, "# Memory\n\n- CI is slow");
    }

    #[test]
    fn a_name_leads_to_no_other_folder() {
        for name in ["", "..", "a/b", ".git", "-rf", "a\nb", &"x".repeat(121)] {
            assert!(check_name("a note", name).is_err(), "{name}");
        }
        assert!(check_name("a note", "部署_v1.2-steps").is_ok());
    }
}
