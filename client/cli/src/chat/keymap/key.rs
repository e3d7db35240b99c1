//! One keystroke, in the one form in which a terminal's and a file's can be compared.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

const MODIFIERS: [(KeyModifiers, &[&str]); 4] = [
    (KeyModifiers::CONTROL, &["Ctrl", "control"]),
    (KeyModifiers::ALT, &["Alt", "opt", "option", "meta"]),
    (KeyModifiers::SHIFT, &["Shift"]),
    (KeyModifiers::SUPER, &["Cmd", "command", "super", "win"]),
];
const NAMED: [(KeyCode, &[&str]); 15] = [
    (KeyCode::Esc, &["Esc", "escape"]),
    (KeyCode::Enter, &["Enter", "return"]),
    (KeyCode::Tab, &["Tab"]),
    (KeyCode::Char(' '), &["Space"]),
    (KeyCode::Up, &["Up"]),
    (KeyCode::Down, &["Down"]),
    (KeyCode::Left, &["Left"]),
    (KeyCode::Right, &["Right"]),
    (KeyCode::PageUp, &["PageUp"]),
    (KeyCode::PageDown, &["PageDown"]),
    (KeyCode::Home, &["Home"]),
    (KeyCode::End, &["End"]),
    (KeyCode::Backspace, &["Backspace"]),
    (KeyCode::Delete, &["Delete", "del"]),
    (KeyCode::Insert, &["Insert"]),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Key(KeyCode, KeyModifiers);

impl From<KeyEvent> for Key {
    fn from(KeyEvent { code, modifiers, .. }: KeyEvent) -> Self {
        const SHIFT: KeyModifiers = KeyModifiers::SHIFT;
        match code {
            KeyCode::BackTab => Self(KeyCode::Tab, modifiers | SHIFT),
            // Most terminals send one byte for all three.
            KeyCode::Char('7' | '-' | '_') if modifiers.contains(KeyModifiers::CONTROL) => {
                Self(KeyCode::Char('_'), modifiers - SHIFT)
            }
            KeyCode::Char(letter) if letter.is_ascii_uppercase() => {
                Self(KeyCode::Char(letter.to_ascii_lowercase()), modifiers | SHIFT)
            }
            KeyCode::Char(sign) if !sign.is_ascii_alphabetic() => Self(code, modifiers - SHIFT),
            _ => Self(code, modifiers),
        }
    }
}

impl Key {
    /// Such as `ctrl+x ctrl+e`. The error is the part that is no key.
    pub(super) fn chord(text: &str) -> Result<Vec<Self>, String> {
        let text = text.trim().replace(" + ", "+");
        let keys =
            text.split_whitespace().map(|key| Self::parse(key).ok_or_else(|| key.to_owned()));
        keys.collect::<Result<Vec<_>, _>>()
            .and_then(|keys| if keys.is_empty() { Err(text.clone()) } else { Ok(keys) })
    }

    pub(super) fn label(chord: &[Self]) -> String {
        let labels = chord.iter().map(|Self(code, modifiers)| {
            let held = MODIFIERS.iter().filter(|(modifier, _)| modifiers.contains(*modifier));
            let name = match (NAMED.iter().find(|(known, _)| known == code), code) {
                (Some((_, names)), _) => names[0].to_owned(),
                (_, KeyCode::Char(letter)) if !modifiers.is_empty() => {
                    letter.to_uppercase().collect()
                }
                _ => code.to_string(),
            };
            held.map(|(_, names)| format!("{}+", names[0])).collect::<String>() + &name
        });
        labels.collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn is_text(self) -> bool {
        matches!(self.0, KeyCode::Char(_)) && (self.1 - KeyModifiers::SHIFT).is_empty()
    }

    /// The way out must always work, and Ctrl+M can't be told from Enter.
    pub(super) fn is_reserved(self) -> bool {
        matches!(self, Self(KeyCode::Char('c' | 'd' | 'm'), KeyModifiers::CONTROL))
    }

    fn parse(text: &str) -> Option<Self> {
        let last = text.char_indices().next_back()?.0;
        let (held, name) = text.split_at(text[..last].rfind('+').map_or(0, |plus| plus + 1));
        let mut modifiers = KeyModifiers::NONE;
        for word in held.split_terminator('+') {
            modifiers |= find(&MODIFIERS, word)?;
        }
        let mut letters = name.chars();
        let code = match (letters.next()?, letters.as_str()) {
            // A capital means Shift only where it stands alone.
            (letter, "") if modifiers.is_empty() => KeyCode::Char(letter),
            (letter, "") => KeyCode::Char(letter.to_ascii_lowercase()),
            ('f' | 'F', number) => KeyCode::F(number.parse().ok()?),
            _ => find(&NAMED, name)?,
        };
        Some(KeyEvent::new(code, modifiers).into())
    }
}

fn find<T: Copy>(table: &[(T, &[&str])], word: &str) -> Option<T> {
    let is_named = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    table.iter().find(|(_, names)| is_named(names)).map(|(value, _)| *value)
}
