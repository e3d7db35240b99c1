//! Takes the colours of a program's output for styles, and drops all its other sequences.

use ratatui::style::{Color, Modifier, Style};

use super::{Paragraph, without_colours};

/// `style` is the one that earlier lines have left.
pub(crate) fn coloured(line: &str, style: &mut Style) -> Paragraph {
    let mut pieces = line.split("\x1b[");
    let first = Paragraph::new(without_colours(pieces.next().unwrap_or_default()), *style);
    pieces.fold(first, |paragraph, piece| {
        let end = piece.find(|character| ('@'..='~').contains(&character));
        let Some((parameters, rest)) = end.map(|end| piece.split_at(end)) else { return paragraph };
        if rest.starts_with('m') {
            *style = changed(*style, parameters);
        }
        paragraph.then(without_colours(&rest[1..]), *style)
    })
}

fn changed(mut style: Style, parameters: &str) -> Style {
    let mut numbers = parameters.split([';', ':']).map(|number| number.parse::<u8>().unwrap_or(0));
    while let Some(number) = numbers.next() {
        let mut extended = || match numbers.next()? {
            5 => Some(Color::Indexed(numbers.next()?)),
            _ => Some(Color::Rgb(numbers.next()?, numbers.next()?, numbers.next()?)),
        };
        style = match number {
            0 => Style::new(),
            1 => style.add_modifier(Modifier::BOLD),
            2 => style.add_modifier(Modifier::DIM),
            3 => style.add_modifier(Modifier::ITALIC),
            4 => style.add_modifier(Modifier::UNDERLINED),
            7 => style.add_modifier(Modifier::REVERSED),
            22..=27 => Style { add_modifier: Modifier::empty(), ..style },
            30..=37 => style.fg(Color::Indexed(number - 30)),
            40..=47 => style.bg(Color::Indexed(number - 40)),
            90..=97 => style.fg(Color::Indexed(number - 82)),
            100..=107 => style.bg(Color::Indexed(number - 92)),
            38 => Style { fg: extended(), ..style },
            48 => Style { bg: extended(), ..style },
            39 => Style { fg: None, ..style },
            49 => Style { bg: None, ..style },
            _ => style,
        };
    }
    style
}
