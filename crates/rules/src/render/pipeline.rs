//! pySigma's processing pipelines: where a team's SIEM keeps each log source, and what it calls the fields.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use squelch_records::LogSource;

use super::{Inexpressible, Result, refuse};
use crate::yaml::{self, Node, Value};
use crate::{Clause, Condition, Context, Fault, Part, RuleFile, Test, sigma};

/// The transformations of some pipeline files, in the order in which they apply.
#[derive(Debug, Default)]
pub struct Pipelines {
    items: Vec<Node<'static>>,
    variables: IndexMap<String, Vec<String>>,
}

/// A condition under the SIEM's names.
#[derive(Debug)]
pub struct Placed {
    /// With the conditions that the pipelines add.
    pub condition: Condition,
    /// The indices that a pipeline chose with `set_state`.
    pub indices: Vec<String>,
    /// Whether the pipelines said where the log source is. If not, the condition runs on every kind of event.
    pub is_located: bool,
}

impl Pipelines {
    /// Reads pipeline files. The error is a message with the file and line.
    pub fn load(paths: &[PathBuf]) -> std::result::Result<Pipelines, String> {
        let read = |path: &PathBuf| RuleFile::read(path).map_err(|error| error.to_string());
        Pipelines::parse(&paths.iter().map(read).collect::<std::result::Result<Vec<_>, _>>()?)
    }

    /// Like [`Pipelines::load`], for files that have been read.
    pub fn parse(files: &[Arc<RuleFile>]) -> std::result::Result<Pipelines, String> {
        let mut roots = Vec::new();
        for file in files {
            file.check_size().map_err(|error| format!("{}: {error}", file.path.display()))?;
            let root = yaml::parse(&file.text, &(0..file.text.len())).and_then(|root| {
                root.filter(|root| root.get("transformations").or(root.get("vars")).is_some()).ok_or_else(|| {
                    Fault::new(
                        "not-a-pipeline",
                        &(0..0),
                        "this is not a pySigma pipeline",
                        "it has no `transformations`",
                    )
                })
            });
            roots.push(root.map_err(|fault| fault.error_in(file).render(false))?);
        }
        roots.sort_by_key(|root| root.string("priority").and_then(|priority| priority.parse().ok()).unwrap_or(0));
        let mut pipelines = Pipelines::default();
        for root in &roots {
            pipelines.items.extend(list(root, "transformations").into_iter().map(|item| owned(item, &str::to_owned)));
            pipelines.variables.extend(root.get("vars").into_iter().flat_map(text_lists));
        }
        Ok(pipelines)
    }

    /// Adds the values of the placeholders that the pipelines fill in. The first to do so wins.
    pub fn add_placeholders(&self, placeholders: &mut IndexMap<String, Vec<String>>) {
        for item in &self.items {
            let (include, exclude) = (item.strings("include"), item.strings("exclude"));
            let values = match kind(item) {
                "value_placeholders" => self.variables.clone(),
                "wildcard_placeholders" => include.iter().map(|name| (name.clone(), vec!["*".to_owned()])).collect(),
                _ => continue,
            };
            for (name, values) in values {
                if (include.is_empty() || include.contains(&name)) && !exclude.contains(&name) {
                    placeholders.entry(name).or_insert(values);
                }
            }
        }
    }

    /// The log sources that the pipelines have a condition or an index for.
    pub fn logsources(&self) -> Vec<LogSource> {
        let placing = self.items.iter().filter(|item| matches!(kind(item), "add_condition" | "set_state"));
        let conditions = placing.flat_map(|item| list(item, "rule_conditions"));
        let sources = conditions.filter(|condition| kind(condition) == "logsource").map(logsource);
        IndexSet::<_>::from_iter(sources).into_iter().collect()
    }

    /// What the SIEM calls a field of rules for `logsource`.
    pub fn names_of(&self, logsource: &LogSource, field: &str) -> Result<Vec<String>> {
        let placed = self.apply(logsource, &Condition::has(field))?;
        // A clause keeps its label through every renaming, and those that pipelines add have their own.
        let own = placed.condition.clauses().filter(|(clause, _)| clause.label == field);
        Ok(own.filter_map(|(clause, _)| clause.field.clone()).collect())
    }

    /// Applies the transformations to a rule's condition. One that applies and is not supported is an error.
    pub fn apply(&self, logsource: &LogSource, condition: &Condition) -> Result<Placed> {
        let placed = Placed { condition: condition.simplified(), indices: Vec::new(), is_located: false };
        let mut state = State { placed, logsource: logsource.clone(), applied: Vec::new() };
        for item in &self.items {
            if holds(item, "rule", |condition| state.rule_condition(condition))? {
                state.transform(item)?;
                state.applied.extend(item.string("id"));
            }
        }
        Ok(state.placed)
    }
}

struct State {
    placed: Placed,
    logsource: LogSource,
    applied: Vec<String>,
}

impl State {
    fn rule_condition(&self, condition: &Node) -> Result<bool> {
        let text = |key| condition.string(key).unwrap_or_default();
        let mut clauses =
            self.placed.condition.clauses().filter(|(clause, _)| clause.field == condition.string("field"));
        Ok(match kind(condition) {
            "logsource" => logsource(condition).accepts(&self.logsource),
            "processing_item_applied" => self.applied.contains(&text("processing_item_id")),
            "contains_field" => clauses.next().is_some(),
            "contains_detection_item" => clauses
                .flat_map(|(clause, _)| &clause.tests)
                .any(|test| matches!(test, Test::Text(pattern) if pattern.parts() == [Part::Text(text("value"))])),
            "is_sigma_rule" => true,
            "is_sigma_correlation_rule" => false,
            other => return unsupported(other),
        })
    }

    fn transform(&mut self, item: &Node) -> Result<()> {
        let text = |key| item.string(key).unwrap_or_default();
        let mapping: Vec<_> = item.get("mapping").into_iter().flat_map(text_lists).collect();
        let condition = &self.placed.condition;
        self.placed.condition = match kind(item) {
            "field_name_mapping" => rename(condition, item, |field| {
                mapping.iter().find(|(from, _)| from == field).map(|(_, to)| to.clone())
            })?,
            "field_name_prefix_mapping" => rename(condition, item, |field| {
                let (rest, to) = mapping.iter().find_map(|(from, to)| Some((field.strip_prefix(from)?, to)))?;
                Some(to.iter().map(|prefix| format!("{prefix}{rest}")).collect())
            })?,
            "field_name_prefix" => rename(condition, item, |field| Some(vec![text("prefix") + field]))?,
            "field_name_suffix" => rename(condition, item, |field| Some(vec![field.to_owned() + &text("suffix")]))?,
            "add_condition" => {
                self.placed.is_located = true;
                Condition::All(vec![self.added_condition(item)?, condition.clone()]).simplified()
            }
            "drop_detection_item" => {
                let dropped = clauses_in_scope(condition, item)?;
                let kept = without(condition, &|clause| dropped.iter().any(|dropped| Arc::ptr_eq(dropped, clause)));
                kept.map_or_else(|| refuse("a pipeline drops every clause of the rule"), Ok)?
            }
            other => return self.leave_condition(other, item),
        };
        Ok(())
    }

    /// The transformations that do not change the condition.
    fn leave_condition(&mut self, kind: &str, item: &Node) -> Result<()> {
        let failure = || refuse(format!("a pipeline refuses the rule: {}", item.string("message").unwrap_or_default()));
        match kind {
            "change_logsource" => self.logsource = logsource(item),
            "set_state" if item.string("key").as_deref() == Some("index") => {
                (self.placed.indices, self.placed.is_located) = (item.strings("val"), true);
            }
            "rule_failure" => return failure(),
            // These concern output columns, or were applied when the rule was loaded.
            "set_state" | "add_field" | "remove_field" | "set_field" | "set_custom_attribute" => {}
            _ if kind.ends_with("_placeholders") => {}
            _ if kind != "nest" && clauses_in_scope(&self.placed.condition, item)?.is_empty() => {}
            "detection_item_failure" => return failure(),
            _ => return unsupported(kind),
        }
        Ok(())
    }

    fn added_condition(&self, item: &Node) -> Result<Condition> {
        let is_set = |key| item.get(key).and_then(Node::boolean) == Some(true);
        let fill = |text: &str| {
            self.logsource.attributes().filter(|_| is_set("template")).fold(text.to_owned(), |text, (name, value)| {
                text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
            })
        };
        let Some(conditions) = item.get("conditions") else { return refuse("an `add_condition` has no `conditions`") };
        let added = sigma::selection(&owned(conditions, &fill), &item.span, &Context::default())
            .map_err(|fault| Inexpressible(format!("an `add_condition` is broken: {}", fault.message)))?;
        Ok(if is_set("negated") { !added } else { added })
    }
}

/// Whether an item's `rule_conditions` or `field_name_conditions` hold.
fn holds(item: &Node, subject: &str, test: impl Fn(&Node) -> Result<bool>) -> Result<bool> {
    if item.get(&format!("{subject}_cond_expr")).is_some() {
        return unsupported(&format!("{subject}_cond_expr"));
    }
    let answers: Vec<bool> =
        list(item, &format!("{subject}_conditions")).into_iter().map(test).collect::<Result<_>>()?;
    let is_or = item.string(&format!("{subject}_cond_op")).as_deref() == Some("or");
    let negated = item.get(&format!("{subject}_cond_not")).and_then(Node::boolean) == Some(true);
    Ok(answers.is_empty() || negated != if is_or { answers.contains(&true) } else { !answers.contains(&false) })
}

fn in_scope(item: &Node, field: Option<&str>) -> Result<bool> {
    let in_scope = holds(item, "field_name", |condition| {
        let mut names = condition.strings("fields").into_iter();
        let listed = match (field, condition.string("mode").as_deref()) {
            (None, _) => false,
            (Some(field), Some("re")) => {
                let patterns = names.map(|name| crate::Regex::new(&format!("^(?:{name})")).map_err(Inexpressible));
                patterns.collect::<Result<Vec<_>>>()?.iter().any(|pattern| pattern.is_match(field))
            }
            (Some(field), _) => names.any(|name| name == field),
        };
        match kind(condition) {
            "include_fields" => Ok(listed),
            "exclude_fields" => Ok(!listed),
            other => unsupported(other),
        }
    })?;
    match list(item, "detection_item_conditions").first() {
        Some(condition) if in_scope => unsupported(kind(condition)),
        _ => Ok(in_scope),
    }
}

fn clauses_in_scope<'a>(condition: &'a Condition, item: &Node) -> Result<Vec<&'a Arc<Clause>>> {
    let chosen = |(clause, _): (&'a Arc<Clause>, bool)| {
        in_scope(item, clause.field.as_deref()).map(|chosen| chosen.then_some(clause)).transpose()
    };
    condition.clauses().filter_map(chosen).collect()
}

/// A field with several new names matches under any of them.
fn rename(condition: &Condition, item: &Node, new_names: impl Fn(&str) -> Option<Vec<String>>) -> Result<Condition> {
    let names = |field: &str| match new_names(field) {
        Some(names) if in_scope(item, Some(field))? => Ok(names),
        _ => Ok(vec![field.to_owned()]),
    };
    condition.map_clauses(|clause| {
        let mut tests = Vec::new();
        for test in &clause.tests {
            match *test {
                Test::Field { ref other, position, cased } => {
                    tests.extend(names(other)?.into_iter().map(|other| Test::Field { other, position, cased }));
                }
                _ => tests.push(test.clone()),
            }
        }
        let named = |field| {
            Clause { field, tests: tests.clone(), label: clause.label.clone(), span: 0..0, role: clause.role }.into()
        };
        Ok(match &clause.field {
            Some(field) => Condition::any(names(field)?.into_iter().map(Some).map(named).collect()),
            None => named(None),
        })
    })
}

/// `condition` as if the dropped clauses had never been written, or `None` if nothing is left.
fn without(condition: &Condition, dropped: &dyn Fn(&Arc<Clause>) -> bool) -> Option<Condition> {
    if condition.children().is_empty() {
        return (!matches!(condition, Condition::Clause(clause) if dropped(clause))).then(|| condition.clone());
    }
    let parts: Vec<_> = condition.children().iter().filter_map(|part| without(part, dropped)).collect();
    (!parts.is_empty()).then(|| match condition {
        Condition::Any(_) => Condition::any(parts),
        Condition::Not(_) => !Condition::all(parts),
        _ => Condition::all(parts),
    })
}

fn unsupported<T>(what: &str) -> Result<T> {
    refuse(format!("a pipeline uses `{what}` on this rule, which is not supported"))
}

fn kind<'a>(node: &'a Node) -> &'a str {
    node.get("type").and_then(Node::text).unwrap_or_default()
}

/// pySigma takes conditions as a list, or as a map from names to them.
fn list<'a, 'b>(node: &'a Node<'b>, key: &str) -> Vec<&'a Node<'b>> {
    match node.get(key) {
        Some(map) if map.is_map() => map.entries().iter().map(|(_, value)| value).collect(),
        other => other.into_iter().flat_map(Node::items).collect(),
    }
}

fn text_lists(map: &Node) -> Vec<(String, Vec<String>)> {
    map.entries().iter().filter_map(|(key, _)| key.text()).map(|key| (key.to_owned(), map.strings(key))).collect()
}

fn logsource(node: &Node) -> LogSource {
    LogSource { product: node.string("product"), category: node.string("category"), service: node.string("service") }
}

/// A copy that outlives its file, with `fill` applied to every scalar.
fn owned(node: &Node, fill: &dyn Fn(&str) -> String) -> Node<'static> {
    let value = match &node.value {
        Value::Scalar { text, style } => Value::Scalar { text: fill(text).into(), style: *style },
        Value::List { items, flow } => {
            Value::List { items: items.iter().map(|item| owned(item, fill)).collect(), flow: *flow }
        }
        Value::Map { entries, flow } => {
            let entries = entries.iter().map(|(key, value)| (owned(key, fill), owned(value, fill))).collect();
            Value::Map { entries, flow: *flow }
        }
    };
    Node { span: node.span.clone(), value }
}
