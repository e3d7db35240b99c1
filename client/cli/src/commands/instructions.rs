//! `claudectl instructions`: the instruction files and output styles of a session.

use clauded_proto::{ApiClient, InstructionFile, Loaded, OutputStyle};

use super::explain::subject;
use crate::args::SubjectFlags;
use crate::error::Result;
use crate::text::theme::{FAINT, PLAIN, STRONG};
use crate::text::units::{directory, size, wire_name};
use crate::text::{Paragraph, revealed};
use crate::{daemon, output};

pub(super) async fn run(json: bool, flags: &SubjectFlags) -> Result<()> {
    let connection = daemon::connect().await?;
    let found = connection.instructions_list(subject(&connection, flags).await?).await?;
    if json {
        return output::json(&found);
    }
    let heading = if found.files.is_empty() { "No instruction files" } else { "Instruction files" };
    let mut paragraphs = vec![Paragraph::new(heading, STRONG)];
    paragraphs.extend(found.files.iter().map(file));
    paragraphs.push(Paragraph::new("Output styles", STRONG));
    paragraphs.extend(found.output_styles.iter().map(|each| style(each, &found.output_style)));
    output::paragraphs(&paragraphs)?;
    found.problems.iter().for_each(output::note);
    Ok(())
}

fn file(file: &InstructionFile) -> Paragraph {
    let when = match file.loaded {
        Loaded::AtStart => "at the start".to_owned(),
        Loaded::OnTouch => format!("on touching {}", file.paths.join(", ")),
    };
    let importer =
        file.imported_by.as_ref().map(|path| format!(", imported by {}", directory(path)));
    let facts = format!("  {}, {when}{}", size(file.bytes), importer.unwrap_or_default());
    Paragraph::new(revealed(&directory(&file.path)), PLAIN)
        .then(revealed(&facts), FAINT)
        .lead(&format!("  {:9}", wire_name(file.kind)), PLAIN)
}

fn style(style: &OutputStyle, in_force: &str) -> Paragraph {
    Paragraph::new(revealed(&style.name), PLAIN)
        .then(revealed(&format!("  {}", style.description)), FAINT)
        .lead(if style.name == in_force { "* " } else { "  " }, PLAIN)
}
