//! Text on its way to the terminal.

mod markdown;
mod paragraph;
mod safe;
pub(crate) mod table;
pub(crate) mod units;

pub(crate) use markdown::Markdown;
pub(crate) use paragraph::{Paragraph, Row};
pub(crate) use safe::{is_control, printable, printable_with_tabs, revealed, without_colours};

/// What each style means. Only the terminal's own palette is used, so any theme suits.
pub(crate) mod theme {
    use ratatui::style::{Color, Modifier, Style};

    pub(crate) const PLAIN: Style = Style::new();
    pub(crate) const FAINT: Style = Style::new().add_modifier(Modifier::DIM);
    pub(crate) const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
    pub(crate) const EMPHASIS: Style = Style::new().add_modifier(Modifier::ITALIC);
    pub(crate) const ACCENT: Style = Style::new().fg(Color::Cyan);
    pub(crate) const GOOD: Style = Style::new().fg(Color::Green);
    pub(crate) const BAD: Style = Style::new().fg(Color::Red);
    pub(crate) const ATTENTION: Style = Style::new().fg(Color::Yellow);
}
