//! Notes as the terminal shows them.

use clauded_proto::MemoryNote;

use crate::sessions::short_id;
use crate::text::theme::{ACCENT, ATTENTION, FAINT, PLAIN, STRONG};
use crate::text::{Paragraph, printable, table, units};

pub(super) fn list(notes: &[MemoryNote]) -> String {
    let rows = notes.iter().map(|note| {
        let scope = format!("{}{}", note.scope, if note.file.is_some() { " (file)" } else { "" });
        [
            printable(&note.name),
            scope,
            note.kind.to_string(),
            age(note),
            printable(&note.description),
        ]
    });
    table::render(["NAME", "SCOPE", "TYPE", "AGE", "DESCRIPTION"], rows, table::terminal_width())
}

pub(super) fn versions(notes: &[MemoryNote]) -> Vec<Paragraph> {
    let blank = || Paragraph::new("", PLAIN);
    let mut lines = Vec::new();
    for note in notes {
        lines.extend((!lines.is_empty()).then(blank));
        let heading = Paragraph::new(&note.name, ACCENT)
            .then(format!("  {}, {} scope", note.kind, note.scope), FAINT);
        lines.push(heading.then(if note.deleted { "  deleted" } else { "" }, ATTENTION));
        lines.extend([
            Paragraph::new(origin(note), FAINT),
            Paragraph::new(&note.description, STRONG),
            blank(),
        ]);
        lines.extend(note.body.lines().map(|line| Paragraph::new(line, PLAIN)));
    }
    lines
}

fn origin(note: &MemoryNote) -> String {
    let mut parts = Vec::from_iter(note.version.map(|version| format!("version {version}")));
    parts.push(format!("{} ago", age(note)));
    match (&note.session_id, note.version) {
        (Some(id), _) => parts.push(format!("by session {}", short_id(id))),
        (None, Some(_)) => parts.push("by you".into()),
        (None, None) => {}
    }
    let project = Some(&note.project).filter(|_| note.scope.spans_projects());
    parts.extend(
        note.file.as_ref().or(project).map(|path| format!("in {}", units::directory(path))),
    );
    parts.join(", ")
}

fn age(note: &MemoryNote) -> String {
    units::duration(units::now_ms() - note.time_ms)
}
