//! An SPL or CQL rule's own query, made ready for its SIEM.

use super::{Inexpressible, Result, refuse};
use crate::query::Kind;
use crate::query::tokens::{self, Token, listed};
use crate::{Condition, Excluded, Language, Query, Role, Rule, Span, spl};

/// SPL commands that neither write, send nor run anything.
const READING_COMMANDS: &str = "accum addinfo addtotals append appendcols appendpipe autoregress bin bucket chart \
    convert datamodel dedup delta eval eventstats extract fieldformat fields filldown fillnull foreach format head \
    inputlookup iplocation join kv lookup makemv makeresults metadata multikv multisearch mvcombine mvexpand nomv rare \
    regex rename replace return reverse rex search sort spath stats strcat streamstats table tail timechart top \
    transaction transpose tstats union untable where xmlkv xyseries";

/// A query in a SIEM's own language.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Native {
    /// SPL or CQL.
    pub language: Language,
    /// Whole, as the SIEM's API takes it.
    pub text: String,
    /// Whether it gives one row with a `count`, instead of rows to be counted.
    pub is_count: bool,
    /// Whether a check against the time of the run should have been taken out and could not be, so it must not run.
    pub is_tied_to_now: bool,
}

impl Native {
    /// The rule's query as it is written. A Sigma rule has none.
    pub fn of(rule: &Rule) -> Option<Native> {
        Some(Native::new(rule.language, &rule.query.as_ref()?.text))
    }

    pub(super) fn new(language: Language, mut text: &str) -> Native {
        // A comment would hide whether the query starts with a command.
        while let (Language::Spl, Some((Kind::Comment, length))) = (language, spl::scan(text.trim_start())) {
            text = &text.trim_start()[length..];
        }
        let is_whole = language == Language::Cql || text.trim_start().starts_with('|');
        let text = match text.trim() {
            text if is_whole || text.split_whitespace().next() == Some("search") => text.to_owned(),
            text => format!("search {text}"),
        };
        Native { language, text, is_count: false, is_tied_to_now: false }
    }

    /// The rule's query without its checks against the time of its run, which old events would all fail.
    pub fn timeless(rule: &Rule) -> Option<Native> {
        Some(Native::without_time(rule.query.as_ref()?, None))
    }

    /// The same, on just the events that `excluded` leaves out. `None` unless that is written as a negation.
    pub fn silenced_by(rule: &Rule, excluded: &Excluded) -> Option<Native> {
        let query = rule.query.as_ref()?;
        let is_it = |other: &Excluded| other.span == excluded.span && other.file.path == excluded.file.path;
        let (index, _) = query
            .exclusions()
            .find(|(_, other)| is_it(other) && other.condition.canonical() == excluded.condition.canonical())?;
        let span = &query.flow.parts[index].span;
        let text = &query.text[span.clone()];
        let word = text.split(|c: char| c == '(' || c.is_whitespace()).next()?;
        let negation =
            if text.starts_with('!') { 1 } else { word.eq_ignore_ascii_case("not").then_some(word.len())? };
        Some(Native::without_time(query, Some(span.start..span.start + negation)))
    }

    fn without_time(query: &Query, also_cut: Option<Span>) -> Native {
        let (flow, wheres) = (&query.flow, stages_starting(query, "where"));
        let mut edits: Vec<(Span, &str)> = also_cut.map(|cut| (cut, "")).into_iter().collect();
        let mut is_tied_to_now = flow.parts.iter().any(|part| flow.hides_clock(part));
        for part in flow.parts.iter().filter(|part| part.local.nodes().any(|(node, _)| node.role() == Role::Time)) {
            let always = part.local.ignoring(Role::Time).simplified().as_constant() == Some(true);
            match (flow.language, &part.cut) {
                (Language::Cql, _) if always => edits.push((part.span.clone(), "*")),
                _ if always && wheres.iter().any(|stage| stage.contains(&part.span.start)) => {
                    edits.push((part.span.clone(), "1=1"));
                }
                (_, Some(cut)) if always => edits.push((cut.clone(), "")),
                _ => is_tied_to_now = true,
            }
        }
        edits.sort_by_key(|(span, _)| span.start);
        let (mut text, mut done) = (String::new(), 0);
        for (span, replacement) in edits {
            text.extend([&query.text[done..span.start.max(done)], replacement]);
            done = span.end.max(done);
        }
        Native { is_tied_to_now, ..Native::new(flow.language, &(text + &query.text[done..])) }
    }

    /// A query with just those of the rule's filters whose leaves all `stay`, and that read events as they are stored.
    pub fn narrowed_to(rule: &Rule, stays: &dyn Fn(&Condition) -> bool) -> Result<Option<Native>> {
        let Some(query) = &rule.query else { return Ok(None) };
        let first_stage = stages_starting(query, "").into_iter().next();
        let kept = query.flow.parts.iter().filter(|part| {
            let mut leaves = part.local.nodes().map(|(node, _)| node).filter(|node| node.children().is_empty());
            leaves.all(stays) && first_stage.as_ref().is_none_or(|stage| stage.contains(&part.span.start))
        });
        let mut kept: Vec<_> = kept.map(|part| &query.text[part.span.clone()]).collect();
        let starts_with =
            |command| first_stage.is_some() && stages_starting(query, command).first() == first_stage.as_ref();
        let text = match rule.language {
            _ if kept.is_empty() => return refuse("no clause of the rule says where its data is; supply a control"),
            Language::Cql => kept.join("\n| "),
            _ if starts_with("tstats") => {
                let from =
                    kept.first().is_some_and(|first| first.to_lowercase().starts_with("from")).then(|| kept.remove(0));
                // Unaccelerated data is of no use to a rule that reads summaries only.
                let options = query.text[first_stage.unwrap_or_default()].split_whitespace();
                let options =
                    options.filter(|word| word.contains("summariesonly") || word.starts_with("allow_old_summaries="));
                let filter = (!kept.is_empty()).then_some("where").into_iter().chain(kept);
                let words: Vec<_> =
                    ["| tstats"].into_iter().chain(options).chain(["count"]).chain(from).chain(filter).collect();
                return Ok(Some(Native { is_count: true, ..Native::new(rule.language, &words.join(" ")) }));
            }
            _ if starts_with("from") || starts_with("datamodel") => format!("| {}", kept.join(" ")),
            _ => kept.join(" "),
        };
        Ok(Some(Native::new(rule.language, &text)))
    }

    /// The numbers of rows at which some step of the query stops without a word.
    pub fn row_limits(&self) -> Vec<usize> {
        let text = self.text.to_lowercase();
        let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let limit = |(at, word): (usize, &&str)| match (
            self.language,
            *word,
            words.get(at + 1).map(|next| (*next, next.parse())),
        ) {
            (_, "limit" | "head" | "tail" | "sort" | "top" | "rare", Some((_, Ok(rows)))) => {
                Some(rows).filter(|&rows| rows > 0)
            }
            (Language::Cql, "limit", Some(("max", _))) => Some(1_000_000),
            (Language::Cql, "groupby", _) => Some(20_000),
            (Language::Cql, "sort" | "table" | "head" | "tail", _) => Some(200),
            (Language::Spl, "sort", _) => Some(10_000),
            (Language::Spl, "head" | "tail" | "rare", _) | (_, "top", _) => Some(10),
            _ => None,
        };
        words.iter().enumerate().filter_map(limit).collect()
    }
}

/// The spans of an SPL query's stages whose command starts with `command`.
fn stages_starting(query: &Query, command: &str) -> Vec<Span> {
    let nested = tokens::nest(&query.text, spl::scan).ok().filter(|_| query.flow.language == Language::Spl);
    let tokens = nested.unwrap_or_default().0;
    let stages = tokens.split(|token| token.is("|"));
    stages
        .filter(|stage| stage.first().is_some_and(|first| command.is_empty() || first.is(command)))
        .map(tokens::span)
        .collect()
}

/// Refuses a whole search with any command, subsearches included, that is not known to only read.
/// Says whether it has macros, whose commands cannot be seen here.
pub fn check_spl_reads_only(text: &str) -> Result<bool> {
    let (tokens, _) =
        tokens::nest(text, spl::scan).map_err(|why| Inexpressible(format!("the query cannot be read: {why}")))?;
    let levels = tokens::levels(&tokens);
    let subsearches = levels.iter().flat_map(|level| level.iter().filter_map(|token| token.group('[')));
    let after_pipes = levels.iter().flat_map(|level| level.split(|token| token.is("|")).skip(1));
    let is_allowed = |stage: &&[Token]| match stage {
        [command, source, ..] if command.is("from") => source.text.starts_with("datamodel"),
        [command, ..] => command.kind == Kind::Macro || command.is("|") || listed(READING_COMMANDS, command.text),
        [] => true,
    };
    match [&tokens[..]].into_iter().chain(subsearches).chain(after_pipes).find(|stage| !is_allowed(stage)) {
        Some(stage) => refuse(format!("`{}` is not among the commands that are known to only read", stage[0].text)),
        None => Ok(levels.iter().flat_map(|level| level.iter()).any(|token| token.kind == Kind::Macro)),
    }
}
