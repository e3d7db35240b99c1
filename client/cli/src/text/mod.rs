//! Text on its way to the terminal.

pub(crate) mod ansi;
pub(crate) mod grid;
pub(crate) mod highlight;
mod markdown;
mod paragraph;
mod safe;
pub(crate) mod table;
pub(crate) mod theme;
pub(crate) mod units;

pub(crate) use markdown::Markdown;
pub(crate) use paragraph::{Paragraph, Row};
pub(crate) use safe::{
    is_control, printable, printable_with_tabs, revealed, with_line_feeds, without_colours,
};
