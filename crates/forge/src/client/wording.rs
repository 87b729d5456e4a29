//! Makes titles, commit messages and bodies safe to send, and short enough.

use crate::markdown::{indent_commands, visible_lines};

const MAX_TITLE_CHARS: usize = 200;
const MAX_MESSAGE_CHARS: usize = 4_000;
const CUT_NOTICE: &str = "\n*Cut to fit the forge's size limit.*\n";

/// One line. A squash merge makes it a commit message, so the same rules apply.
pub(super) fn title(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    shorten(&disarm(if line.is_empty() { "Tune a rule" } else { &line }), MAX_TITLE_CHARS)
}

/// The first line as a title, and the rest after a blank line.
pub(super) fn commit_message(text: &str) -> String {
    match text.trim().split_once('\n') {
        Some((subject, rest)) => format!("{}\n\n{}", title(subject), shorten(&disarm(rest.trim()), MAX_MESSAGE_CHARS)),
        None => title(text),
    }
}

/// Markdown that runs no quick action, closes no issue and fits in `max_bytes`.
pub(super) fn body(markdown: &str, max_bytes: usize) -> String {
    let body = indent_commands(&quote_closing_keywords(&visible_lines(markdown)));
    if body.len() <= max_bytes {
        return body;
    }
    // Only whole lines are kept: half of one could leave inline code open, and its content live.
    let (mut kept, mut fence) = (0, None);
    for line in body.split_inclusive('\n') {
        let next = fence_after(line, fence);
        if kept + line.len() + next.map_or(0, str::len) + 1 + CUT_NOTICE.len() > max_bytes {
            break;
        }
        (kept, fence) = (kept + line.len(), next);
    }
    format!("{}{}\n{CUT_NOTICE}", &body[..kept], fence.unwrap_or_default())
}

/// The fence that is open after `line`, with its indentation.
fn fence_after<'a>(line: &'a str, open: Option<&'a str>) -> Option<&'a str> {
    let Some(found) = regex!("^ {0,3}(`{3,}|~{3,})").find(line) else { return open };
    let (fence, rest) = line.split_at(found.end());
    match open {
        Some(open) if fence.trim().starts_with(open.trim()) && rest.trim_matches([' ', '\t', '\n']).is_empty() => None,
        None if !(fence.ends_with('`') && rest.contains('`')) => Some(fence),
        _ => open,
    }
}

/// Plain text has no escapes, so each sign that a forge acts on gives way to one that looks like it.
fn disarm(text: &str) -> String {
    let text = quote_closing_keywords(&visible_lines(text));
    let text = text.replace('@', "＠").replace('#', "＃").replace('[', "(").replace(']', ")").replace("://", "[:]//");
    let text = regex!(r"!(\d)").replace_all(&text, "！$1");
    // Trailers such as `skip-checks:` and `Co-authored-by:`.
    let text = regex!(r"(?m)^(\s*\w+(?:-\w+)+\s*):").replace_all(&text, "$1：");
    indent_commands(&text)
}

/// Quotes the verb in `Fixes #12`. A forge may look for these in the raw text, code included.
fn quote_closing_keywords(text: &str) -> String {
    let closing = regex!(
        r"(?ix) \b ( (?:clos|resolv) (?:e[sd]?|ing) | fix (?:e[sd]|ing)? | (?:implement|reopen) (?:s|ed|ing)? )
            ( (?: :\s* | \s+ ) (?:issues?\s+)? (?: [\w./-]*[\#!]\d | https?:// | [a-z]\w*-\d ) )"
    );
    closing.replace_all(text, r#""$1"$2"#).into_owned()
}

fn shorten(text: &str, max_chars: usize) -> String {
    if text.chars().count() <= max_chars {
        return text.to_owned();
    }
    text.chars().take(max_chars - 1).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use pulldown_cmark::{Event, Parser};

    use super::*;
    use crate::markdown::{block, code};

    #[test]
    fn titles_and_messages_trigger_nothing() {
        assert_eq!(title("Tune\r\n@all [skip ci] fixes #1, !2"), r#"Tune ＠all (skip ci) "fixes" ＃1, ！2"#);
        assert_eq!(title("Closes: GH-7 https://x.test/1"), r#""Closes": GH-7 https[:]//x.test/1"#);
        assert_eq!(title("Fix the backup rule (CVE-2021-1675)"), "Fix the backup rule (CVE-2021-1675)");
        assert_eq!(title(&"é".repeat(999)).chars().count(), MAX_TITLE_CHARS);
        assert_eq!(
            commit_message("Tune\nWhy.\n/close\nskip-checks: true"),
            "Tune\n\nWhy.\n /close\nskip-checks： true"
        );
    }

    #[test]
    fn a_body_runs_no_action_and_closes_no_issue() {
        assert_eq!(body("a\r\n/merge\n\r/close\n`Closes a/b#1`", 99), "a\n /merge\n\\r/close\n`\"Closes\" a/b#1`");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_cut_leaves_no_code_open(parts in prop::collection::vec("[`~\n @é]{0,30}", 1..9), limit in 50..300usize) {
            let whole: String = parts.iter().flat_map(|part| [block("", part), code(part), "\n\n".into()]).collect();
            let cut = body(&whole, limit);
            prop_assert!(cut.len() <= limit);
            if cut != whole {
                let last = Parser::new(&cut).filter(|event| matches!(event, Event::Text(_))).last();
                prop_assert_eq!(last, Some(Event::Text(CUT_NOTICE.trim_matches(['\n', '*']).into())));
            }
        }
    }
}
