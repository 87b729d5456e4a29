//! `powershel.exe` matches nothing. It is only a warning, since rules also hunt for look-alike names.

use std::collections::BTreeSet;

use squelch_rules::{Diagnostic, Fault, Part, Test};

use super::{Subject, slip_for};

/// Shorter words are often one keystroke from another real one.
const MIN_PROGRAM: usize = 6;
const MIN_WORD: usize = 7;

pub(super) fn check(subject: &Subject) -> Vec<Diagnostic> {
    let mut findings = Vec::new();
    for (clause, _) in subject.written.clauses() {
        let texts = clause.tests.iter().flat_map(|test| match test {
            Test::Text(pattern) => {
                let text = |part: &Part| if let Part::Text(text) = part { Some(text.clone()) } else { None };
                pattern.folded_parts().iter().filter_map(text).collect()
            }
            Test::Regex(regex) => vec![without_escapes(regex.source())],
            _ => Vec::new(),
        });
        for text in texts {
            for token in text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c)) {
                let Some((word, meant)) = misspelt(subject, token) else { continue };
                let (message, hint) = (format!("`{word}` looks misspelt"), format!("did you mean `{meant}`?"));
                let fault = Fault::new("misspelling", &subject.locate(word, &clause.span), message, hint);
                findings.push(subject.finding(false, fault));
            }
        }
    }
    findings
}

/// So that the `b` of `\bwhoami\.exe` is not read as part of the name.
fn without_escapes(source: &str) -> String {
    let pieces = source.split(r"\\").map(|piece| {
        let piece = piece.replace(r"\.", ".").to_lowercase();
        let mut parts = piece.split('\\');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |text, part| text + " " + part.get(1..).unwrap_or_default())
    });
    pieces.collect::<Vec<_>>().join(" ")
}

fn misspelt<'a>(subject: &'a Subject, token: &'a str) -> Option<(&'a str, &'a str)> {
    let (programs, words) = (&subject.catalog.programs, &subject.catalog.words);
    let program = token.strip_suffix(".exe");
    let word = program.unwrap_or(token).trim_matches(['-', '.', '_']);
    if word.len() < program.map_or(MIN_WORD, |_| MIN_PROGRAM) || programs.contains(word) || words.contains(word) {
        return None;
    }
    let known = [Some(programs), program.is_none().then_some(words)].into_iter().flatten().flat_map(BTreeSet::iter);
    // One slip leaves one end as it is, which spares most comparisons.
    let known = known
        .map(String::as_str)
        .filter(|known| known.bytes().next() == word.bytes().next() || known.bytes().last() == word.bytes().last());
    let meant = slip_for(word, known, 1)?;
    // Rules cut words short on purpose, PowerShell takes any start of a flag, and a plural is another word.
    let is_cut = meant.ends_with(word) || program.is_none() && (meant.starts_with(word) || word.starts_with(meant));
    // As in `cmd /cwhoami`.
    let follows_flag = program.is_none() && word.ends_with(meant) && !meant.starts_with(&word[..1]);
    (!is_cut && !follows_flag).then_some((word, meant))
}
