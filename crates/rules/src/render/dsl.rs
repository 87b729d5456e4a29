//! The query DSL of OpenSearch and Elasticsearch. Values only ever become JSON strings, never query syntax.

use serde_json::{Value, json};

use super::{Result, lucene, not_understood, refuse, tests_with_padding};
use crate::{Clause, Comparison, Condition, Part, Pattern, Position, Test};

/// With more patterns than this, a clause's literals are packed into regular expressions. Each query on a field
/// walks all its terms, and servers allow only 1,024 of them.
const MAX_SEPARATE_PATTERNS: usize = 8;
/// Under the servers' default `index.max_regex_length` of 1,000.
const MAX_PACKED_CHARS: usize = 990;
/// The default of 10,000 is too little for `.{1000,}`.
const MAX_EFFORT: usize = 200_000;

const COMPARE_FIELDS: &str = "if (!doc.containsKey(params.a) || !doc.containsKey(params.b)) return false; \
    for (x in doc[params.a]) for (y in doc[params.b]) { \
    String a = params.cased ? x : x.toLowerCase(Locale.ROOT); String b = params.cased ? y : y.toLowerCase(Locale.ROOT); \
    if (params.at == 'Whole' ? a.equals(b) : params.at == 'Start' ? a.startsWith(b) \
    : params.at == 'End' ? a.endsWith(b) : a.contains(b)) return true; } return false;";

/// The names under which an index keeps one field, by what each can be asked.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// Whole, unanalysed text.
    pub keyword: Option<String>,
    /// A number.
    pub number: Option<String>,
    /// An IP address.
    pub address: Option<String>,
    /// True or false.
    pub boolean: Option<String>,
}

impl Storage {
    /// For when there is no index to ask: the field is taken to have the type that each test needs.
    pub fn assumed(field: &str) -> Storage {
        let name = Some(field.to_owned());
        Storage { keyword: name.clone(), number: name.clone(), address: name, boolean: None }
    }
}

/// `condition` as a query. `storage` gives `None` for a field that no event has. Keywords are looked for in
/// `all_values`, a field that holds a copy of every value.
pub fn dsl(
    condition: &Condition,
    storage: &dyn Fn(&str) -> Option<Storage>,
    all_values: Option<&str>,
) -> Result<Value> {
    Renderer { storage, all_values }.condition(&condition.simplified())
}

struct Renderer<'a> {
    storage: &'a dyn Fn(&str) -> Option<Storage>,
    all_values: Option<&'a str>,
}

fn any(mut queries: Vec<Value>) -> Value {
    match queries.len() {
        0 => json!({"match_none": {}}),
        1 => queries.remove(0),
        _ => json!({"bool": {"should": queries, "minimum_should_match": 1}}),
    }
}

fn not(query: Value) -> Value {
    json!({"bool": {"must_not": query}})
}

fn text_query(kind: &str, field: &str, value: String, cased: bool) -> Value {
    let mut options = json!({"value": value});
    if !cased && value.contains(|c: char| c.is_ascii_alphabetic()) {
        options["case_insensitive"] = true.into();
    }
    if kind == "regexp" {
        options["max_determinized_states"] = MAX_EFFORT.into();
    }
    json!({kind: {field: options}})
}

impl Renderer<'_> {
    fn condition(&self, condition: &Condition) -> Result<Value> {
        let each = |parts: &[Condition]| parts.iter().map(|part| self.condition(part)).collect::<Result<Vec<_>>>();
        Ok(match condition {
            Condition::All(parts) if parts.is_empty() => json!({"match_all": {}}),
            Condition::All(parts) => json!({"bool": {"filter": each(parts)?}}),
            Condition::Any(parts) => any(each(parts)?),
            Condition::Not(inner) => not(self.condition(inner)?),
            Condition::Named(named) => self.condition(&named.condition)?,
            Condition::Clause(clause) => self.clause(clause)?,
            Condition::Opaque(opaque) => return not_understood(&opaque.text),
        })
    }

    fn clause(&self, clause: &Clause) -> Result<Value> {
        let Some(field) = clause.field.as_deref().or(self.all_values) else {
            return refuse("a keyword search needs a field with a copy of every value; name it in `all_values_field`");
        };
        let Some(storage) = (self.storage)(field) else {
            let wants_null = clause.tests.iter().any(|test| matches!(test, Test::Null));
            return self.condition(&Condition::constant(wants_null));
        };
        let typed = |name: &Option<String>, kind: &str| match name {
            Some(name) => Ok(name.clone()),
            None => refuse(format!("`{field}` is not indexed as {kind}, which `{}` needs", clause.label)),
        };
        let keyword = || typed(&storage.keyword, "a keyword");
        let (mut queries, mut patterns) = (Vec::new(), Vec::new());
        for test in tests_with_padding(clause) {
            match test {
                Test::Text(pattern) => patterns.push(pattern),
                Test::Regex(regex) => {
                    queries.push(text_query("regexp", &keyword()?, lucene::from_regex(&regex)?, true))
                }
                Test::Cidr(range) => {
                    queries.push(json!({"term": {typed(&storage.address, "an ip")?: range.to_string()}}))
                }
                Test::Number(comparison, bound) => {
                    let name = typed(&storage.number, "a number")?;
                    let range = |operator: &str| json!({"range": {&name: {operator: bound}}});
                    queries.extend(match comparison {
                        Comparison::Less => vec![range("lt")],
                        Comparison::AtMost => vec![range("lte")],
                        Comparison::Equal => vec![json!({"term": {&name: bound}})],
                        Comparison::NotEqual => vec![range("lt"), range("gt")],
                        Comparison::AtLeast => vec![range("gte")],
                        Comparison::Greater => vec![range("gt")],
                    });
                }
                Test::Field { other, position, cased } => {
                    let Some(other) = (self.storage)(&other) else { continue };
                    let (a, b) = (keyword()?, typed(&other.keyword, "a keyword, with the field it is compared to")?);
                    let params = json!({"a": a, "b": b, "cased": cased, "at": format!("{position:?}")});
                    queries.push(json!({"script": {"script": {"source": COMPARE_FIELDS, "params": params}}}));
                }
                Test::Time(..) => return refuse("the index keeps times in UTC, not as the event wrote them"),
                Test::Null => queries.push(not(json!({"exists": {"field": field}}))),
                Test::Exists => queries.push(json!({"exists": {"field": field}})),
            }
        }
        if let Some(name) = &storage.keyword {
            queries.extend(on_keyword(name, &patterns));
        } else {
            for pattern in &patterns {
                queries.extend(on_typed(field, &storage, pattern).map_or_else(|| keyword().map(|_| None), Ok)?);
            }
        }
        Ok(any(queries))
    }
}

/// The query, if any value can match, for a field that is not text. `None` when the server cannot tell.
fn on_typed(field: &str, storage: &Storage, pattern: &Pattern) -> Option<Option<Value>> {
    let text = match pattern.folded_parts() {
        [Part::Any] => return Some(Some(json!({"exists": {"field": field}}))),
        [Part::Text(text)] => text.as_str(),
        [] => "",
        _ => return None,
    };
    let (name, fits) = match storage {
        Storage { number: Some(name), .. } => (name, text.parse::<serde_json::Number>().is_ok()),
        Storage { address: Some(name), .. } => (name, text.parse::<std::net::IpAddr>().is_ok()),
        Storage { boolean: Some(name), .. } => (name, text.parse::<bool>().is_ok()),
        _ => return None,
    };
    Some(fits.then(|| json!({"term": {name: text}})))
}

fn on_keyword(field: &str, patterns: &[Pattern]) -> Vec<Value> {
    let mut queries = Vec::new();
    // Literals at one position share their wildcards, since a union of `.*a.*` would double with every member.
    let mut packs: Vec<((Position, bool), String)> = Vec::new();
    for pattern in patterns {
        match Pattern::trimmed(pattern.parts()) {
            (literal @ [Part::Text(_)], position) if patterns.len() > MAX_SEPARATE_PATTERNS => {
                let (kind, text) = ((position, pattern.is_cased()), lucene::from_parts(literal, pattern.is_cased()));
                let has_room = |pack: &str| pack.len() + text.len() < MAX_PACKED_CHARS;
                match packs.iter_mut().find(|(same, pack)| *same == kind && has_room(pack)) {
                    Some((_, pack)) => pack.extend(["|", &text]),
                    None => packs.push((kind, text)),
                }
            }
            _ => queries.push(one_pattern(field, pattern)),
        }
    }
    queries.extend(packs.into_iter().map(|((position, cased), pack)| {
        let before = if matches!(position, Position::End | Position::Anywhere) { ".*" } else { "" };
        let after = if matches!(position, Position::Start | Position::Anywhere) { ".*" } else { "" };
        text_query("regexp", field, format!("{before}({pack}){after}"), cased)
    }));
    queries
}

fn one_pattern(field: &str, pattern: &Pattern) -> Value {
    let (parts, cased) = (pattern.parts(), pattern.is_cased());
    let expression = lucene::from_parts(parts, cased);
    let wildcard = |part: &Part| match part {
        Part::Text(text) => text.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?"),
        _ => "*".to_owned(),
    };
    match parts {
        // Only a regular expression can fold other letters than ASCII, or ask for the effort that a run of `?` takes.
        _ if parts.contains(&Part::One) || expression != lucene::from_parts(parts, true) => {
            text_query("regexp", field, expression, cased)
        }
        [] => text_query("term", field, String::new(), cased),
        [Part::Text(text)] => text_query("term", field, text.clone(), cased),
        _ => text_query("wildcard", field, parts.iter().map(wildcard).collect(), cased),
    }
}
