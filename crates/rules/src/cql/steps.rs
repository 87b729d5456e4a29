//! What each step of a pipeline does to events and fields.

use super::filter::{self, Call, GRAMMAR};
use crate::query::tokens::{self, Token, levels, listed, spelled};
use crate::query::{Column, Conjunct, Flow, Form, Kind};
use crate::{Condition, Role};

const FILTERS: &str = "in cidr wildcard regex test array:contains array:regex array:exists text:contains \
    text:startsWith text:endsWith hashMatch sample";
/// Each writes one field: the one in `as`, or else one named after the function.
const COMPUTES: &str = "format formatTime formatDuration lower upper concat concatArray coalesce length splitString \
    parseTimestamp parseInt parseHexString urlDecode urlEncode base64Decode base64Encode shannonEntropy hash now if \
    getField array:length geohash geography:distance subnet tokenHash duration start end communityId";
/// Each changes its field in place, unless it has `as`.
const REWRITES: &str = "replace default round lowercase stripAnsiCodes unit:convert";
const EXTRACTS: &str = "parseJson parseXml parseCsv parseUrl parseUri parseCEF parseLEEF kvParse split ipLocation asn \
    rdns reverseDns bitfield:extractFlags";
const AGGREGATES: &str = "groupBy stats count sum avg min max range stdDev percentile collect selectLast \
    selectFromMax selectFromMin bucket timeChart";
/// These bring in other queries, whose events and fields are out of sight.
const JOINS: &str = "join selfJoin selfJoinFilter defineTable correlate readFile createEvents";

pub(super) fn read(flow: &mut Flow, step: &[Token], lead: Option<usize>) {
    for tokens in levels(step) {
        let joins = |call: &Call| listed(JOINS, &call.name);
        let unclear = (0..tokens.len()).find_map(|at| match tokens[at].text {
            name if Call::starting(&tokens[at..]).is_some_and(|call| call.length == 2 && joins(&call)) => {
                Some(format!("`{name}`"))
            }
            name if name.starts_with('$') && tokens[at + 1..].iter().take(2).any(|next| next.group('(').is_some()) => {
                Some(format!("the saved search `{name}`"))
            }
            _ => None,
        });
        let why = unclear.map(|what| format!("with {what} it is unclear which fields exist where"));
        flow.obstacle = flow.obstacle.take().or(why);
    }
    let shape = flow.shape.len();
    apply(flow, step, lead);
    // An exclusion reads best after the filters that are already there.
    if flow.shape.len() == shape {
        flow.spots.pop();
    }
    flow.spot(step, Form::Stage);
}

fn apply(flow: &mut Flow, step: &[Token], lead: Option<usize>) {
    let call = Call::starting(step).filter(|call| call.length == step.len());
    match step {
        [word, block] if word.is("case") && block.group('{').is_some() => return case(flow, step, lead),
        [_, word, block] if word.is("match") && block.group('{').is_some() => return choose(flow, step),
        [field, operator, expression @ ..] if operator.is(":=") => {
            let name = field.value().unwrap_or_default();
            if Call::starting(expression).is_some_and(|call| listed(AGGREGATES, &call.name)) {
                flow.group(&[]);
            }
            flow.assign(&name, expression);
        }
        [list] if list.group('[').is_some() => aggregate(flow, step, &[]),
        [first, ..] if first.text.starts_with('$') => flow.unknown(step),
        _ if let Some(call) = call.as_ref().filter(|call| !listed(FILTERS, &call.name)) => function(flow, call, step),
        _ => {
            if !flow.filter(step, GRAMMAR.conjuncts(step), lead) {
                flow.group(&[]);
            }
            let literals = step.iter().filter(|token| token.kind == Kind::Regex).map(|token| token.text.to_owned());
            let regexes: Vec<_> = literals.chain(call.iter().flat_map(|call| call.values("regex", true))).collect();
            let captured: Vec<_> = regexes.iter().flat_map(|regex| tokens::captures(regex)).collect();
            captured.iter().for_each(|name| flow.compute(name));
            if captured.is_empty() {
                return;
            }
        }
    }
    flow.shape.push(spelled(step));
}

/// Reads a pipeline inside a block, and takes its conditions back out of the flow.
fn branch(flow: &mut Flow, pipeline: &[Token]) -> Vec<Conjunct> {
    let outer = flow.parts.len();
    pipeline.split(|token| token.is("|")).filter(|step| !step.is_empty()).for_each(|step| apply(flow, step, None));
    flow.parts.split_off(outer)
}

fn arms<'t, 'a>(step: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    step[step.len() - 1].inner.split(|token| token.is(";")).filter(|arm| !arm.is_empty())
}

/// An event goes on if any branch lets it through.
fn case(flow: &mut Flow, step: &[Token], lead: Option<usize>) {
    let branches: Vec<_> = arms(step).map(|arm| branch(flow, arm)).collect();
    let span = tokens::span(step);
    flow.either(&branches, span.clone(), lead.map(|lead| lead..span.end));
}

/// `field match { pattern => steps; … }`.
fn choose(flow: &mut Flow, step: &[Token]) {
    let guards = arms(step).map(|arm| match arm {
        [guard, arrow, ..] if arrow.is("=>") => filter::comparison(&step[0], "=", guard, &arm[..1]),
        _ => None,
    });
    let guards = guards.collect::<Option<_>>().map(|guards| vec![(Condition::any(guards), tokens::span(step))]);
    if !arms(step).any(|arm| arm[0].is("*")) {
        flow.filter(step, guards, None);
    }
    let bodies = arms(step).filter_map(|arm| arm.splitn(2, |token| token.is("=>")).nth(1));
    if bodies.map(|body| branch(flow, body).len()).sum::<usize>() > 0 {
        flow.opaque(step, Role::Detection);
    }
}

fn function(flow: &mut Flow, call: &Call, step: &[Token]) {
    let output = call.values("as", false).pop();
    match &*call.name {
        "groupby" => aggregate(flow, step, &call.values("field", true)),
        name if listed(AGGREGATES, name) => aggregate(flow, step, &[]),
        "table" => flow.group(&call.values("fields", true)),
        "select" => flow.keep(&call.values("fields", true)),
        "sort" if call.argument("limit", false).is_none() => flow.aggregated = true,
        "sort" | "head" | "tail" | "top" => {
            flow.opaque(step, Role::Detection);
            aggregate(flow, step, &[]);
        }
        "drop" => flow.columns.listed.extend(call.values("fields", true).into_iter().map(|name| (name, Column::Gone))),
        "rename" => {
            let lists = levels(call.arguments).into_iter().skip(1).map(tokens::values);
            for pair in lists.chain([call.values("field", true).into_iter().chain(output).collect()]) {
                if let [from, to] = &pair[..] {
                    flow.rename(from, to);
                }
            }
        }
        "eval" => {
            for assignment in call.arguments.split(|token| token.is(",")).filter(|tokens| !tokens.is_empty()) {
                flow.assign(assignment[0].text, &assignment[1..]);
            }
        }
        "match" | "ioc:lookup" => {
            let strict = if call.name == "match" { !call.has("strict", "false") } else { call.has("strict", "true") };
            if strict {
                flow.opaque(step, Role::Detection);
            }
            call.values("include", false).iter().for_each(|column| flow.compute(column));
            flow.extract(Column::Computed);
        }
        "definetable" => {}
        name if listed(EXTRACTS, name) => flow.extract(Column::Computed),
        name if listed(REWRITES, name) => {
            let fields = output.map_or_else(|| call.values("field", name != "replace"), |output| vec![output]);
            if fields.is_empty() || fields == ["*"] {
                flow.blur();
            }
            fields.iter().for_each(|field| flow.compute(field));
        }
        name if listed(COMPUTES, name) || name.starts_with("math:") || name.starts_with("time:") => {
            let written = step[step.len() - 2].text.rsplit(':').next().unwrap_or(name);
            flow.assign(&output.unwrap_or_else(|| format!("_{written}")), step);
        }
        _ => flow.unknown(step),
    }
}

fn aggregate(flow: &mut Flow, step: &[Token], keys: &[String]) {
    let calls =
        levels(step).into_iter().flat_map(|tokens| (0..tokens.len()).filter_map(|at| Call::starting(&tokens[at..])));
    let calls: Vec<_> = calls.filter(|call| call.name != "groupby").collect();
    for call in calls.iter().filter(|call| call.name == "collect") {
        let separator = call.values("separator", false).pop().unwrap_or("\n".into());
        for field in call.values("fields", true) {
            flow.read(&field);
            flow.gather(&field, &separator);
        }
    }
    // A pipeline among the functions may drop groups, and give fields new values.
    let blocks: Vec<_> = levels(step).into_iter().flatten().filter_map(|token| token.group('{')).collect();
    if !blocks.is_empty() {
        let steps = blocks.iter().flat_map(|block| block.split(|token| token.is("|") || token.is(";")));
        let assigned =
            steps.filter(|step| step.get(1).is_some_and(|next| next.is(":="))).filter_map(|step| step[0].value());
        let outputs = calls.iter().flat_map(|call| call.values("as", false));
        flow.unknown(step);
        return assigned.chain(outputs).for_each(|field| flow.make(&field, Column::Gone));
    }
    flow.group(keys);
    let outputs = calls.iter().map(|call| call.values("as", false).pop().unwrap_or_else(|| format!("_{}", call.name)));
    outputs.chain(["_count".into()]).for_each(|output| flow.make(&output, Column::Gone));
}
