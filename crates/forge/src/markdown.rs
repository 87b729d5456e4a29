//! Puts untrusted text into a merge request so that it stays text.
//!
//! Backslash escapes are not enough, because forges look for mentions and references after rendering. They all leave
//! code alone, so whatever is more than a plain word is set as code. That also keeps it exact when copied.

/// Prose on one line, safe in a paragraph, heading, list item or table cell. Put a space between two results.
pub fn text(untrusted: &str) -> String {
    let words = untrusted.split_whitespace().enumerate().map(|(index, word)| {
        let starts_list = index == 0 && regex!(r"^(\d+[.)]|-)$").is_match(word);
        if is_plain(word) && !starts_list { word.to_owned() } else { code(word) }
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Inline code, safe wherever [`text`] is. Line breaks and invisible characters are spelled out, as in `\n`.
pub fn code(untrusted: &str) -> String {
    // A pipe ends a table cell even inside code, and an escape there would show outside tables. So split the span.
    reveal(untrusted, &[]).split('|').map(span).collect::<Vec<_>>().join(r"\|")
}

/// A fenced block that ends with a line break. Place it at the start of a line, outside lists and quotes.
pub fn block(language: &str, untrusted: &str) -> String {
    let language: String = language.chars().filter(char::is_ascii_alphanumeric).collect();
    let content = indent_commands(&visible_lines(untrusted));
    let fence = "`".repeat(longest_backtick_run(&content).max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}\n", content.strip_suffix('\n').unwrap_or(&content))
}

/// Keeps lines and tabs, and spells out every other invisible character.
pub(crate) fn visible_lines(text: &str) -> String {
    reveal(&text.replace("\r\n", "\n"), &["\n", "\t"])
}

/// GitLab and chat bots act on `/command` and `>>>` at the start of a line, and not all of them respect fences.
pub(crate) fn indent_commands(text: &str) -> String {
    regex!("(?m)^(/|>>>)").replace_all(text, " $1").into_owned()
}

/// A word or number with ordinary punctuation around it, unless it could be a commit's id.
fn is_plain(word: &str) -> bool {
    let plain = regex!(r#"^(-|[("']*([\pL\pN]+|\pL+([-'/]\pL+)+|\d+([-.,:]\d+)+)[%)"'.,:;?]*)$"#);
    plain.is_match(word) && !regex!("[0-9a-fA-F]{7}").is_match(word)
}

fn span(content: &str) -> String {
    if content.is_empty() {
        return String::new();
    }
    let ticks = "`".repeat(longest_backtick_run(content) + 1);
    // Renderers drop one space from each end, unless there is nothing else.
    let at_risk = content.starts_with(['`', ' ']) || content.ends_with(['`', ' ']);
    let pad = if at_risk && content.contains(|c| c != ' ') { " " } else { "" };
    format!("{ticks}{pad}{content}{pad}{ticks}")
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

/// Spells out control, direction and zero-width characters, which could hide text from a reviewer or reorder it.
fn reveal(text: &str, kept: &[&str]) -> String {
    let invisible = regex!(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]");
    let spell = |found: &regex::Captures| match &found[0] {
        character if kept.contains(&character) => character.to_owned(),
        character => character.escape_default().to_string(),
    };
    invisible.replace_all(text, spell).into_owned()
}
