//! What each style means, and the colours that a theme gives it as it is written out.

use std::cell::Cell;

use ratatui::style::{Color, Modifier, Style};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const FAINT: Style = Style::new().add_modifier(Modifier::DIM);
pub(crate) const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub(crate) const EMPHASIS: Style = Style::new().add_modifier(Modifier::ITALIC);
pub(crate) const MARKED: Style = Style::new().add_modifier(Modifier::REVERSED);
pub(crate) const ACCENT: Style = Style::new().fg(Role::Accent.colour());
pub(crate) const GOOD: Style = Style::new().fg(Role::Good.colour());
pub(crate) const BAD: Style = Style::new().fg(Role::Bad.colour());
pub(crate) const ATTENTION: Style = Style::new().fg(Role::Attention.colour());
pub(crate) const KEYWORD: Style = Style::new().fg(Role::Keyword.colour());
pub(crate) const STRING: Style = Style::new().fg(Role::String.colour());
pub(crate) const CONSTANT: Style = Style::new().fg(Role::Constant.colour());
pub(crate) const COMMENT: Style = Style::new().fg(Role::Comment.colour());
pub(crate) const FUNCTION: Style = Style::new().fg(Role::Function.colour());
pub(crate) const TYPE: Style = Style::new().fg(Role::Type.colour());
/// These two set the text's colour too, so they can be read even if the theme is the wrong one.
pub(crate) const ADDED: Style = Style::new().fg(Role::OnAdded.colour()).bg(Role::Added.colour());
pub(crate) const REMOVED: Style =
    Style::new().fg(Role::OnRemoved.colour()).bg(Role::Removed.colour());

/// As the `theme` setting names them.
pub(crate) const NAMES: [(&str, &str); 7] = [
    ("auto", "dark, unless COLORFGBG says that the terminal is light"),
    ("dark", "for a dark background"),
    ("light", "for a light background"),
    ("dark-daltonized", "dark, with blue in place of green"),
    ("light-daltonized", "light, with blue in place of green"),
    ("dark-ansi", "only the terminal's own colours"),
    ("light-ansi", "the same"),
];

#[derive(Clone, Copy)]
enum Role {
    Accent,
    Good,
    Bad,
    Attention,
    Keyword,
    String,
    Constant,
    Comment,
    Function,
    Type,
    OnAdded,
    OnRemoved,
    Added,
    Removed,
}

/// For each role: the terminal's own colour, and those of 256 for a dark and a light background.
const PALETTE: [(Option<Color>, u8, u8); 14] = [
    (Some(Color::Cyan), 74, 25),
    (Some(Color::Green), 71, 28),
    (Some(Color::Red), 167, 124),
    (Some(Color::Yellow), 179, 130),
    (Some(Color::Magenta), 176, 90),
    (Some(Color::Green), 150, 64),
    (Some(Color::Yellow), 215, 166),
    (Some(Color::DarkGray), 247, 243),
    (Some(Color::Blue), 111, 26),
    (Some(Color::Cyan), 80, 30),
    (Some(Color::Green), 254, 235),
    (Some(Color::Red), 254, 235),
    (None, 22, 194),
    (None, 52, 224),
];
/// The darkest green and red of the 256 still glare, so these replace them where they can.
const SOFTER: [(u8, Color); 2] = [(22, Color::Rgb(20, 58, 34)), (52, Color::Rgb(74, 28, 32))];
/// What stands for green, for those who can't tell it from red.
const BLUES: [(Role, u8, u8); 2] = [(Role::Good, 75, 26), (Role::Added, 17, 153)];

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Theme {
    shade: Shade,
    is_daltonized: bool,
    has_true_colour: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Shade {
    #[default]
    Ansi,
    Dark,
    Light,
    Colourless,
}

thread_local! {
    /// All drawing happens on one thread.
    static CURRENT: Cell<Theme> = Cell::default();
}

impl Role {
    /// A stand-in, which [`resolved`] replaces.
    const fn colour(self) -> Color {
        match (self, PALETTE[self as usize].0) {
            (Self::Accent | Self::Good | Self::Bad | Self::Attention, Some(own)) => own,
            _ => Color::Rgb(1, 2, self as u8),
        }
    }
}

impl Theme {
    /// An unknown name is `auto`. `NO_COLOR` wins over any.
    pub(crate) fn named(name: &str) -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let is_light = || matches!(variable("COLORFGBG").rsplit(';').next(), Some("7" | "15"));
        let shade = match name {
            _ if !variable("NO_COLOR").is_empty() => Shade::Colourless,
            _ if name.ends_with("-ansi") || variable("TERM") == "linux" => Shade::Ansi,
            _ if name.starts_with("dark") => Shade::Dark,
            _ if name.starts_with("light") || is_light() => Shade::Light,
            _ => Shade::Dark,
        };
        let has_true_colour = matches!(&*variable("COLORTERM"), "truecolor" | "24bit");
        Self { shade, is_daltonized: name.ends_with("-daltonized"), has_true_colour }
    }

    pub(crate) fn apply(self) {
        CURRENT.set(self);
    }

    pub(crate) fn current() -> Self {
        CURRENT.get()
    }

    /// Whether [`ADDED`] and [`REMOVED`] have a background, so that code on them can have colours.
    pub(crate) fn tints(self) -> bool {
        matches!(self.shade, Shade::Dark | Shade::Light)
    }

    fn colour(self, colour: Color) -> Option<Color> {
        let role = match colour {
            Color::Cyan => Role::Accent as u8,
            Color::Green => Role::Good as u8,
            Color::Red => Role::Bad as u8,
            Color::Yellow => Role::Attention as u8,
            Color::Rgb(1, 2, role) if usize::from(role) < PALETTE.len() => role,
            _ => return (self.shade != Shade::Colourless).then_some(colour),
        };
        let (own, dark, light) = PALETTE[usize::from(role)];
        let blue = BLUES.iter().find(|(green, ..)| self.is_daltonized && *green as u8 == role);
        let (dark, light) = blue.map_or((dark, light), |(_, dark, light)| (*dark, *light));
        match self.shade {
            Shade::Ansi => own,
            Shade::Dark => {
                let softer =
                    SOFTER.iter().find(|(index, _)| self.has_true_colour && *index == dark);
                Some(softer.map_or(Color::Indexed(dark), |(_, colour)| *colour))
            }
            Shade::Light => Some(Color::Indexed(light)),
            Shade::Colourless => None,
        }
    }
}

/// The style as the terminal must be told it.
pub(crate) fn resolved(style: Style) -> crossterm::style::ContentStyle {
    let theme = Theme::current();
    let [fg, bg] = [style.fg, style.bg].map(|colour| theme.colour(colour?));
    ratatui::backend::IntoCrossterm::into_crossterm(Style { fg, bg, ..style })
}
