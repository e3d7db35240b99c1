//! The NotebookEdit tool: replaces, inserts or deletes one cell, in the file's own layout.

use std::ops::Range;
use std::path::Path;

use clauded_proto::one_line;
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Map, Serializer, Value, json};

use super::{Cell, Notebook, is_notebook, member};
use crate::arguments::Arguments;
use crate::files::change::{self, Rewrite, Rewritten};
use crate::files::read::not_found;
use crate::{Call, ToolContext, ToolError};

const LISTED_IDS: usize = 40;

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
) -> Result<Box<dyn Call>, ToolError> {
    if !is_notebook(Path::new(arguments.non_empty_string("notebook_path")?)) {
        return Err(arguments.expected("notebook_path", "an .ipynb file (Edit changes others)"));
    }
    let kind = arguments.optional_string("cell_type")?.map(str::to_owned);
    if !matches!(kind.as_deref(), None | Some("code" | "markdown" | "raw")) {
        return Err(arguments.expected("cell_type", "code, markdown or raw"));
    }
    let id = || arguments.non_empty_string("cell_id").map(str::to_owned);
    let source = || arguments.string("new_source").map(str::to_owned);
    let edit = match arguments.optional_string("edit_mode")?.unwrap_or("replace") {
        "replace" => CellEdit::Replace { id: id()?, source: source()?, kind },
        "insert" => CellEdit::Insert {
            after: arguments.optional_string("cell_id")?.map(str::to_owned),
            source: source()?,
            kind: kind.unwrap_or_else(|| "code".into()),
            // The same for the preview and the change, also across a restart.
            id: blake3::hash(context.call_id.as_str().as_bytes()).to_hex()[..8].to_owned(),
        },
        "delete" => CellEdit::Delete { id: id()? },
        _ => return Err(arguments.expected("edit_mode", "replace, insert or delete")),
    };
    change::call(edit, "notebook_path", arguments, &context)
}

enum CellEdit {
    Replace { id: String, source: String, kind: Option<String> },
    Insert { after: Option<String>, source: String, kind: String, id: String },
    Delete { id: String },
}

/// The bytes that go, and what comes instead.
type Splice = (Range<usize>, String);

impl Rewrite for CellEdit {
    const REPLACES_ALL: bool = false;

    fn apply(&self, path: &Path, before: Option<&str>) -> Result<Rewritten, ToolError> {
        let (before, shown) = (before.ok_or_else(|| not_found(path))?, path.display());
        let notebook = Notebook::parse(before).map_err(|cause| {
            ToolError::Failed(format!(
                "{shown} is not a valid notebook: {cause}. Mend it with Edit."
            ))
        })?;
        let (mut splices, mut report) = match self {
            Self::Replace { id, source, kind } => {
                let cell = &notebook.cells[notebook.find(id)?];
                (notebook.replace(cell, source, kind.as_deref()), format!("Replaced cell {id}"))
            }
            Self::Insert { after, source, kind, id } => {
                let place =
                    after.as_ref().map_or(Ok(0), |id| notebook.find(id).map(|at| at + 1))?;
                let mut cell = Map::new();
                let mut name = format!("cell-{place}");
                // Older versions of the format forbid the member.
                if member(&notebook.members, "nbformat_minor").as_u64() >= Some(5) {
                    name.clone_from(id);
                    while notebook.cells.iter().any(|cell| cell.id == name) {
                        name.push('0');
                    }
                    cell.insert("id".into(), name.as_str().into());
                }
                let splice = notebook.insert(place, &reshaped(cell, kind, lines(source)));
                (vec![splice], format!("Inserted cell {name}"))
            }
            Self::Delete { id } => {
                (vec![notebook.delete(notebook.find(id)?)], format!("Deleted cell {id}"))
            }
        };
        report += &format!(" in {shown}.");
        let lacks_ids = notebook.cells.iter().any(|cell| !cell.members.contains_key("id"));
        if lacks_ids && !matches!(self, Self::Replace { .. }) {
            report += " The later cells' numbers have moved by one.";
        }
        let mut text = before.to_owned();
        splices.sort_by_key(|(range, _)| range.start);
        splices.into_iter().rev().for_each(|(range, new)| text.replace_range(range, &new));
        Ok(Rewritten { text, report })
    }

    fn fields(&self, before: &str, after: &str) -> Value {
        let Ok(notebook) = Notebook::parse(before) else { return Value::Null };
        let kind_of = |id: &str| notebook.find(id).ok().map(|place| notebook.cells[place].kind());
        let (kind, source) = match self {
            Self::Replace { id, source, kind } => (kind.clone().or_else(|| kind_of(id)), &**source),
            Self::Insert { source, kind, .. } => (Some(kind.clone()), &**source),
            Self::Delete { id } => (kind_of(id), ""),
        };
        let about = member(&notebook.members, "metadata");
        let language = about["language_info"]["name"].as_str().unwrap_or("python");
        json!({ "cell_type": kind, "new_source": source, "language": language, "updated_file": after })
    }
}

impl Notebook<'_> {
    fn find(&self, id: &str) -> Result<usize, ToolError> {
        let places = self.cells.iter().enumerate().filter(|(_, cell)| cell.id == id);
        let by_number = id.strip_prefix("cell-").and_then(|number| number.parse().ok());
        match (&places.map(|(place, _)| place).collect::<Vec<_>>()[..], by_number) {
            (&[place], _) => Ok(place),
            ([], Some(place)) if place < self.cells.len() => Ok(place),
            ([], _) => {
                let ids = self.cells.iter().take(LISTED_IDS).map(|cell| one_line(&cell.id, 80));
                let more = if self.cells.len() > LISTED_IDS { " and more" } else { "" };
                let ids = ids.collect::<Vec<_>>().join(", ");
                Err(ToolError::Failed(format!("No cell has that id. The cells are: {ids}{more}.")))
            }
            (places, _) => {
                let names: Vec<_> = places.iter().map(|place| format!("cell-{place}")).collect();
                let names = one_line(&names.join(", "), 400);
                Err(ToolError::Failed(format!("Several cells have that id. Name one of {names}.")))
            }
        }
    }

    /// The outputs go too, since they belong to the old source.
    fn replace(&self, cell: &Cell, source: &str, kind: Option<&str>) -> Vec<Splice> {
        let old = cell.members.get("source");
        let is_one_string = old.is_some_and(|old| old.get().starts_with('"'));
        let source = if is_one_string { source.into() } else { lines(source) };
        if old.is_none() || kind.is_some_and(|kind| kind != cell.kind()) {
            let members = serde_json::from_str(cell.text).unwrap_or_default();
            let new = reshaped(members, kind.unwrap_or(&cell.kind()), source);
            return vec![self.in_place_of(cell.text, &new)];
        }
        let changes =
            [("source", source), ("outputs", json!([])), ("execution_count", Value::Null)];
        let splice = |(name, new): &(&str, Value)| {
            Some(self.in_place_of(cell.members.get(*name)?.get(), new))
        };
        changes.iter().filter_map(splice).collect()
    }

    fn insert(&self, place: usize, cell: &Value) -> Splice {
        let Some(neighbour) = self.cells.get(place.saturating_sub(1)) else {
            return self.in_place_of(self.list, &json!([cell]));
        };
        let (span, new) = self.in_place_of(neighbour.text, cell);
        let before = &self.text[..span.start];
        let gap = &before[before.trim_end().len()..];
        match place {
            0 => (span.start..span.start, format!("{new},{gap}")),
            _ => (span.end..span.end, format!(",{gap}{new}")),
        }
    }

    fn delete(&self, place: usize) -> Splice {
        let span = |place: usize| self.cells.get(place).map(|cell| self.span(cell.text));
        let own = self.span(self.cells[place].text);
        match (place.checked_sub(1).and_then(span), span(place + 1)) {
            (_, Some(next)) => (own.start..next.start, String::new()),
            (Some(previous), None) => (previous.end..own.end, String::new()),
            (None, None) => (self.span(self.list), "[]".into()),
        }
    }

    /// `new` with the file's indentation and line ends, to stand where `old` does.
    fn in_place_of(&self, old: &str, new: &Value) -> Splice {
        let span = self.span(old);
        let margin_at = |position: usize| {
            let (_, line) = self.text[..position].rsplit_once('\n')?;
            Some(&line[..line.len() - line.trim_start().len()])
        };
        let Some((step, margin)) = margin_at(self.span(self.list).start).zip(margin_at(span.start))
        else {
            return (span, new.to_string());
        };
        let (mut bytes, formatter) = (Vec::new(), PrettyFormatter::with_indent(step.as_bytes()));
        // Writing to memory can't fail.
        let _ = new.serialize(&mut Serializer::with_formatter(&mut bytes, formatter));
        let line_end = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        (span, String::from_utf8_lossy(&bytes).replace('\n', &format!("{line_end}{margin}")))
    }
}

/// A cell of this kind, with the members that the format requires and none that it forbids.
fn reshaped(mut cell: Map<String, Value>, kind: &str, source: Value) -> Value {
    cell.extend([("cell_type".into(), kind.into()), ("source".into(), source)]);
    cell.entry("metadata").or_insert(json!({}));
    if kind == "code" {
        cell.extend([("execution_count".into(), Value::Null), ("outputs".into(), json!([]))]);
        cell.remove("attachments");
    } else {
        cell.retain(|name, _| name != "execution_count" && name != "outputs");
    }
    // Jupyter writes them so.
    cell.sort_keys();
    cell.into()
}

fn lines(source: &str) -> Value {
    source.split_inclusive('\n').collect()
}
