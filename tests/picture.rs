//! Draws `docs/chat.svg`: the real chat on a pseudo-terminal, with the scripted model's replies.
//!
//! Run it with `cargo test --test picture`.
#![allow(clippy::unwrap_used, clippy::expect_used)]

#[allow(dead_code, unused_imports)]
#[path = "e2e/support/mod.rs"]
mod support;
#[allow(dead_code)]
#[path = "e2e/chat/terminal.rs"]
mod terminal;

use std::fmt::Write;

use clauded_scripted_model::Usage;
use support::{Reply, World, json};
use terminal::Terminal;
use vt100::{Cell, Color, Screen};

const ROWS: u16 = 36;
const COLUMNS: u16 = 92;
/// Of one cell, and around them all, in pixels.
const WIDTH: f32 = 8.4;
const HEIGHT: f32 = 17.0;
const MARGIN: f32 = 18.0;
const CHECK: &str = "echo 'test_add ... ok'
if grep -q 'if not prices' cart.py; then echo 'test_empty_cart ... ok'; exit; fi
echo 'test_empty_cart ... ZeroDivisionError: division by zero'; exit 1";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut world = World::start().await;
    world.project = world.home.join("shop");
    world.write("cart.py", "def average(prices):\n    \"\"\"The mean price of a cart.\"\"\"\n    return sum(prices) / len(prices)\n");
    world.env.insert("COLORTERM".into(), "truecolor".into());
    world.write("test.sh", CHECK);
    let test = || json!({ "command": "sh test.sh" });
    let edit = json!({
        "file_path": "cart.py",
        "old_string": "    return sum",
        "new_string": "    if not prices:\n        return 0  # An empty cart is free.\n    return sum",
    });
    let replies = [
        Reply::calls("Bash", test()),
        Reply::calls("Read", json!({ "file_path": "cart.py" })),
        Reply::says("`average` divides by zero when the cart is **empty**.").call("Edit", edit),
        Reply::calls("Bash", test()),
        Reply::calls("Bash", json!({ "command": "git commit -am 'Price an empty cart'" })),
    ];
    let usage = Usage { input: 2400, output: 160, ..Usage::default() };
    world.model.script(replies.map(|reply| reply.usage(usage)));

    let mut terminal =
        Terminal::chat(&world, &["--allowedTools", "Edit,Bash(sh test.sh)"], COLUMNS).await;
    terminal.resize(ROWS, COLUMNS);
    terminal.press("fix the failing test, and commit\r").await;
    terminal.until_shown("Allow once").await;
    terminal.press("update the changelog\t").await;
    terminal.until_shown("after this turn").await;
    terminal.press("and leave the public API al").await;
    terminal.until("the draft", |text| text.contains("API al") && !text.contains("sending")).await;
    std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/chat.svg"), svg(terminal.screen()))
        .unwrap();
}

fn svg(screen: &Screen) -> String {
    let rows = screen.contents().trim_end().lines().count() as u16;
    let (width, height) =
        (f32::from(COLUMNS) * WIDTH + 2.0 * MARGIN, f32::from(rows) * HEIGHT + 2.0 * MARGIN);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" \
         font-family=\"'DejaVu Sans Mono', Menlo, Consolas, monospace\" font-size=\"14\" xml:space=\"preserve\">\n\
         <title>claudectl fixes a test, and asks before it commits</title>\n\
         <rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#16181d\"/>\n"
    );
    let place = |row: u16, column: usize| {
        (MARGIN + column as f32 * WIDTH, MARGIN + f32::from(row) * HEIGHT)
    };
    let look = |cell: &Cell| (cell.fgcolor(), cell.bgcolor(), cell.bold(), cell.dim());
    for row in 0..rows {
        let cells: Vec<_> = (0..COLUMNS).filter_map(|column| screen.cell(row, column)).collect();
        let mut column = 0;
        for run in cells.chunk_by(|left, right| {
            look(left) == look(right) && left.has_contents() == right.has_contents()
        }) {
            let ((x, y), length) = (place(row, column), run.len() as f32 * WIDTH);
            column += run.len();
            if let Some(fill) = colour(run[0].bgcolor()) {
                writeln!(svg, r#"<rect x="{x:.1}" y="{y}" width="{length:.1}" height="{HEIGHT}" fill="{fill}"/>"#).unwrap();
            }
            let text: String = run.iter().map(|cell| cell.contents()).collect();
            if !text.trim().is_empty() {
                let fill = colour(run[0].fgcolor()).unwrap_or_else(|| "#dcdfe4".into());
                let weight = if run[0].bold() { r#" font-weight="bold""# } else { "" };
                let opacity = if run[0].dim() { r#" opacity=".55""# } else { "" };
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace(' ', "\u{a0}");
                writeln!(svg, r#"<text x="{x:.1}" y="{}" textLength="{length:.1}" fill="{fill}"{weight}{opacity}>{text}</text>"#, y + 13.0).unwrap();
            }
        }
    }
    let (row, column) = screen.cursor_position();
    let (x, y) = place(row, column.into());
    svg + &format!(
        "<rect x=\"{x:.1}\" y=\"{y}\" width=\"2\" height=\"{HEIGHT}\" fill=\"#dcdfe4\"/>\n</svg>\n"
    )
}

/// The dark theme uses none of the first 16 colours.
fn colour(colour: Color) -> Option<String> {
    let [red, green, blue] = match colour {
        Color::Idx(index @ 16..232) => {
            [36, 6, 1].map(|step| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / step % 6)])
        }
        Color::Idx(index @ 232..) => [8 + 10 * (index - 232); 3],
        Color::Rgb(red, green, blue) => [red, green, blue],
        _ => return None,
    };
    Some(format!("#{red:02x}{green:02x}{blue:02x}"))
}
