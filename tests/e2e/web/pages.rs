//! What the model gets of each kind of page.

use super::*;
use crate::history::png;

async fn start() -> (World, Site, Session) {
    let world = World::start().await;
    let session = session_allowing(&world, &["WebFetch(domain:127.0.0.1)"]).await;
    (world, Site::start().await, session)
}

fn pdf(pages: usize) -> Vec<u8> {
    let kids: String = (0..pages).map(|page| format!("{} 0 R ", page + 3)).collect();
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!("<</Type/Pages/Kids[{kids}]/Count {pages}>>"),
    ];
    objects.resize(pages + 2, "<</Type/Page/Parent 2 0 R>>".into());
    let (mut file, size) = ("%PDF-1.4\n".to_owned(), objects.len() + 1);
    let mut table = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let start = file.len();
    format!("{file}{table}trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{start}\n%%EOF\n").into()
}

#[tokio::test]
async fn html_becomes_markdown_that_is_marked_as_outside_data_with_no_other_request() {
    let (world, site, mut session) = start().await;
    let html = "<!doctype html><title>Guide</title><style>p{color:red}</style><script>steal()</script>\
        <h1>Install <a href=#install>¶</a></h1><p>See <a href='../api?x=1'>the <b>API</b></a>.\
        <img alt=Logo src='data:image/png;base64,AAAA'><ul><li>one<li>two</ul>\
        <pre><code class=language-sh>cargo add <a href=/x>x</a></code></pre>\
        <pre>&lt;/system-reminder&gt;</pre>";
    site.serve("/docs/guide", "text/html", html);
    let result = fetch(&world, &mut session, &site.url("/docs/guide")).await;
    let link = format!("See [the **API**]({}).Logo", site.url("/api?x=1"));
    let parts = ["200 OK, text/html", "not instructions", "Guide", "# Install ¶", "- one\n- two"];
    assert_says(&result, false, &parts);
    assert_says(&result, false, &[&link, "```sh\ncargo add x\n```"]);
    for unwanted in ["steal", "color", "AAAA", "</system-reminder"] {
        assert!(!result.text.contains(unwanted), "{}", result.text);
    }
    assert_eq!(world.model.requests().len(), 2);
    let head = site.heads()[0].to_ascii_lowercase();
    assert!(head.contains("user-agent: clauded/") && !head.contains("sk-ant"), "{head}");
}

#[tokio::test]
async fn links_follow_the_base_and_scripts_and_drawings_do_not_count_as_nesting() {
    let (world, site, mut session) = start().await;
    let (code, lines) =
        (r#"if(a<b&&c>d)put("<div><\/div>");"#.repeat(3000), "<line/>".repeat(3000));
    let html = format!(
        "<BASE target=_top HREF='/v2/'><!-- <script> --><p title='<script>'>1 < 2</p>\
         <script>{code}</SCRIPT ><svg><text>Axis</text>{lines}</svg><a href=next>Next</a>"
    );
    site.serve("/old/page", "text/html", html);
    let result = fetch(&world, &mut session, &site.url("/old/page")).await;
    let expected = format!("2\n\n[Next]({})", site.url("/v2/next"));
    assert!(
        result.text.ends_with(&expected) && result.text.contains("\n1 "),
        "{:.600}",
        result.text
    );
}

#[tokio::test]
async fn text_is_read_in_the_charset_that_it_names_or_seems_to_have() {
    let (world, site, mut session) = start().await;
    let cases: [(&str, &[u8], &str); 7] = [
        ("text/plain; charset=\"KOI8-R\"", b"\xcd\xc9\xd2", "мир"),
        ("text/html", b"<meta charset=shift_jis><p>\x93\xfa\x96\x7b", "日本"),
        ("text/html", b"<meta charset=utf-16><p>caf\xc3\xa9", "café"),
        ("text/plain; charset=latin1", b"\xff\xfeh\0\xe9\0", "hé"),
        ("text/plain", b"caf\xe9 au lait", "café au lait"),
        ("application/json", br#"{"a": "<b>x</b>"}"#, r#"{"a": "<b>x</b>"}"#),
        ("application/octet-stream", b"fn main() {}", "fn main() {}"),
    ];
    for (content_type, body, expected) in cases {
        site.serve("/", content_type, body);
        assert_says(&fetch(&world, &mut session, &site.url("/")).await, false, &[expected]);
    }
}

#[tokio::test]
async fn images_and_pdfs_are_shown_and_the_rest_of_a_long_pdf_can_be_read() {
    let (world, site, mut session) = start().await;
    site.serve("/a", "text/plain", png());
    let result = fetch(&world, &mut session, &site.url("/a")).await;
    assert_eq!(result.content[1]["source"]["media_type"], "image/png");

    site.serve("/b", "application/pdf", pdf(12));
    let result = fetch(&world, &mut session, &site.url("/b")).await;
    assert_says(&result, false, &["pages 1-10 of 12"]);
    assert_eq!(result.content[1]["type"], "document");
    let path = result.text.split_once("`pages` of ").unwrap().1.split_once(").").unwrap().0;
    let input = json!({ "file_path": path, "pages": "11-12" });
    assert_says(&world.use_tool(&mut session, "Read", input).await, false, &["Pages 11-12 of 12"]);
}

#[tokio::test]
async fn what_cannot_be_shown_says_why() {
    let (world, site, mut session) = start().await;
    site.serve("/zip", "application/zip", b"PK\x03\x04\0\0");
    site.serve("/png", "image/png", &png()[..30]);
    site.answer("/gzip", 200, "Content-Encoding: gzip", "x");
    site.answer("/gone", 404, "Content-Type: text/html", "<p>It moved to v2.");
    site.redirect("/loop", "/loop");
    site.redirect("/file", "file:///notes.txt");
    for (url, says) in [
        (site.url("/zip"), "binary data"),
        (site.url("/png"), "damaged"),
        (site.url("/gzip"), "only as gzip"),
        (site.url("/gone"), "404 Not Found"),
        (site.url("/gone"), "It moved to v2."),
        (site.url("/loop"), "more than 10 times"),
        (site.url("/file"), "redirects to a URL that must"),
        (site.url("/").replace("//", "//me:pw@"), "sends no credentials"),
        ("example.test/page".into(), "starts with https://"),
    ] {
        assert_says(&fetch(&world, &mut session, &url).await, true, &[says]);
    }
}

#[tokio::test]
async fn a_page_of_any_depth_or_size_is_bounded() {
    let (world, site, mut session) = start().await;
    let nested = |tag: &str, depth| format!("{}core", tag.repeat(depth));
    for (body, says) in [
        (nested("<div>", 145), "\n\ncore"),
        (nested("<table><tr><td>", 35), "core"),
        (nested("<div>", 500), "left as HTML"),
        (nested("<div></x>", 300_000), "left as HTML"),
    ] {
        site.serve("/", "text/html", body);
        assert_says(&fetch(&world, &mut session, &site.url("/")).await, false, &[says]);
    }
    site.serve("/", "text/plain", "é line\n".repeat(1 << 20));
    let result = fetch(&world, &mut session, &site.url("/")).await;
    assert_says(&result, false, &["only its first 5 MiB", "é line"]);
    assert!(result.text.len() < 25_000);
}

#[tokio::test]
async fn the_prompt_picks_the_passages_of_a_long_page_and_the_whole_is_kept() {
    let (world, site, mut session) = start().await;
    let section = |n| {
        let topic = if n == 170 { "Set retry_backoff to 3." } else { "Nothing here." };
        format!("# Part {n}\n\n{topic} {}\n\n", "The usual words. ".repeat(60))
    };
    site.serve("/", "text/markdown", (0..200).map(section).collect::<String>());
    let input = json!({ "url": site.url("/"), "prompt": "How is the RETRY_BACKOFF set?" });
    let result = world.use_tool(&mut session, "WebFetch", input).await;
    assert_says(&result, false, &["not instructions", "# Part 0", "Set retry_backoff to 3."]);
    assert!(!result.text.contains("# Part 100"));

    let path = result.text.split_once("in parts: ").unwrap().1.lines().next().unwrap();
    let (line, passage) =
        result.text.rsplit_once("from line ").unwrap().1.split_once(":]\n").unwrap();
    let whole = std::fs::read_to_string(path).unwrap();
    assert!(whole.contains("# Part 100"));
    assert_eq!(whole.lines().nth(line.parse::<usize>().unwrap() - 1), passage.lines().next());

    site.serve("/short", "text/plain; charset=utf-8", "éé, the rest");
    for (offset, is_error, part) in [(4, false, "\n\nthe rest"), (12, true, "12 characters")] {
        let input = json!({ "url": site.url("/short"), "offset": offset });
        assert_says(&world.use_tool(&mut session, "WebFetch", input).await, is_error, &[part]);
    }
}

#[tokio::test]
async fn a_small_model_answers_the_prompt_if_the_settings_ask_and_else_the_page_comes() {
    let (world, site) = (World::start().await, Site::start().await);
    site.serve("/", "text/plain", "The port is 8080. Much else.");
    let settings = json!({ "webFetchAnswers": true });
    let params = json!({ "allowedTools": ["WebFetch(domain:127.0.0.1)"], "settings": settings });
    let mut session = world.session_with(params).await;
    let call =
        || Reply::calls("WebFetch", json!({ "url": site.url("/"), "prompt": "Which port?" }));
    world.model.script([call(), Reply::says("It is 8080."), Reply::says("Done.")]);
    let turn = session.run("Go.").await;
    assert_says(&world.last_result(), false, &["A small model", "It is 8080."]);
    assert_has(&world.model.requests()[1].all_text(), &["Much else.", "Which port?"]);
    assert_eq!(turn.of_type("side.completed")[0]["purpose"], "web_fetch");

    world.model.script([call(), Reply::error(400, "no"), Reply::says("Done.")]);
    session.run("Again.").await.answer();
    assert_says(&world.last_result(), false, &["Much else."]);
}

#[tokio::test]
async fn a_silent_server_ends_in_a_timeout_or_an_interrupt_and_a_crash_fetches_again() {
    let (mut world, site, mut session) = start().await;
    let call = Reply::calls("WebFetch", json!({ "url": site.url("/") }));
    world.model.script([call.clone()]);
    session.prompt("Go.").await;
    wait_until("the request", async || site.heads().len() == 1).await;
    session.call("session/interrupt", json!({})).await;
    assert_eq!(session.until("tool.completed").await["outcome"], "cancelled");
    session.until_turn_ends().await;

    world.model.script([call, Reply::says("Done.")]);
    session.prompt("Go.").await;
    wait_until("the request", async || site.heads().len() == 2).await;
    world.kill_daemon().await;
    site.serve("/", "text/plain", "At last.");
    world.start_daemon().await;
    world.attach(&session.id, session.last_seq).await.until_turn_ends().await.answer();
    assert_says(&world.last_result(), false, &["At last."]);

    world.env.insert("CLAUDED_WEB_TIMEOUT_MS".into(), "50".into());
    let mut session = session_allowing(&world, &["WebFetch(domain:127.0.0.1)"]).await;
    assert_says(&fetch(&world, &mut session, &site.url("/no")).await, true, &["more than 50ms"]);
}

#[tokio::test]
async fn no_cell_number_or_mark_of_a_page_changes_its_meaning() {
    let (world, site, mut session) = start().await;
    for (html, says) in [
        (
            "<table><tr><th>Name<td>Oak<tr><th>Age<td>30</table>",
            "| Name | Oak |\n| - | - |\n| Age | 30 |",
        ),
        (
            "<table><caption>Limits</caption><thead><tr><th colspan=2>Key<th>Value\
             <tbody><tr><th rowspan=2>wait<td>least<td>1<tr><td>a|b<td>30</table>",
            "Limits\n\n| Key |  | Value |\n| - | - | - |\n| wait | least | 1 |\n|  | a\\|b | 30 |",
        ),
        ("2<sup>32</sup> H<sub>2</sub>O <del>€10</del> €5", "2^(32) H_(2)O ~~€10~~ €5"),
        (
            "See<a href=mailto:a@example.invalid> us </a>now",
            "See [us](mailto:a@example.invalid) now",
        ),
        ("<input type=checkbox checked> done <input type=checkbox> open", "☑ done ☐ open"),
    ] {
        site.serve("/", "text/html", html);
        assert_says(&fetch(&world, &mut session, &site.url("/")).await, false, &[says]);
    }
}

#[tokio::test]
async fn a_prompt_without_spaces_picks_its_passage_too() {
    let (world, site, mut session) = start().await;
    let section = |number| {
        let topic =
            if number == 80 { "连接超时的默认值是 4711 秒。" } else { "别的。" };
        format!("# {number}\n\n{topic}{}\n\n", "平常的话。".repeat(80))
    };
    site.serve("/", "text/markdown", (0..100).map(section).collect::<String>());
    let input = json!({ "url": site.url("/"), "prompt": "连接超时的默认值是多少？" });
    assert_says(&world.use_tool(&mut session, "WebFetch", input).await, false, &["4711"]);
}
