//! Writes exclusions into a rule in its own style, or into a filter of their own.

use std::sync::Arc;

use squelch_records::{LogSource, digest, printable};

use super::{expression, values};
use crate::yaml::{self, Node, Style, Value};
use crate::{Exclusion, Filter, Matcher, Rule, RuleFile, Splice, Term};

/// The insertions that make `rule` leave out `exclusions`.
pub(crate) fn exclude(rule: &Rule, exclusions: &[Exclusion]) -> Result<Vec<Splice>, String> {
    let file = &*rule.file;
    let root = yaml::document_at(&file.text, rule.span.start).ok_or("the rule no longer parses")?;
    let detection = root.get("detection").ok_or("the rule has no detection to edit")?;
    let (condition_key, conditions) = detection.entry("condition").ok_or("the rule has no condition")?;

    let texts: Vec<_> = conditions.items().iter().filter_map(Node::text).collect();
    let naming = Naming::choose(detection, &texts, exclusions)?;
    let layout = Layout::of(detection, file);
    let selections: Vec<_> =
        naming.names.iter().zip(exclusions).map(|(name, exclusion)| layout.selection(name, exclusion)).collect();

    let mut splices = Vec::new();
    if detection.is_flow() {
        splices.push(Splice::insert(condition_key.span.start, selections.concat().concat()));
    } else {
        // Above the condition if that comes last, and above any comment that introduces it.
        let last = detection.entries().last().filter(|(key, _)| key.span != condition_key.span);
        let at = last.map_or(super::remove::comments_start(file, condition_key.span.start), |(key, value)| {
            file.line_end(value.span.end.max(key.span.end))
        });
        let line_break = file.line_break(at);
        let lines = selections.concat().join(line_break);
        splices
            .push(Splice::insert(at, if last.is_some() { format!("{line_break}{lines}") } else { lines + line_break }));
    }
    let Some(operand) = naming.operand else { return Ok(splices) };
    let around = |condition: &Node| {
        let is_or = |token: &&str| token.eq_ignore_ascii_case("or");
        let bracket = top_level(condition.text().unwrap_or_default()).iter().any(is_or);
        if bracket { ("(", format!(") and not {operand}")) } else { ("", format!(" and not {operand}")) }
    };
    let spelled_out = |condition: &Node| {
        let (before, after) = around(condition);
        yaml::quote(&format!("{before}{}{after}", condition.text().unwrap_or_default().trim()), layout.quotes)
    };
    // An alias gives way to its text, since others may share the anchor.
    let is_alias = |node: &Node| file.text[node.span.clone()].starts_with('*');
    if is_alias(conditions) && conditions.text().is_none() {
        let text = format!("[{}]", Vec::from_iter(conditions.items().iter().map(spelled_out)).join(", "));
        splices.push(Splice { span: conditions.span.clone(), text });
        return Ok(splices);
    }
    for condition in conditions.items() {
        if is_alias(condition) {
            splices.push(Splice { span: condition.span.clone(), text: spelled_out(condition) });
            continue;
        }
        let quoted = matches!(condition.value, Value::Scalar { style: Style::SingleQuoted | Style::DoubleQuoted, .. });
        let end = condition.span.end - usize::from(quoted);
        let start = end - file.text[condition.span.start + usize::from(quoted)..end].trim_start().len();
        let (before, after) = around(condition);
        // First in the list, so that it precedes selections inserted at the same place.
        splices.insert(0, Splice::insert(end, after));
        splices.push(Splice::insert(start, before));
    }
    Ok(splices)
}

/// An id in the form that Sigma asks for, the same for the same `parts`.
pub fn uuid(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let id = digest(parts);
    format!("{}-{}-4{}-8{}-{}", &id[..8], &id[8..12], &id[13..16], &id[17..20], &id[20..])
}

/// The text of a Sigma filter that leaves `exclusions` out of `rules`.
pub fn filter_file(title: &str, rules: &[&Rule], exclusions: &[Exclusion]) -> String {
    let layout = Layout {
        margin: "    ".into(),
        step: "    ".into(),
        list_step: "    ".into(),
        quotes: Style::SingleQuoted,
        flow: false,
    };
    let names = unique_names("selection_", exclusions, &[]);
    let quote = |text: &str| yaml::quote(text, Style::SingleQuoted);
    let keys = rules.iter().map(|rule| rule.key().to_owned());
    let id = uuid(keys.chain(exclusions.iter().flat_map(|exclusion| &exclusion.terms).map(Term::to_string)));
    let mut lines = vec![format!("title: {}", quote(title)), format!("id: {id}"), "logsource:".to_owned()];
    let shared =
        |attribute: &(&str, &str)| rules.iter().all(|rule| rule.logsource.attributes().any(|own| own == *attribute));
    let logsource = rules.first().map(|rule| &rule.logsource).into_iter().flat_map(LogSource::attributes);
    let attributes: Vec<_> =
        logsource.filter(shared).map(|(name, value)| format!("    {name}: {}", quote(value))).collect();
    lines.extend(if attributes.is_empty() {
        vec!["    definition: 'The sources of the listed rules'".into()]
    } else {
        attributes
    });
    lines.extend(["filter:", "    rules:"].map(String::from));
    lines.extend(rules.iter().map(|rule| format!("        - {}  # {}", quote(rule.key()), printable(&rule.title))));
    lines.extend(names.iter().zip(exclusions).flat_map(|(name, exclusion)| layout.selection(name, exclusion)));
    // Spelled out, because pySigma renames a filter's selections and older releases miss them in patterns.
    lines.push(format!("    condition: not {}\n", names.join(" and not ")));
    lines.join("\n")
}

/// The filter's file with the filter commented out, start marker and all, for when its last exclusion goes.
pub fn retire(filter: &Filter) -> Arc<RuleFile> {
    let file = &filter.file;
    let documents = yaml::documents(&file.text);
    let own = documents.iter().position(|document| document.contains(&filter.span.start)).unwrap_or(0);
    let (mut at, mut splices) = (documents[own].start, Vec::new());
    for line in file.text[documents[own].clone()].split_inclusive('\n') {
        splices.push(Splice::insert(at, "# "));
        at += line.len();
    }
    file.edited(&splices)
}

/// The tokens of a condition that stand outside all brackets.
fn top_level(condition: &str) -> Vec<&str> {
    let mut depth = 0;
    let outside = |token: &&str| {
        depth += i32::from(*token == "(") - i32::from(*token == ")");
        depth == 0
    };
    expression::tokens(condition).into_iter().filter(outside).collect()
}

fn unique_names(prefix: &str, exclusions: &[Exclusion], taken: &[&str]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for exclusion in exclusions {
        let words = exclusion.name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let stem = format!("{prefix}{}", words.collect::<Vec<_>>().join("_").to_ascii_lowercase());
        let mut numbered = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}_{number}") });
        names.extend(numbered.find(|name| !names.contains(name) && !taken.contains(&name.as_str())));
    }
    names
}

/// What the new selections are called, and what the condition must gain to leave them out.
struct Naming {
    names: Vec<String>,
    operand: Option<String>,
}

impl Naming {
    fn choose(detection: &Node, conditions: &[&str], exclusions: &[Exclusion]) -> Result<Naming, String> {
        let taken: Vec<_> = detection.entries().iter().filter_map(|(key, _)| key.text()).collect();
        let tokens: Vec<_> = conditions.iter().flat_map(|condition| expression::tokens(condition)).collect();
        let patterns: Vec<_> =
            tokens.windows(2).filter(|pair| pair[0].eq_ignore_ascii_case("of")).map(|pair| pair[1]).collect();
        let uses = |names: &[String]| {
            names.iter().map(|name| patterns.iter().filter(|pattern| expression::selects(pattern, name)).count()).max()
        };

        // A rule that already has `and not 1 of filter_*` needs only the selections.
        if let [condition] = conditions
            && let top = top_level(condition)
            && !top.iter().any(|token| token.eq_ignore_ascii_case("or"))
        {
            let negated = top.split(|token| *token == "and").filter_map(|operand| match operand {
                ["not", "1", "of", pattern] => {
                    pattern.strip_suffix('*').filter(|prefix| !prefix.is_empty() && !prefix.contains(['*', '?']))
                }
                _ => None,
            });
            // SigmaHQ keeps what depends on the environment under `filter_optional_`.
            if let Some(prefix) = negated.max_by_key(|prefix| prefix.contains("optional")) {
                let names = unique_names(&format!("{}_", prefix.trim_end_matches('_')), exclusions, &taken);
                if uses(&names) == Some(1) {
                    return Ok(Naming { names, operand: None });
                }
            }
        }
        for prefix in ["filter_", "filter_tuned_", "tuned_", "_filter_"] {
            let names = unique_names(prefix, exclusions, &taken);
            if uses(&names) == Some(0) && !taken.iter().any(|name| name.starts_with(prefix)) {
                return Ok(Naming { names, operand: Some(format!("1 of {prefix}*")) });
            }
        }
        let names = unique_names("_tuned_", exclusions, &taken);
        let operand = Some(names.join(" and not "));
        (uses(&names) == Some(0))
            .then_some(Naming { names, operand })
            .ok_or_else(|| "the condition would take in any new selection".into())
    }
}

/// How a rule's author indents and quotes.
struct Layout {
    margin: String,
    step: String,
    list_step: String,
    quotes: Style,
    flow: bool,
}

impl Layout {
    fn of(detection: &Node, file: &RuleFile) -> Layout {
        let column = |node: &Node| node.span.start - file.line_start(node.span.start);
        let indentation = |node: &Node| {
            file.text[file.line_start(node.span.start)..].bytes().take_while(|&byte| byte == b' ').count()
        };
        let selections = detection.entries();
        let margin = selections.first().map_or(4, |(key, _)| column(key));
        let fields: Vec<_> =
            selections.iter().flat_map(|(_, selection)| selection.items()).flat_map(Node::entries).collect();
        let first_field = selections
            .iter()
            .filter(|(_, selection)| !selection.is_flow())
            .find_map(|(_, selection)| selection.entries().first());
        let step = first_field
            .and_then(|(key, _)| column(key).checked_sub(margin))
            .filter(|&step| step > 0)
            .unwrap_or(margin.max(2));
        let list_step = fields.iter().copied().chain(selections).find_map(|(key, value)| match &value.value {
            Value::List { items, flow: false } => indentation(items.first()?).checked_sub(column(key)),
            _ => None,
        });
        let values = || fields.iter().flat_map(|(_, value)| value.items());
        let count = |wanted| {
            values().filter(|value| matches!(value.value, Value::Scalar { style, .. } if style == wanted)).count()
        };
        let quotes = if count(Style::DoubleQuoted) > count(Style::SingleQuoted) {
            Style::DoubleQuoted
        } else {
            Style::SingleQuoted
        };
        let spaces = |count| " ".repeat(count);
        Layout {
            margin: spaces(margin),
            step: spaces(step),
            list_step: spaces(list_step.unwrap_or(step)),
            quotes,
            flow: detection.is_flow(),
        }
    }

    fn selection(&self, name: &str, exclusion: &Exclusion) -> Vec<String> {
        let Layout { margin, step, list_step, .. } = self;
        let terms = exclusion.terms.iter().map(|term| self.term(term));
        if self.flow {
            let entries: Vec<_> = terms.map(|(key, values)| format!("{key}: [{}]", values.join(", "))).collect();
            return vec![format!("{}: {{{}}}, ", yaml::quote(name, self.quotes), entries.join(", "))];
        }
        let comment = (!exclusion.comment.is_empty()).then(|| format!("{margin}# {}", printable(&exclusion.comment)));
        let mut lines: Vec<_> = comment.into_iter().chain([format!("{margin}{name}:")]).collect();
        for (key, values) in terms {
            if let [value] = &values[..] {
                lines.push(format!("{margin}{step}{key}: {value}"));
            } else {
                lines.push(format!("{margin}{step}{key}:"));
                lines.extend(values.iter().map(|value| format!("{margin}{step}{list_step}- {value}")));
            }
        }
        lines
    }

    fn term(&self, term: &Term) -> (String, Vec<String>) {
        let modifier = match term.matcher {
            Matcher::Equals => "",
            Matcher::StartsWith => "|startswith",
            Matcher::Contains => "|contains",
            Matcher::Regex => "|re|i",
            Matcher::Cidr => "|cidr",
        };
        let key = format!("{}{modifier}", term.field);
        let is_plain =
            key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_alphanumeric() || "_.-|".contains(c));
        let value = |value: &String| match term.matcher {
            Matcher::Equals if value.parse::<u32>().is_ok_and(|number| number.to_string() == *value) => value.clone(),
            Matcher::Regex | Matcher::Cidr => yaml::quote(value, self.quotes),
            _ => yaml::quote(&values::escape(value), self.quotes),
        };
        (
            if is_plain && !self.flow { key } else { yaml::quote(&key, self.quotes) },
            term.values.iter().map(value).collect(),
        )
    }
}
