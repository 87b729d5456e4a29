//! What each command does to rows and fields.

use super::eval;
use super::search::GRAMMAR;
use crate::query::tokens::{self, Conjuncts, Token, listed, spelled, values};
use crate::query::{Column, Flow, Form, Kind};
use crate::{Regex, Role, Test};

const PICKS_VALUES: &str = "values list first last earliest latest min max mode";

/// The stage that fetches the events. It is a search unless the query starts with a pipe.
pub(super) fn first(flow: &mut Flow, stage: &[Token]) {
    let mut pipes = flow.text.value[..stage[0].span.start].match_indices('|');
    let generates = pipes.any(|(at, _)| !flow.comments.iter().any(|comment| comment.contains(&at)));
    match stage {
        [command, rest @ ..] if command.is("search") => base_search(flow, stage, rest),
        [command, ..] if command.is("tstats") => tstats(flow, stage),
        [command, source, ..]
            if (command.is("from") && source.text.starts_with("datamodel"))
                || (generates && command.is("datamodel")) =>
        {
            flow.prefixed = command.is("datamodel") && !stage.iter().any(|token| token.is("flat"));
            flow.opaque(stage, Role::Source);
            flow.spot(stage, Form::Stage);
        }
        _ if !generates => base_search(flow, stage, stage),
        _ => {
            flow.unknown(stage);
            flow.obstacle = Some(format!("its rows come from `{}`, not from one search of events", stage[0].text));
        }
    }
}

fn base_search(flow: &mut Flow, stage: &[Token], terms: &[Token]) {
    let mut conjuncts = GRAMMAR.conjuncts(terms);
    // By convention, a macro that opens a search names its input.
    if let Some((condition, span)) = conjuncts.as_mut().and_then(|conjuncts| conjuncts.first_mut())
        && terms[0].kind == Kind::Macro
        && terms[0].span == *span
        && !terms[0].text.contains('(')
    {
        *condition = tokens::opaque(&terms[..1], Role::Source);
    }
    if flow.filter(terms, conjuncts, None) {
        flow.spot(stage, Form::Term);
    } else {
        flow.obstacle = Some("its base search cannot be read".into());
    }
}

fn tstats(flow: &mut Flow, stage: &[Token]) {
    let find = |words: &str| stage.iter().position(|token| listed(words, token.text)).unwrap_or(stage.len());
    let by = find("by groupby");
    if (by + 1..stage.len()).contains(&find("where")) {
        flow.shape.push(spelled(stage));
        flow.unknown(stage);
        flow.obstacle = Some("its `tstats` has `where` after `by`".into());
        return;
    }
    let filter = find("where").min(by);
    let from = find("from").min(filter);
    let (source, terms) = (&stage[from..filter], stage.get(filter + 1..by).unwrap_or_default());
    flow.shape.extend([spelled(&stage[..filter]), spelled(&stage[by..])]);
    flow.prefixed = !source.is_empty();
    flow.opaque(source, Role::Source);
    if !flow.filter(terms, GRAMMAR.conjuncts(terms), Some(stage[filter - 1].span.end)) {
        flow.obstacle = Some("its `tstats … where` cannot be read".into());
    }
    let keys = fields(stage.get(by + 1..).unwrap_or_default());
    keys.iter().for_each(|key| flow.read(key));
    let outputs = aggregates(flow, &stage[1..from]);
    // Only the data model's fields exist here, and nothing tells which those are but the ones in use.
    flow.columns.rest = Column::Gone;
    flow.spot(&stage[..by], if filter < by { Form::Term } else { Form::Where });
    flow.group(&keys);
    summarise(flow, outputs);
    if option(stage, "fillnull_value").is_some() {
        flow.fill();
    }
}

/// A stage after the first, which follows the text that ends at `lead`.
pub(super) fn later(flow: &mut Flow, stage: &[Token], lead: usize, in_filter_macro: bool) {
    let (command, rest) = (stage[0].text.to_ascii_lowercase(), &stage[1..]);
    let conjuncts = match &*command {
        "search" => GRAMMAR.conjuncts(rest),
        "where" => eval::conjuncts(rest),
        "regex" => regex(rest),
        _ => {
            flow.shape.push(spelled(stage));
            transform(flow, &command, stage);
            return flow.spot(stage, Form::Stage);
        }
    };
    let takes_terms = flow.filter(stage, conjuncts, Some(lead)) && command == "search" && in_filter_macro;
    flow.spot(stage, if takes_terms { Form::Term } else { Form::Stage });
}

fn regex(tokens: &[Token]) -> Option<Conjuncts> {
    let [field, operator, regex] = tokens else { return None };
    let test = Test::Regex(Regex::new(&regex.value()?).ok()?);
    let clause = tokens::clause(Some(&field.value()?), vec![test], tokens);
    // Here `!=` keeps the events that lack the field.
    let condition = if operator.is("!=") { !clause } else { operator.is("=").then_some(clause)? };
    Some(vec![(condition, tokens::span(tokens))])
}

fn transform(flow: &mut Flow, command: &str, stage: &[Token]) {
    let rest = &stage[1..];
    let names = fields(rest);
    let (before_by, keys) = names
        .iter()
        .position(|name| listed("by", name))
        .map_or((&names[..], &[][..]), |by| (&names[..by], &names[by + 1..]));
    let functions = rest.split(|token| token.is("by")).next().unwrap_or_default();
    let has_wildcard = names.iter().any(|name| name.contains('*'));
    let limited = || {
        option(rest, "limit")
            .or(names.first().cloned())
            .and_then(|limit| tokens::number(&limit))
            .is_some_and(|n| n > 0.0)
    };
    if command == "fillnull" {
        flow.fill();
    }
    match command {
        "eval" => {
            for assignment in rest.split(|token| token.is(",")) {
                match assignment.first().and_then(Token::value) {
                    Some(name) if name.contains('{') => flow.extract(Column::Computed),
                    Some(name) => flow.assign(name.trim_matches('\''), &assignment[1..]),
                    None => {}
                }
            }
        }
        "rename" => aliases(&names).into_iter().for_each(|(from, to)| rename(flow, from, to)),
        "rex" if option(rest, "mode").is_some() => flow.compute(&option(rest, "field").unwrap_or("_raw".into())),
        "rex" => values(rest).iter().flat_map(|regex| tokens::captures(regex)).for_each(|name| flow.compute(name)),
        "spath" if let Some(output) = option(rest, "output") => flow.compute(&output),
        // A log file's JSON is read the same way, so what this finds is the event's own.
        "spath" if option(rest, "input").is_none() => flow.extract(Column::Raw),
        "lookup" if let Some(at) = names.iter().position(|name| listed("output outputnew", name)) => {
            aliases(&names[at + 1..]).into_iter().for_each(|(_, name)| flow.compute(name));
        }
        "spath" | "lookup" | "iplocation" | "xmlkv" | "extract" | "kv" | "addinfo" => flow.extract(Column::Computed),
        "addtotals" => flow.compute(&option(rest, "fieldname").unwrap_or("Total".into())),
        "strcat" => names.last().into_iter().for_each(|name| flow.compute(name)),
        "replace" if let Some(at) = names.iter().rposition(|name| listed("in", name)) => {
            names[at + 1..].iter().for_each(|name| flow.compute(name));
        }
        "fillnull" if names.is_empty() => flow.blur(),
        "fillnull" => {
            for name in &names {
                flow.read(name);
                if flow.columns.get(name) == Column::Raw {
                    flow.columns.listed.insert(name.clone(), Column::Computed);
                }
            }
        }
        "convert" | "bin" | "bucket" | "makemv" | "mvexpand" | "nomv" if !has_wildcard => {
            let arguments = rest.iter().flat_map(|token| values(&token.inner));
            arguments
                .chain(names.iter().cloned())
                .filter(|name| !listed("as ctime", name))
                .for_each(|name| flow.compute(&name));
        }
        "fields" if rest.first().is_some_and(|first| first.text.starts_with('-')) && !has_wildcard => {
            flow.columns
                .listed
                .extend(names.iter().map(|name| (name.trim_start_matches('-').to_owned(), Column::Gone)));
        }
        "table" | "fields" if names == ["*"] => {}
        "table" | "fields" if !rest.first().is_some_and(|first| first.text.starts_with('-')) => flow.keep(&names),
        "fields" => flow.keep(&[]),
        "stats" | "timechart" | "chart" => {
            let outputs = aggregates(flow, functions);
            // A chart turns the values of its last key into columns.
            flow.group(if command == "stats" { keys } else { &[] });
            summarise(flow, outputs);
        }
        "eventstats" | "streamstats" => {
            // Under its old name, a field now holds the values of other events.
            let outputs = aggregates(flow, functions).into_iter().map(|(name, _)| (name, false)).collect();
            flow.aggregated = true;
            summarise(flow, outputs);
        }
        "sort" if !limited() => {}
        "reverse" | "fieldformat" | "outputlookup" | "collect" => {}
        "dedup" | "sort" | "head" | "tail" => {
            flow.opaque(stage, Role::Detection);
            let keys = before_by.split(|name| listed("sortby", name)).next().filter(|_| command == "dedup");
            flow.group(keys.unwrap_or_default());
        }
        "top" | "rare" | "transaction" => {
            flow.opaque(stage, Role::Detection);
            let keys = names.iter().filter(|name| !listed("by", name) && tokens::number(name).is_none());
            flow.group(&keys.cloned().collect::<Vec<_>>());
            let outputs = if command == "transaction" { ["duration", "eventcount"] } else { ["count", "percent"] };
            outputs.iter().for_each(|name| flow.make(name, Column::Gone));
        }
        "append" | "union" | "tstats" if flow.obstacle.is_none() => {
            // An event that fails everything so far may still come in through this stage.
            let earlier = std::mem::take(&mut flow.parts);
            flow.unknown(stage);
            let added = std::mem::take(&mut flow.parts);
            flow.either(&[earlier, added.clone()], tokens::span(stage), None);
            if flow.parts.is_empty() {
                flow.parts = added;
            }
            flow.obstacle = Some(format!("`{command}` adds rows from a second search, which an exclusion would miss"));
        }
        _ => flow.unknown(stage),
    }
}

fn rename(flow: &mut Flow, from: &str, to: &str) {
    match from.strip_suffix('*') {
        Some(prefix) if to == "*" && flow.prefixed => {
            let listed = flow.columns.listed.keys().filter(|name| name.starts_with(prefix)).cloned();
            listed.collect::<Vec<_>>().iter().for_each(|name| flow.rename(name, &name[prefix.len()..]));
        }
        _ if from.contains('*') => {
            flow.blur();
            flow.extract(Column::Computed);
        }
        _ => flow.rename(from, to),
    }
}

/// The names in a list, without options such as `span=1h`.
fn fields(tokens: &[Token]) -> Vec<String> {
    let is_equals = |at: usize| tokens.get(at).is_some_and(|token| token.is("="));
    let names = (0..tokens.len()).filter(|&at| !is_equals(at + 1) && !is_equals(at.wrapping_sub(1)));
    names.filter_map(|at| tokens[at].value()).collect()
}

fn option(tokens: &[Token], name: &str) -> Option<String> {
    tokens.windows(3).find(|three| three[0].is(name) && three[1].is("="))?[2].value()
}

/// `(a, b)` and `(c, c)` for `a as b c`.
fn aliases(mut names: &[String]) -> Vec<(&str, &str)> {
    let mut pairs = Vec::new();
    while let [name, rest @ ..] = names {
        let (alias, rest) = match rest {
            [word, alias, rest @ ..] if listed("as", word) => (alias, rest),
            _ => (name, rest),
        };
        pairs.push((name.as_str(), alias.as_str()));
        names = rest;
    }
    pairs
}

/// Reads the inputs of functions such as `values(user) as user`. Returns each output's name, and whether it holds
/// values of the events' field of that name.
fn aggregates(flow: &mut Flow, tokens: &[Token]) -> Vec<(String, bool)> {
    let mut outputs = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let is_aliased = tokens.get(at + 1).is_some_and(|next| next.is("as"));
        match (&tokens[..at], &token.inner[..]) {
            (_, [input]) if input.kind != Kind::Group => flow.read(&input.value().unwrap_or_default()),
            ([.., function, group, word], _) if word.is("as") && listed(PICKS_VALUES, function.text) => {
                let same = |name: &str| values(&group.inner).iter().map(|input| flow.bare(input)).eq([flow.bare(name)]);
                outputs.extend(token.value().map(|name| (name.clone(), same(&name))));
                if let Some(name) = token.value().filter(|_| listed("values list", function.text)) {
                    // As an export to CSV has them.
                    flow.gather(&name, "\n");
                }
            }
            ([.., word], _) if word.is("as") => outputs.extend(token.value().map(|name| (name, false))),
            _ if token.is("count") && !is_aliased => outputs.push(("count".into(), false)),
            _ => {}
        }
        if let [.., function] = &tokens[..at]
            && token.kind == Kind::Group
            && !is_aliased
        {
            outputs.push((format!("{}{}", function.text, token.text), false));
        }
    }
    outputs
}

fn summarise(flow: &mut Flow, outputs: Vec<(String, bool)>) {
    for (name, is_same_field) in outputs {
        if is_same_field {
            flow.columns.listed.insert(name, Column::Gone);
        } else {
            flow.make(&name, Column::Gone);
        }
    }
}
