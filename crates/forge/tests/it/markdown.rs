use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use pulldown_cmark::{Event, Options, Parser, Tag};
use squelch_forge::markdown::{block, code, text};

const PIECES: &[&str] = &[
    "`",
    "```",
    "~~~",
    "|",
    "\\",
    " ",
    "    ",
    "\n",
    "\n\n",
    "\r",
    "\t",
    "a",
    "é",
    "1.",
    "1",
    "-",
    "---",
    "*",
    "_",
    "(",
    ")",
    ":",
    ".",
    "'",
    "#",
    "#1",
    "!1",
    "@all",
    "/",
    "/merge",
    ">",
    ">>>",
    "<b>",
    "<!--",
    "&amp;",
    "$",
    "![x](y)",
    "[x]",
    "https://x.test",
    "www.x.test",
    "GH-1",
    ":+1:",
    "\u{202e}",
    "\u{200b}",
    "\u{2028}",
    "\0",
    "\x1b",
];

fn hostile() -> impl Strategy<Value = String> {
    prop::collection::vec(select(PIECES), 0..12).prop_map(|pieces| pieces.concat())
}

/// A rendered document: its elements, the text outside inline code, and all of the text.
fn render(markdown: &str) -> (Vec<String>, String, String) {
    let (mut elements, mut live, mut all) = (Vec::new(), String::new(), String::new());
    let extensions = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_MATH;
    for event in Parser::new_ext(markdown, extensions) {
        match event {
            Event::Text(text) => [&mut live, &mut all].into_iter().for_each(|sink| sink.push_str(&text)),
            Event::Code(text) => {
                live.push(' ');
                all.push_str(&text);
            }
            Event::End(_) => {}
            Event::Start(Tag::CodeBlock(_)) => elements.push("CodeBlock".into()),
            other => elements.push(format!("{other:?}")),
        }
    }
    (elements, live, all)
}

fn has_invisible(text: &str) -> bool {
    text.contains(['\r', '\0', '\x1b', '\u{202e}', '\u{200b}', '\u{2028}'])
}

#[test]
fn prose_stays_readable() {
    assert_eq!(text("Backup job (nightly), 93% of 1,204 alerts."), "Backup job (nightly), 93% of 1,204 alerts.");
    assert_eq!(text("ask @all\nabout cmd.exe, #1 or deadbeef"), "ask `@all` about `cmd.exe,` `#1` or `deadbeef`");
    assert_eq!(code("a`b|c\n\u{202e}"), r"``a`b``\|`c\n\u{202e}`");
    assert_eq!(block("yaml\n", "a\r\n```\n/merge\n"), "````yaml\na\n```\n /merge\n````\n");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn inline_text_adds_no_element_and_no_reference(input in hostile()) {
        for output in [text(&input), code(&input)] {
            prop_assert!(!has_invisible(&output) && !output.contains('\n') && !output.starts_with('/'));
            for page in ["{} end", "| a | b |\n|---|---|\n| {} | end |", "- {} end", "## {} end"] {
                let (elements, live, _) = render(&page.replace("{}", &output));
                prop_assert_eq!(elements, render(&page.replace("{}", "x")).0);
                prop_assert!(live.ends_with("end") && !live.contains(['@', '#', '!', '~', '&', '$', '<', '[', '`']));
                prop_assert!(["://", "www.", "GH-1", ":+1:"].iter().all(|trigger| !live.contains(trigger)));
            }
        }
    }

    #[test]
    fn inline_code_shows_exactly_what_it_was_given(input in r"[a `|\\*<]{0,12}") {
        for page in ["x {} x", "| x {} x |\n|---|"] {
            prop_assert_eq!(render(&page.replace("{}", &code(&input))).2, format!("x {input} x"));
        }
    }

    #[test]
    fn a_block_cannot_be_closed_from_inside(language in hostile(), input in hostile()) {
        let output = block(&language, &input);
        prop_assert!(!has_invisible(&output) && output.lines().all(|line| !line.starts_with('/')));
        prop_assert_eq!(render(&format!("{output}end")).0, ["CodeBlock", "Start(Paragraph)"]);
    }
}
