//! An SPL or CQL rule's own query, made ready for its SIEM.

use super::{Inexpressible, Result, refuse};
use crate::query::Kind;
use crate::query::tokens::{self, Token, listed};
use crate::{Condition, Language, Query, Role, Rule, Span, spl};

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
}

impl Native {
    /// The rule's query as it is written. A Sigma rule has none.
    pub fn of(rule: &Rule) -> Option<Native> {
        Some(Native::new(rule.language, &rule.query.as_ref()?.text))
    }

    pub(super) fn new(language: Language, text: &str) -> Native {
        let is_whole = language == Language::Cql || text.trim_start().starts_with('|');
        let text = match text.trim() {
            text if is_whole || text.split_whitespace().next() == Some("search") => text.to_owned(),
            text => format!("search {text}"),
        };
        Native { language, text, is_count: false }
    }

    /// The rule's query without its checks against the time of its run, which old events would all fail.
    pub fn timeless(rule: &Rule) -> Result<Option<Native>> {
        let Some(query) = &rule.query else { return Ok(None) };
        let wheres = stages_starting(query, "where");
        let mut edits: Vec<(Span, &str)> = Vec::new();
        for part in &query.flow.parts {
            if !part.local.nodes().any(|(node, _)| node.role() == Role::Time) {
                continue;
            }
            let always = part.local.ignoring(Role::Time).simplified().as_constant() == Some(true);
            edits.push(match (rule.language, &part.cut) {
                (Language::Cql, _) if always => (part.span.clone(), "*"),
                _ if always && wheres.iter().any(|stage| stage.contains(&part.span.start)) => {
                    (part.span.clone(), "1=1")
                }
                (_, Some(cut)) if always => (cut.clone(), ""),
                _ => return refuse("a check against the time of the run cannot be separated from the rest"),
            });
        }
        let (mut text, mut done) = (String::new(), 0);
        for (span, replacement) in edits {
            text.extend([&query.text[done..span.start.max(done)], replacement]);
            done = span.end.max(done);
        }
        Ok(Some(Native::new(rule.language, &(text + &query.text[done..]))))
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
            (_, "limit" | "head" | "tail" | "sort", Some((_, Ok(rows)))) => Some(rows).filter(|&rows| rows > 0),
            (Language::Cql, "limit", Some(("max", _))) => Some(1_000_000),
            (Language::Cql, "groupby", _) => Some(20_000),
            (Language::Cql, "sort" | "table" | "head" | "tail", _) => Some(200),
            (Language::Spl, "sort", _) => Some(10_000),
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
