//! Checks what clients send, and brings it into the form that is stored.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_proto::{
    BlobId, ContentBlock, ErrorCode, Media, PromptBlock, PromptContent, SessionId, limits,
};
use clauded_store::{Blob, content_hash};
use clauded_tools::MediaFile;

use crate::{EngineError, blocking};

/// A prompt's blocks, with the blobs that they name.
pub(crate) struct Content {
    pub(crate) blocks: Vec<ContentBlock>,
    pub(crate) blobs: Vec<Blob>,
}

/// A text and its one-block form are the same prompt.
pub(crate) fn into_blocks(content: PromptContent) -> Vec<PromptBlock> {
    match content {
        PromptContent::Text(text) => vec![PromptBlock::Text { text }],
        PromptContent::Blocks(blocks) => blocks,
    }
}

pub(crate) fn prompt_hash(blocks: &[PromptBlock]) -> Result<BlobId, EngineError> {
    Ok(content_hash(&serde_json::to_vec(blocks)?))
}

/// Refuses whatever the provider would, since a stored prompt is sent again with every request.
pub(crate) async fn checked_content(blocks: Vec<PromptBlock>) -> Result<Content, EngineError> {
    let text_bytes = blocks.iter().map(|block| match block {
        PromptBlock::Text { text } => text.len(),
        PromptBlock::Image { .. } | PromptBlock::Document { .. } => 0,
    });
    if blocks.len() > limits::PROMPT_BLOCKS || text_bytes.sum::<usize>() > limits::PROMPT_TEXT_BYTES
    {
        let message = format!(
            "a prompt may hold {} MiB of text in {} blocks; put the rest in a file, and name it",
            limits::PROMPT_TEXT_BYTES >> 20,
            limits::PROMPT_BLOCKS
        );
        return Err(EngineError::new(ErrorCode::LimitExceeded, message));
    }
    let mut content = Content { blocks: Vec::new(), blobs: Vec::new() };
    for (index, block) in blocks.into_iter().enumerate() {
        match block {
            PromptBlock::Text { text } if text.trim().is_empty() => {}
            PromptBlock::Text { text } => content.blocks.push(ContentBlock::Text { text }),
            PromptBlock::Image { source } | PromptBlock::Document { source } => {
                let file = blocking(move || decode_media(&source.data)).await;
                let file = file
                    .map_err(|cause| EngineError::invalid(format!("content[{index}]: {cause}")))?;
                let (block, blob) = media_block(file);
                content.blocks.push(block);
                content.blobs.push(blob);
            }
        }
    }
    if content.blocks.is_empty() {
        return Err(EngineError::invalid("the prompt is empty; say what to do"));
    }
    Ok(content)
}

pub(crate) fn media_block(file: MediaFile) -> (ContentBlock, Blob) {
    let (media_type, bytes) = (file.media_type.to_owned(), file.bytes.len() as u64);
    let blob = Blob::new(file.bytes);
    let media = Media { blob_id: blob.id().clone(), media_type, bytes };
    let is_image = file.media_type.starts_with("image/");
    (if is_image { ContentBlock::Image(media) } else { ContentBlock::Document(media) }, blob)
}

/// The id names a folder, so only a UUID will do.
pub(crate) fn new_session_id(wanted: Option<SessionId>) -> Result<SessionId, EngineError> {
    let uuid = wanted.map_or_else(|| Ok(uuid::Uuid::new_v4()), |id| id.as_str().parse());
    let uuid = uuid.map_err(|_| EngineError::invalid("a new session's id must be a UUID"))?;
    Ok(uuid.to_string().into())
}

pub(crate) fn decode_media(base64: &str) -> Result<MediaFile, String> {
    let bytes = BASE64_STANDARD.decode(base64).map_err(|error| format!("not base64: {error}"))?;
    clauded_tools::media::prepare(bytes.into()).map_err(|error| error.to_string())
}
