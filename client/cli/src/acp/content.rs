//! Content in the editor's form and in the daemon's: prompts one way, and images the other.

use agent_client_protocol::v1::schema as acp;
use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, Base64Source, BlobParams, ContentBlock, PromptBlock, PromptContent, SessionId,
    one_line, plain_text,
};
use url::Url;

use super::editor::{Outcome, invalid};
use super::paths::Paths;
use crate::transcript::document::ticks_around;

/// The `uri` of an image whose bytes have yet to be fetched.
const BLOB: &str = "blob:";

/// The words come first, with each file named where it stood, and then all that is attached.
pub(super) fn for_daemon(blocks: &[acp::ContentBlock], paths: &Paths) -> Outcome<PromptContent> {
    let (mut words, mut attached, mut follows_text) = (String::new(), Vec::new(), false);
    for block in blocks {
        let (word, attachment) = match block {
            acp::ContentBlock::Text(text) => (Some(text.text.clone()), None),
            acp::ContentBlock::Image(image) => (
                None,
                Some(PromptBlock::Image { source: Base64Source { data: image.data.clone() } }),
            ),
            acp::ContentBlock::ResourceLink(link) => (Some(mention(link, paths)), None),
            acp::ContentBlock::Resource(embedded) => {
                let (name, attachment) = embed(&embedded.resource, paths)?;
                (Some(name), Some(attachment))
            }
            _ => return Err(invalid("a prompt can hold text, images and resources, but no audio")),
        };
        attached.extend(attachment);
        let Some(word) = word else { continue };
        let is_text = matches!(block, acp::ContentBlock::Text(_));
        let is_apart =
            words.ends_with(char::is_whitespace) || word.starts_with(char::is_whitespace);
        if !words.is_empty() && !is_apart {
            words.push(if is_text && follows_text { '\n' } else { ' ' });
        }
        // A path that comes first must not pass for a slash command.
        if words.is_empty() && !is_text && word.starts_with('/') {
            words.push(' ');
        }
        words += &word;
        follows_text = is_text;
    }
    let words = (!words.trim().is_empty()).then_some(PromptBlock::Text { text: words });
    Ok(PromptContent::Blocks(words.into_iter().chain(attached).collect()))
}

/// A slash command without what the editor has attached to it, if it has.
pub(super) fn bare_command(blocks: &[acp::ContentBlock]) -> Option<PromptContent> {
    let [acp::ContentBlock::Text(first), rest @ ..] = blocks else { return None };
    let is_text = |block: &acp::ContentBlock| matches!(block, acp::ContentBlock::Text(_));
    let has_only_attachments = !rest.is_empty() && !rest.iter().any(is_text);
    (first.text.starts_with('/') && has_only_attachments)
        .then(|| PromptContent::Text(first.text.clone()))
}

/// [`fetch_images`] completes an image.
pub(super) fn for_editor(block: &ContentBlock) -> acp::ContentBlock {
    match block {
        ContentBlock::Image(media) => acp::ContentBlock::Image(
            acp::ImageContent::new("", &media.media_type).uri(format!("{BLOB}{}", media.blob_id)),
        ),
        other => plain_text(std::slice::from_ref(other)).into(),
    }
}

pub(super) async fn fetch_images(
    connection: &Connection,
    session_id: &SessionId,
    update: &mut acp::SessionUpdate,
) {
    let blocks = match update {
        acp::SessionUpdate::UserMessageChunk(chunk) => vec![&mut chunk.content],
        acp::SessionUpdate::ToolCall(call) => blocks_in(&mut call.content),
        acp::SessionUpdate::ToolCallUpdate(update) => {
            update.fields.content.as_deref_mut().map(blocks_in).unwrap_or_default()
        }
        _ => return,
    };
    for block in blocks {
        let acp::ContentBlock::Image(image) = block else { continue };
        let blob_id = image.uri.take().unwrap_or_default().trim_start_matches(BLOB).into();
        match connection.blob_get(BlobParams { session_id: session_id.clone(), blob_id }).await {
            Ok(blob) => image.data = blob.data,
            Err(_) => *block = "[image]".into(),
        }
    }
}

fn blocks_in(content: &mut [acp::ToolCallContent]) -> Vec<&mut acp::ContentBlock> {
    let blocks = content.iter_mut().filter_map(|item| match item {
        acp::ToolCallContent::Content(item) => Some(&mut item.content),
        _ => None,
    });
    blocks.collect()
}

/// The daemon reads a file that is named with `@`, under the session's rules.
fn mention(link: &acp::ResourceLink, paths: &Paths) -> String {
    match file(&link.uri, paths) {
        Some((path, lines)) if !path.contains(['"', '\n']) => format!("@\"{path}\"{lines}"),
        _ => format!("[{}]({})", link.name, link.uri),
    }
}

/// Its name, and what the model gets. The name has no `@`, as the disk may hold an older text.
fn embed(
    resource: &acp::EmbeddedResourceResource,
    paths: &Paths,
) -> Outcome<(String, PromptBlock)> {
    let name =
        |uri: &str| file(uri, paths).map_or_else(|| uri.to_owned(), |(path, lines)| path + &lines);
    match resource {
        acp::EmbeddedResourceResource::TextResourceContents(resource) => {
            // In a fence, an `@` of the text mentions nothing.
            let (name, ticks) = (name(&resource.uri), ticks_around(&resource.text, 3));
            let text = format!(
                "{name} as it is in the editor, where it may have unsaved changes:\n\n\
                 {ticks}\n{}\n{ticks}",
                resource.text.strip_suffix('\n').unwrap_or(&resource.text)
            );
            Ok((name, PromptBlock::Text { text }))
        }
        acp::EmbeddedResourceResource::BlobResourceContents(resource) => {
            let source = Base64Source { data: resource.blob.clone() };
            let block = match resource.mime_type.as_deref().unwrap_or_default() {
                "application/pdf" => PromptBlock::Document { source },
                kind if kind.starts_with("image/") => PromptBlock::Image { source },
                _ => {
                    let name = one_line(&name(&resource.uri), 200);
                    return Err(invalid(format!("{name} is no text, image or PDF; link to it")));
                }
            };
            Ok((name(&resource.uri), block))
        }
        _ => Err(invalid("a resource must hold text or a blob")),
    }
}

/// The path, and the lines as a mention names them. Editors write `#L3:9`, `#L3-9` or `#L3-L9`.
fn file(uri: &str, paths: &Paths) -> Option<(String, String)> {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file")?;
    let path = paths.for_daemon(&url.to_file_path().ok()?).into_os_string().into_string().ok()?;
    let range = url.fragment().and_then(|it| it.strip_prefix('L')).unwrap_or_default();
    let numbers = range.splitn(2, [':', '-']).map(|it| it.trim_start_matches('L').parse::<u32>());
    let lines = match numbers.collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([line]) => format!("#L{line}"),
        Ok([first, last]) => format!("#L{first}-{last}"),
        _ => String::new(),
    };
    Some((path, lines))
}
