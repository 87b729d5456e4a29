//! Writes exclusions into a query, finds them again and takes them out.

use squelch_records::printable;

use super::flow::{Conjunct, Flow, Form};
use super::place::Placed;
use super::tokens::listed;
use crate::edit::MISREAD;
use crate::{Condition, Context, Excluded, Exclusion, Language, Query, Role, Rule, Span, Splice, yaml};

impl Query {
    pub(crate) fn exclude(&self, rule: &Rule, exclusion: &Exclusion, context: &Context) -> Result<Rule, String> {
        let flow = &self.flow;
        let Placed { spot, text, excluded } = flow.place(&exclusion.terms)?;
        let (start, home) = flow.home(&spot.after);
        let line_end = flow.comment_beside(spot.after.end).map_or(spot.after.end, |comment| comment.end);
        let own_lines = home.keeps_lines && flow.ends_line(line_end) && line_end <= start + home.value.len();
        let (at, gap) = if own_lines {
            (line_end, home.new_line_like(spot.after.start - start))
        } else {
            (spot.after.end, " ".into())
        };

        let words = printable(exclusion.comment.trim()).replace(yaml::is_awkward, " ");
        let comment = match flow.language {
            _ if words.trim().is_empty() => String::new(),
            Language::Cql if own_lines => format!("{gap}// {words}"),
            Language::Cql => format!("{gap}/* {} */", words.replace("*/", "* /")),
            _ => format!("{gap}``` {} ```", words.replace(['`', '"'], "'").replace(['\\', '$'], " ")),
        };
        let addition = match (spot.form, flow.language) {
            (Form::Term, _) => format!("{comment}{gap}{text}"),
            (Form::Where, _) => format!(" where{comment}{gap}{text}"),
            (Form::Stage, Language::Cql) => format!("{comment}{gap}| {text}"),
            (Form::Stage, _) => format!("{comment}{gap}| search {text}"),
        };
        let edited = rule.in_file(&home.file.edited(&home.insert(at - start, &addition)), context)?;
        self.prove(edited, &Condition::All(vec![flow.written(None), !excluded]))
    }

    /// The negated parts, each with its position among all parts.
    pub(crate) fn exclusions(&self) -> impl Iterator<Item = (usize, Excluded)> {
        self.flow.parts.iter().enumerate().filter_map(|(index, part)| {
            let Condition::Not(condition) = &part.written else { return None };
            let (start, home) = self.flow.home(&part.span);
            let comment = self.flow.comment_on(part).map(|span| {
                let text = &self.flow.text.value[span.clone()];
                let block = || text.strip_prefix("/*")?.strip_suffix("*/");
                text.strip_prefix("//").or_else(block).unwrap_or(text.trim_matches('`')).trim().to_owned()
            });
            let span = home.in_file(&(part.span.start - start..part.span.end - start));
            let excluded = Excluded { condition: *condition.clone(), comment, file: home.file.clone(), span };
            (condition.role() == Role::Detection).then_some((index, excluded))
        })
    }

    pub(crate) fn remove(&self, rule: &Rule, index: usize, context: &Context) -> Result<Rule, String> {
        let flow = &self.flow;
        let part = &flow.parts[index];
        let (start, home) = flow.home(&part.span);
        let own = flow.comment_on(part).filter(|comment| comment.start >= start);
        let (mut cut, text) = match part.cut.clone().filter(|cut| cut.start >= start) {
            Some(cut) => (cut, ""),
            None => (part.span.clone(), "*"),
        };
        // The comments on its neighbours stay.
        cut.start = flow.comment_beside(cut.start).map_or(cut.start, |comment| comment.end);
        let later = flow.comments.iter().find(|comment| comment.start >= part.span.end && Some(*comment) != own);
        cut.end = later.map_or(cut.end, |comment| comment.start.min(cut.end));
        let apart = own.filter(|comment| comment.end <= cut.start || cut.end <= comment.start);
        let splice = |(span, text): (Span, &str)| {
            let span = span.start - start..span.end - start;
            if span.end > home.value.len() || !home.can_cut_at(span.start) || !home.can_cut_at(span.end) {
                return Err("the exclusion is part of a macro that other rules may use");
            }
            let mut in_file = home.in_file(&span);
            // White space has no extent of its own, so a cut that ends in it runs up to what follows.
            if home.value[..span.end].ends_with(char::is_whitespace) && span.end < home.value.len() {
                in_file.end = home.in_file(&(span.end..span.end + 1)).start;
            }
            Ok(Splice { span: in_file, text: text.to_owned() })
        };
        let with_gap =
            |comment: &Span| (flow.text.value[..comment.start].trim_ascii_end().len().max(start)..comment.end, "");
        let cuts = [(cut, text)].into_iter().chain(apart.map(with_gap));
        let edited = rule.in_file(&home.file.edited(&cuts.map(splice).collect::<Result<Vec<_>, _>>()?), context)?;
        self.prove(edited, &flow.written(Some(index)))
    }

    fn prove(&self, edited: Rule, intended: &Condition) -> Result<Rule, String> {
        let is_intended = |after: &Query| {
            after.flow.shape == self.flow.shape && after.flow.written(None).canonical() == intended.canonical()
        };
        if edited.query.as_ref().is_some_and(is_intended) { Ok(edited) } else { Err(MISREAD.into()) }
    }
}

impl Flow {
    fn ends_line(&self, at: usize) -> bool {
        self.text.value[at..].lines().next().is_none_or(|rest| rest.trim_ascii().is_empty())
    }

    /// The comment that follows the code which ends at `at`, and ends that line.
    fn comment_beside(&self, at: usize) -> Option<&Span> {
        let next = self.comments.iter().find(|comment| comment.start >= at)?;
        let is_beside = self.text.value[at..next.start].trim_matches([' ', '\t']).is_empty();
        (is_beside && self.ends_line(next.end)).then_some(next)
    }

    /// The comment that leads up to a part, unless it is beside earlier code, or else the one beside the part.
    fn comment_on(&self, part: &Conjunct) -> Option<&Span> {
        let text = &self.text.value;
        let leads_up = |comment: &&Span| {
            let mut between = text[comment.end..part.span.start].split(|c: char| c == '|' || c.is_ascii_whitespace());
            let starts_line = text[..comment.start].rsplit('\n').next().is_none_or(|line| line.trim_ascii().is_empty());
            between.all(|word| word.is_empty() || listed("and search where", word))
                && (starts_line || !self.ends_line(comment.end))
        };
        let before = self.comments.iter().rfind(|comment| comment.end <= part.span.start);
        before.filter(leads_up).or_else(|| self.comment_beside(part.span.end))
    }
}
