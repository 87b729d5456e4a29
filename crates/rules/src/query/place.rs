//! Which exclusions a rule can take, and where each goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use squelch_records::printable;

use super::flow::{Column, Flow, Spot, array_of};
use super::tokens::{clause, listed};
use crate::{Condition, Language, Matcher, Rule, Term, cql, spl, yaml};

/// What an exclusion in a rule may test.
#[derive(Clone, Debug)]
pub struct Place {
    /// Fields that the rule itself shows to exist there, without any data-model prefix.
    pub fields: Vec<String>,
    /// Whether the events' other fields exist there too, bar those that the query only creates later.
    pub open: bool,
    flow: Option<Arc<Flow>>,
}

/// An exclusion in the query's language.
pub(super) struct Placed<'a> {
    pub spot: &'a Spot,
    pub text: String,
    /// The events that it must leave out.
    pub excluded: Condition,
}

impl Rule {
    /// What an exclusion in this rule may test, or why the rule has no safe place for one.
    pub fn exclusion_place(&self) -> Result<Place, String> {
        if self.correlation().is_some() {
            return Err("a correlation takes no exclusion".into());
        }
        let Some(query) = &self.query else { return Ok(Place::ANYWHERE) };
        let flow = &query.flow;
        let spots = flow.usable_spots()?;
        let takes = |field: &&str| {
            flow.place(&[Term { field: field.to_string(), matcher: Matcher::Equals, values: vec!["any".into()] }])
                .is_ok()
        };
        let spellings = spots.iter().flat_map(|spot| spot.columns.listed.keys());
        let names: BTreeSet<_> = spellings.chain(&flow.named).map(|name| flow.bare(name)).collect();
        let fields: Vec<_> = names.into_iter().filter(takes).map(str::to_owned).collect();
        let open = takes(&"a field that no query names");
        if fields.is_empty() && !open {
            return Err("no field is known to exist before the query aggregates or transforms its events".into());
        }
        Ok(Place { fields, open, flow: Some(flow.clone()) })
    }
}

impl Place {
    /// Takes any exclusion, as a Sigma rule does.
    pub const ANYWHERE: Place = Place { fields: Vec::new(), open: true, flow: None };

    /// Whether the term's field exists here, and the language can say the term safely.
    pub fn accepts(&self, term: &Term) -> bool {
        self.check(std::slice::from_ref(term)).is_ok()
    }

    /// Says why `terms` cannot form one exclusion. Each may be fine alone, with no point where all their fields exist.
    pub fn check(&self, terms: &[Term]) -> Result<(), String> {
        self.flow.as_ref().map_or(Ok(()), |flow| flow.place(terms).map(drop))
    }
}

impl Flow {
    /// The end of the filter macro, then the rule's own spots from first to last.
    fn usable_spots(&self) -> Result<Vec<&Spot>, String> {
        let in_macro = |spot: &&Spot| self.home(&spot.after).0 > 0;
        let own = self.spots.iter().filter(|spot| !in_macro(spot) && self.text.can_cut_at(spot.after.end));
        self.obstacle.clone().map_or(Ok(self.spots.iter().rfind(in_macro).into_iter().chain(own).collect()), Err)
    }

    /// How `field` is spelled at `spot`, if it exists there with the meaning that it has in the rule's results.
    fn locate<'a>(&self, spot: &'a Spot, field: &'a str) -> Option<(&'a str, Column)> {
        let name = self.bare(field);
        if [name, array_of(name)].iter().any(|name| self.made.get(*name).is_some_and(|&stage| stage > spot.stage)) {
            return None;
        }
        let mut columns = spot.columns.listed.iter().map(|(spelling, column)| (spelling.as_str(), *column));
        let is_sure = self.named.contains(name) || self.made_unnamed.is_none_or(|stage| stage <= spot.stage);
        let found = columns.find(|&(spelling, column)| column != Column::Gone && self.bare(spelling) == name);
        let other = (is_sure && !self.prefixed).then(|| (name, spot.columns.get(name)));
        found.or(other).filter(|&(_, column)| column != Column::Gone)
    }

    pub(super) fn place(&self, terms: &[Term]) -> Result<Placed<'_>, String> {
        if terms.is_empty() || terms.iter().any(|term| term.values.is_empty() || term.field.is_empty()) {
            return Err("an exclusion needs a field and a value".into());
        }
        for term in terms {
            let field = &term.field;
            if self.language.selects_data(field) || listed("_time _raw @timestamp @rawstring", field) {
                return Err(format!("`{field}` says how the SIEM keeps an event, not what happened"));
            }
            let mut texts = term.values.iter().chain([&term.field]);
            if let Some(text) = texts.find(|text| text.contains(yaml::is_awkward)) {
                return Err(format!("`{}` holds a control character, which a query cannot", printable(text)));
            }
        }
        let spots = self.usable_spots()?;
        // Where the fields are still the events' own, the exclusion can be checked on log files too.
        let first = |raw: bool| {
            spots.iter().find_map(|spot| {
                let fields = terms.iter().map(|term| self.locate(spot, &term.field));
                let fields = fields.map(|found| found.filter(|&(_, column)| !raw || column == Column::Raw));
                Some((*spot, fields.collect::<Option<Vec<_>>>()?))
            })
        };
        let (spot, fields) = first(true).or_else(|| first(false)).ok_or_else(|| {
            match terms.iter().find(|term| spots.iter().all(|spot| self.locate(spot, &term.field).is_none())) {
                Some(term) => format!("`{}` is not known to be a field of single events in this query", term.field),
                None => "there is no point in the query where all of these fields exist".into(),
            }
        })?;
        let (mut spelled, mut excluded) = (Vec::new(), Vec::new());
        for (term, (spelling, _)) in terms.iter().zip(fields) {
            let tests = term.tests()?;
            excluded.push(match self.language {
                Language::Cql => clause(Some(spelling), tests.iter().map(cql::restated).collect(), &[]),
                _ => clause(Some(self.bare(spelling)), tests.clone(), &[]),
            });
            spelled.push((spelling, tests));
        }
        let text = if self.language == Language::Cql { cql::negation(&spelled) } else { spl::negation(&spelled) }?;
        Ok(Placed { spot, text, excluded: Condition::all(excluded) })
    }
}
