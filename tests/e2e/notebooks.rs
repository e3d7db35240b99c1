//! Reading and editing Jupyter notebooks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clauded_scripted_model::ToolResult;

use crate::history::{png, read, trusted_session, work};
use crate::support::*;

/// As Jupyter writes it, but for an escape and a number that a parser would spell otherwise.
const NOTEBOOK: &str = r##"{
 "cells": [
  {
   "cell_type": "markdown",
   "id": "intro",
   "metadata": {},
   "source": [
    "# Caf\u00e9"
   ]
  },
  {
   "cell_type": "code",
   "execution_count": 3,
   "id": "sum",
   "metadata": {"scale": 1e-07},
   "outputs": [{"output_type": "stream", "name": "stdout", "text": ["2\n"]}],
   "source": [
    "print(1 + 1)"
   ]
  }
 ],
 "metadata": {"language_info": {"name": "python"}},
 "nbformat": 4,
 "nbformat_minor": 5
}
"##;

async fn opened(world: &World, text: &str) -> Session {
    world.write("a.ipynb", text);
    let mut session = trusted_session(world).await;
    work(world, &mut session, "Read it.", [read("a.ipynb")]).await;
    session
}

async fn edit(world: &World, session: &mut Session, mut input: Value) -> ToolResult {
    input["notebook_path"] = json!("a.ipynb");
    world.use_tool(session, "NotebookEdit", input).await
}

fn cells(world: &World) -> Value {
    let text = world.read("a.ipynb");
    serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).unwrap()["cells"].take()
}

#[tokio::test]
async fn read_shows_cells_outputs_and_images_within_bounds() {
    let world = World::start().await;
    let mut session = opened(&world, NOTEBOOK).await;
    assert_eq!(
        world.last_result().text,
        "[A notebook in python. Cells: 2. NotebookEdit changes them.]\n\n[Cell intro: markdown]\n\
         # Café\n\n[Cell sum: code, run 3]\nprint(1 + 1)\n[Output]\n2\n"
    );
    let image =
        |data: String| json!({ "output_type": "display_data", "data": { "image/png": data } });
    let outputs = json!([
        image(BASE64_STANDARD.encode(png()) + "\n"),
        image("broken".into()),
        { "output_type": "error", "ename": "KeyError", "evalue": "x", "traceback": ["\u{1b}[0;31mat 1"] },
        { "output_type": "stream", "text": "row\n".repeat(100_000) },
    ]);
    let mut all = vec![json!({ "cell_type": "code", "source": "plot()", "outputs": outputs })];
    all.resize(200, json!({ "cell_type": "raw", "source": "x".repeat(1000) }));
    world.write("b.ipynb", json!({ "cells": all }).to_string());
    let result = world.use_tool(&mut session, "Read", json!({ "file_path": "b.ipynb" })).await;
    let parts =
        ["[Cell cell-0: code]", "[Image 1 below]", "damaged", "KeyError: x]\nat 1", "left out"];
    assert_says(&result, false, &parts);
    assert!(result.text.contains("Go on with `offset`") && result.text.len() < 81_000);
    assert_eq!((result.content.len(), &result.content[1]["type"]), (2, &json!("image")));

    let input = json!({ "file_path": "b.ipynb", "offset": 199, "limit": 1 });
    let result = world.use_tool(&mut session, "Read", input).await;
    assert_says(&result, false, &["[Cell cell-198: raw]", "Go on with `offset` 200"]);
}

#[tokio::test]
async fn an_edit_changes_only_its_cell_in_the_files_own_layout() {
    let world = World::start().await;
    let replaced = NOTEBOOK
        .replace("\"print(1 + 1)\"", "\"x = 'é'\\n\",\n    \"x\"")
        .replace("count\": 3", "count\": null")
        .replace(r#"[{"output_type": "stream", "name": "stdout", "text": ["2\n"]}]"#, "[]");
    let layouts: [fn(&str) -> String; 3] = [
        str::to_owned,
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| {
            let tabbed = |line: &str| {
                let rest = line.trim_start_matches(' ');
                "\t".repeat(line.len() - rest.len()) + rest
            };
            text.split_inclusive('\n').map(tabbed).collect()
        },
    ];
    for saved in layouts {
        let mut session = opened(&world, &saved(NOTEBOOK)).await;
        edit(&world, &mut session, json!({ "cell_id": "sum", "new_source": "x = 'é'\nx" })).await;
        assert_eq!(world.read("a.ipynb"), saved(&replaced));

        for (after, place) in [(Value::Null, 0), (json!("intro"), 1), (json!("sum"), 2)] {
            let input = json!({ "edit_mode": "insert", "cell_id": after, "new_source": "y" });
            let result = edit(&world, &mut session, input).await;
            let id = cells(&world)[place]["id"].as_str().unwrap().to_owned();
            assert_says(&result, false, &[&id]);
            let new = format!(
                "\n  {{\n   \"cell_type\": \"code\",\n   \"execution_count\": null,\n   \"id\": \"{id}\",\n   \
                 \"metadata\": {{}},\n   \"outputs\": [],\n   \"source\": [\n    \"y\"\n   ]\n  }}"
            );
            assert_has(&world.read("a.ipynb"), &[saved(&new).trim_start_matches('\u{feff}')]);
            edit(&world, &mut session, json!({ "edit_mode": "delete", "cell_id": id })).await;
            assert_eq!(world.read("a.ipynb"), saved(&replaced));
        }
    }
}

#[tokio::test]
async fn a_cell_keeps_to_the_format_through_a_new_type_and_in_an_old_notebook() {
    let world = World::start().await;
    let mut session = opened(&world, NOTEBOOK).await;
    let input = json!({ "cell_id": "cell-1", "new_source": "Words", "cell_type": "markdown" });
    edit(&world, &mut session, input).await;
    let expected = json!({
        "cell_type": "markdown", "id": "sum", "metadata": { "scale": 1e-7 }, "source": ["Words"],
    });
    assert_eq!(cells(&world)[1], expected);

    let empty = r#"{"cells":[],"nbformat":4,"nbformat_minor":2}"#;
    let mut session = opened(&world, empty).await;
    let input = json!({ "edit_mode": "insert", "new_source": "", "cell_type": "raw" });
    assert_says(&edit(&world, &mut session, input).await, false, &["cell-0"]);
    let cell = r#"[{"cell_type":"raw","metadata":{},"source":[]}]"#;
    assert_eq!(world.read("a.ipynb"), empty.replace("[]", cell));
    edit(&world, &mut session, json!({ "edit_mode": "delete", "cell_id": "cell-0" })).await;
    assert_eq!(world.read("a.ipynb"), empty);
}

#[tokio::test]
async fn a_call_that_cannot_work_says_why_and_changes_nothing() {
    let world = World::start().await;
    let change = json!({ "cell_id": "sum", "new_source": "x" });
    let mut session = opened(&world, NOTEBOOK).await;
    for (input, says) in [
        (json!({ "cell_id": "nope", "new_source": "x" }), "The cells are: intro, sum."),
        (json!({ "new_source": "x" }), "`cell_id` is missing"),
        (json!({ "cell_id": "sum", "edit_mode": "move" }), "replace, insert or delete"),
    ] {
        assert_says(&edit(&world, &mut session, input).await, true, &[says]);
    }
    let unread = edit(&world, &mut trusted_session(&world).await, change.clone()).await;
    assert_says(&unread, true, &["Read it first"]);
    assert_eq!(world.read("a.ipynb"), NOTEBOOK);
    world.write("a.ipynb", NOTEBOOK.replace("1 + 1", "2"));
    assert_says(&edit(&world, &mut session, change.clone()).await, true, &["has changed"]);

    let mut session = opened(&world, &NOTEBOOK.replace("intro", "sum")).await;
    assert_says(&edit(&world, &mut session, change.clone()).await, true, &["cell-0, cell-1"]);
    let mut session = opened(&world, &format!("<<<<<<< HEAD\n{NOTEBOOK}")).await;
    assert_says(&world.last_result(), false, &["1\t<<<<<<< HEAD"]);
    assert_says(&edit(&world, &mut session, change).await, true, &["not a valid notebook"]);
}

#[tokio::test]
async fn it_obeys_edit_rules_shows_a_preview_and_is_rewound() {
    let world = World::start().await;
    let check = ["check", "NotebookEdit(a.ipynb)", "--disallowedTools", "Edit(*.ipynb)"];
    assert_eq!(world.claudectl(&check).await.code, Some(4));
    world.write("a.ipynb", NOTEBOOK);
    let mut session = world.session().await;
    work(&world, &mut session, "Read it.", [read("a.ipynb")]).await;
    let input = json!({ "notebook_path": "a.ipynb", "cell_id": "intro", "new_source": "# Tea" });
    world.script_call("NotebookEdit", input);
    session.prompt("Change it.").await;
    let asked = session.answer_next("allow").await;
    assert_has(asked["preview"]["hunks"].as_str().unwrap(), &["+    \"# Tea\""]);
    let turn = session.until_turn_ends().await;
    assert_eq!(cells(&world)[0]["source"], json!(["# Tea"]));

    let seq = turn.of_type("turn.started")[0]["seq"].to_string();
    ctl(&world, &["rewind", &session.id, &seq, "--yes"]).await;
    assert_eq!(world.read("a.ipynb"), NOTEBOOK);
}

#[tokio::test]
async fn output_is_shown_as_a_screen_would_and_an_offset_past_the_end_is_named() {
    let world = World::start().await;
    let bar: String = (0..=1000).map(|done| format!("\r{done}/1000")).collect();
    let text = format!("{bar}\r\nSee \x1b]8;;file:///a.py\x1b\\a.py\x1b]8;;\x1b\\.\x07\n");
    let mut session = opened(&world, &NOTEBOOK.replace(r#""2\n""#, &json!(text).to_string())).await;
    assert_says(&world.last_result(), false, &["[Output]\n1000/1000\nSee a.py.\n"]);
    let past = json!({ "file_path": "a.ipynb", "offset": 3 });
    assert_says(&world.use_tool(&mut session, "Read", past).await, false, &["is past the last"]);
}
