//! Finds the selections that a rule leaves out, and takes one out of its file again.

use std::sync::Arc;

use super::expression;
use crate::query::Text;
use crate::query::tokens::listed;
use crate::yaml::{self, Node};
use crate::{Condition, Excluded, Named, RuleFile, Span, Splice};

/// The selections of which any one is enough to make `condition` false.
pub(crate) fn exclusions(condition: &Condition, file: &Arc<RuleFile>) -> Vec<Excluded> {
    let excluded = |named: &Arc<Named>| {
        let above = &file.text[comments_start(file, named.span.start)..file.line_start(named.span.start)];
        let line = &file.text[named.span.start..file.line_end(named.span.start)];
        let beside = line.split_once(" #").filter(|(key, _)| key.trim_end().ends_with(':')).map(|(_, text)| text);
        let lines: Vec<_> =
            above.lines().chain(beside).map(|line| line.trim().trim_start_matches('#').trim()).collect();
        let comment = Some(lines.join(" ")).filter(|comment| !comment.is_empty());
        Excluded { condition: Condition::Named(named.clone()), comment, file: file.clone(), span: named.span.clone() }
    };
    deciding(condition, false).into_iter().map(excluded).collect()
}

/// The selections that, when true, give `condition` the value `outcome`.
fn deciding(condition: &Condition, outcome: bool) -> Vec<&Arc<Named>> {
    let each = condition.children().iter().map(|part| deciding(part, outcome));
    match (condition, outcome) {
        (Condition::Named(named), true) => vec![named],
        (Condition::Not(inner), _) => deciding(inner, !outcome),
        (Condition::All(_), false) | (Condition::Any(_), true) => each.flatten().collect(),
        (Condition::All(_) | Condition::Any(_), _) => each
            .reduce(|common, next| {
                common.into_iter().filter(|one| next.iter().any(|other| Arc::ptr_eq(one, other))).collect()
            })
            .unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// Where the comment lines right above the key at `offset`, indented like it, begin.
pub(super) fn comments_start(file: &RuleFile, offset: usize) -> usize {
    let mut start = file.line_start(offset);
    let comment = format!("{}#", &file.text[start..offset]);
    while start > 0 && file.text[file.line_start(start - 1)..].starts_with(&comment) {
        start = file.line_start(start - 1);
    }
    start
}

/// The deletions that take out the selection at `span`, its comment, and its mentions in the condition.
pub(crate) fn remove(file: &Arc<RuleFile>, span: &Span) -> Option<Vec<Splice>> {
    let document = yaml::documents(&file.text).into_iter().find(|document| document.contains(&span.start))?;
    let root = yaml::parse(&file.text, &document).ok()??;
    let section = root.get("detection").or(root.get("filter"))?;
    let entries = section.entries();
    let position = entries.iter().position(|(key, _)| key.span.start == span.start)?;
    let name = entries[position].0.text()?;
    let mut cuts = vec![match (section.is_flow(), entries.get(position + 1)) {
        (true, Some((next, _))) => span.start..next.span.start,
        (true, None) => entries[position.checked_sub(1)?].1.span.end..span.end,
        (false, _) => {
            let above = file.text[..comments_start(file, span.start)].strip_suffix('\n')?;
            above.trim_end_matches('\r').len()..file.line_end(span.end)
        }
    }];

    let keys = || entries.iter().filter_map(|(key, _)| key.text()).filter(|key| !["condition", "rules"].contains(key));
    let selects_only_it = |pattern: &str| keys().filter(|key| expression::selects(pattern, key)).eq([name]);
    for condition in section.get("condition").map_or(&[][..], Node::items) {
        let text = Text::of(condition, file);
        let tokens = expression::tokens(&text.value);
        let start_of = |at: usize| tokens[at].as_ptr().addr() - text.value.as_ptr().addr();
        let is = |at: usize, words: &str| tokens.get(at).is_some_and(|token| listed(words, token));
        for last in 0..tokens.len() {
            let first = match last.checked_sub(2).filter(|_| is(last - 1, "of")) {
                Some(first) if selects_only_it(tokens[last]) => first,
                None if tokens[last] == name => last,
                _ => continue,
            };
            let first = first - usize::from(is(first.wrapping_sub(1), "not"));
            let in_file = |at: usize| text.in_file(&(start_of(at)..start_of(at) + tokens[at].len()));
            cuts.push(match first.checked_sub(2).filter(|_| is(first - 1, "and or")) {
                Some(before) => in_file(before).end..in_file(last).end,
                None if is(last + 1, "and or") && last + 2 < tokens.len() => {
                    in_file(first).start..in_file(last + 2).start
                }
                None => return None,
            });
        }
    }
    cuts.sort_by_key(|cut| cut.start);
    let apart = cuts.windows(2).all(|pair| pair[0].end <= pair[1].start);
    apart.then(|| cuts.into_iter().map(|span| Splice { span, text: String::new() }).collect())
}
