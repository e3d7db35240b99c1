//! A draft: text in which labels stand for pastes and images, and the prompt that it makes.

use std::borrow::Cow;
use std::collections::BTreeSet;

use clauded_proto::{Attachment, Draft, PromptBlock, PromptContent};

use crate::text::units::count;

pub(super) fn plain_draft(text: impl Into<String>) -> Draft {
    Draft { text: text.into(), attachments: Vec::new() }
}

/// The text with each paste in place of its label.
pub(super) fn expanded(draft: &Draft) -> String {
    replace_labels(draft, |Attachment { label, block }| match block {
        PromptBlock::Text { text } => text.into(),
        _ => label.into(),
    })
}

pub(super) fn images(draft: &Draft) -> impl Iterator<Item = &Attachment> {
    draft.attachments.iter().filter(|it| !matches!(it.block, PromptBlock::Text { .. }))
}

/// The draft that a prompt with these images was. One that another client sent gets labels for them.
pub(super) fn with_images(mut text: String, blocks: Vec<PromptBlock>) -> Draft {
    let named = text.split("[Image #").skip(1);
    let named = named.filter_map(|rest| rest.split_once(']')?.0.parse::<u16>().ok());
    let mut numbers: Vec<usize> =
        named.map(usize::from).collect::<BTreeSet<_>>().into_iter().collect();
    if numbers.len() != blocks.len() {
        numbers = (numbers.last().map_or(1, |last| last + 1)..).take(blocks.len()).collect();
    }
    let attachments = blocks.into_iter().zip(numbers).map(|(block, number)| {
        let label = label_for(&block, number);
        if !text.contains(&label) {
            text.extend([if text.is_empty() { "" } else { " " }, &label]);
        }
        Attachment { label, block }
    });
    Draft { attachments: attachments.collect(), text }
}

/// For the history. A space keeps what a paste begins with from making it a command.
pub(super) fn recallable(draft: &Draft) -> String {
    let text = expanded(draft);
    if draft.text.starts_with(['!', '/']) { text } else { as_words(text) }
}

/// Text that is for the model also when it is sent from the box.
pub(super) fn as_words(text: String) -> String {
    if text.starts_with(['!', '/']) { format!(" {text}") } else { text }
}

/// Images follow the text, which keeps their labels to refer to them by.
pub(super) fn content(draft: &Draft) -> PromptContent {
    let images = images(draft).map(|attachment| attachment.block.clone());
    PromptContent::Blocks(
        [PromptBlock::Text { text: expanded(draft) }].into_iter().chain(images).collect(),
    )
}

/// In one pass, so that what is put in is never taken for a label.
pub(super) fn replace_labels<'a>(
    draft: &'a Draft,
    with: impl Fn(&'a Attachment) -> Cow<'a, str>,
) -> String {
    let (mut text, mut rest) = (String::new(), draft.text.as_str());
    while let Some((at, found)) = first_label(rest, &draft.attachments) {
        text.extend([&rest[..at], &with(found)]);
        rest = &rest[at + found.label.len()..];
    }
    text + rest
}

pub(super) fn first_label<'a>(
    text: &str,
    attachments: &'a [Attachment],
) -> Option<(usize, &'a Attachment)> {
    let named = attachments.iter().filter(|it| !it.label.is_empty());
    named.filter_map(|it| Some((text.find(&it.label)?, it))).min_by_key(|(at, _)| *at)
}

pub(super) fn label_for(block: &PromptBlock, number: usize) -> String {
    match block {
        PromptBlock::Text { text } => {
            format!("[Pasted #{number}, {}]", count(text.lines().count(), "line"))
        }
        _ => format!("[Image #{number}]"),
    }
}

pub(super) fn next_number<'a>(attachments: impl IntoIterator<Item = &'a Attachment>) -> usize {
    attachments.into_iter().map(|it| number_in(&it.label)).max().unwrap_or(0).saturating_add(1)
}

pub(super) fn number_in(label: &str) -> usize {
    label.split(['#', ',', ']']).nth(1).and_then(|number| number.parse().ok()).unwrap_or(0)
}
