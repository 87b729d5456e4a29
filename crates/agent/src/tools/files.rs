//! Inventories and indicator lists that the team keeps in files. They are read at each call, so an export that is
//! refreshed needs no restart, and one that breaks gives a failure in place of "not found".

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Signature, Tool, ToolResult};
use crate::aliases::{bare_host, bare_user};

const MAX_MATCHES: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// What to look for, in any letter case.
    #[schemars(length(min = 1, max = 2000))]
    value: String,
}

pub(super) fn users(path: PathBuf) -> Tool {
    let description = "Find an account in the user inventory by name, e-mail address or id.";
    inventory("find_user", description, path, ("user", bare_user))
}

pub(super) fn devices(path: PathBuf) -> Tool {
    let description = "Find a machine in the device inventory by host name, address, id or owner.";
    inventory("find_device", description, path, ("host", bare_host))
}

fn inventory(name: &str, description: &str, path: PathBuf, (kind, bare): (&'static str, fn(&str) -> &str)) -> Tool {
    Tool::new(Signature::of::<Arguments>(name, description), move |Arguments { value }| {
        let is_wanted = |cell: &str| !bare(cell).is_empty() && bare(cell).to_lowercase() == bare(&value).to_lowercase();
        let (mut matches, mut rows) = (Vec::new(), 0);
        for_each_row(&path, |row| {
            rows += 1;
            matches.extend(has_text(&row, &is_wanted).then_some(row));
        })?;
        let found = matches.len();
        matches.truncate(MAX_MATCHES);
        // Under this key a plain `name` column reads as a user's or a host's, which is how it gets an alias.
        Ok(json!({"searched": rows, "found": found, "shown": matches.len(), kind: matches}))
    })
}

fn has_text(value: &Value, is_wanted: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => is_wanted(text),
        Value::Array(items) => items.iter().any(|item| has_text(item, is_wanted)),
        Value::Object(fields) => fields.values().any(|item| has_text(item, is_wanted)),
        Value::Number(number) => is_wanted(&number.to_string()),
        _ => false,
    }
}

/// Fails on any unreadable row, which might have been the one.
fn for_each_row(path: &Path, mut visit: impl FnMut(Value)) -> Result<(), String> {
    let parse = |batch: squelch_events::Batch| {
        let mut rows = Vec::new();
        let problems = batch.for_each(|_, record| {
            rows.push(serde_json::from_slice(record).map_err(|error| error.to_string())?);
            Ok(())
        });
        (rows, problems)
    };
    let consume = |(rows, problems): (Vec<Value>, squelch_events::Problems)| {
        rows.into_iter().for_each(&mut visit);
        first_problem(&problems)
    };
    squelch_events::read(&[path.to_owned()], || parse, consume).map(drop).map_err(|error| error.to_string())
}

fn first_problem(problems: &squelch_events::Problems) -> std::io::Result<()> {
    problems.first.first().map_or(Ok(()), |problem| Err(std::io::Error::other(problem.to_string())))
}

pub(super) fn indicators(lists: Vec<PathBuf>) -> Tool {
    let description = "Check an address, domain, URL or hash against the team's indicator lists. \
                       Most hostile values are on no list, so a miss does not show that one is harmless.";
    Tool::new(Signature::of::<Arguments>("check_indicator", description), move |Arguments { value }| {
        search_lists(&lists, &refang(&value))
    })
}

fn search_lists(lists: &[PathBuf], wanted: &str) -> ToolResult {
    let authority =
        wanted.split_once("://").map_or(wanted, |(_, rest)| rest.split(['/', '?', '#']).next().unwrap_or(rest));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let without_port = host.rsplit_once(':').filter(|_| host.parse::<IpAddr>().is_err()).map_or(host, |(host, _)| host);
    let host = without_port.trim_matches(['[', ']', '.']);
    let address = host.parse::<IpAddr>().ok();
    let covers = |listed: &str| match (address, listed.parse::<IpNet>().or(listed.parse::<IpAddr>().map(IpNet::from))) {
        (Some(address), Ok(range)) => range.contains(&address),
        _ => listed == wanted || host.strip_suffix(listed).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
    };
    let (mut matches, mut searched) = (Vec::new(), 0);
    for path in lists {
        let list = path.file_name().unwrap_or_default().to_string_lossy();
        let search = |batch: squelch_events::Batch| {
            let (mut matches, mut searched) = (Vec::new(), 0);
            let problems = batch.for_each_line(|line| {
                let line = String::from_utf8_lossy(line.trim_ascii());
                let listed = line.split([',', ';', ' ', '\t']).next().unwrap_or(&line).trim_matches('"');
                if listed.starts_with(['{', '\0']) {
                    return Err("this is not a line that starts with an indicator".into());
                }
                if !listed.is_empty() && !listed.starts_with('#') {
                    searched += 1;
                    matches.extend(covers(&refang(listed)).then(|| json!({"list": list, "entry": line})));
                }
                Ok(())
            });
            (matches, searched, problems)
        };
        let consume = |(found, count, problems): (Vec<Value>, usize, squelch_events::Problems)| {
            matches.extend(found);
            searched += count;
            first_problem(&problems)
        };
        squelch_events::read_lines(std::slice::from_ref(path), || search, consume)
            .map_err(|error| format!("cannot read the list {list}: {error}"))?;
    }
    let found = matches.len();
    matches.truncate(MAX_MATCHES);
    Ok(json!({"searched": searched, "found": found, "shown": matches.len(), "matches": matches}))
}

fn refang(text: &str) -> String {
    text.trim().to_lowercase().replace("[.]", ".").replacen("hxxp", "http", 1)
}
