//! A query that a model wrote. It may be under an attacker's influence, so less is allowed than in a team's own rule.

use super::{Inexpressible, Native, Result, check_spl_reads_only, refuse};
use crate::query::tokens::{self, Token, listed};
use crate::query::{Kind, Text};
use crate::{Language, RuleFile, RuleSet, cql, spl, yaml};

/// These only read, but a look-up may be a script or a DNS query, and a union may run a saved search.
const REACHING_COMMANDS: &str = "lookup union";
/// These would replace the window of the search, or run one that cannot be seen here.
const OVERRIDING_TERMS: &str = "earliest latest earliest_time latest_time starttime endtime starttimeu endtimeu \
    savedsearch savedsplunk";

/// CQL functions that work on the events at hand and reach nothing else, and the words that may precede a bracket.
const CQL_FUNCTIONS: &str = "and or not array:contains array:length array:regex asn avg base64Decode bucket cidr coalesce \
    collect concat concatArray count default drop eval findTimestamp format formatTime groupBy head if in ipLocation \
    kvParse length lower max min now parseJson parseTimestamp parseUrl percentile range regex rename replace round \
    select selectFromMax selectFromMin selectLast session shannonEntropy sort split splitString stats stdDev sum table \
    tail test text:contains timeChart top upper urlDecode wildcard";

impl Native {
    /// `text` with the macros of `rules` expanded, if all that it then calls is on the allow-list.
    pub fn untrusted(language: Language, text: &str, rules: &RuleSet) -> Result<Native> {
        let unreadable = |why| Inexpressible(format!("the query cannot be read: {why}"));
        if language == Language::Cql {
            let mut scanner = cql::Scanner::default();
            let (tokens, _) = tokens::nest(text, |text| scanner.scan(text)).map_err(unreadable)?;
            return check_cql(&tokens).map(|()| Native::new(language, text));
        }
        let expanded = expand(text, rules).map_err(unreadable)?;
        let (tokens, _) = tokens::nest(&expanded, spl::scan).map_err(unreadable)?;
        check_spl(&tokens)?;
        // Without comments, so that the server cannot read them otherwise than the check did.
        let native = Native::new(language, &tokens::spelled(&tokens));
        match check_spl_reads_only(&native.text)? {
            true => refuse("it has a macro that is not kept beside the rules, so its commands cannot be checked"),
            false => Ok(native),
        }
    }
}

fn expand(text: &str, rules: &RuleSet) -> std::result::Result<String, String> {
    let spl_rules = rules.rules.iter().filter(|rule| rule.language == Language::Spl);
    // Every rule of a set has the same macros.
    let macros = spl_rules.filter_map(|rule| rule.query.as_ref()).map(|query| query.macros.clone()).next();
    let file = RuleFile::new("query", serde_json::Value::from(text).to_string());
    let root = yaml::parse(&file.text, &(0..file.text.len())).map_err(|fault| fault.message)?.ok_or("it is empty")?;
    Ok(macros.unwrap_or_default().expand(&Text::of(&root, &file), "")?.0.value)
}

fn check_spl(tokens: &[Token]) -> Result<()> {
    for level in tokens::levels(tokens) {
        // A subsearch's rows become part of the query after it was checked.
        if level
            .iter()
            .any(|token| token.group('[').is_some() || (token.kind == Kind::Word && token.text.contains('[')))
        {
            return refuse("subsearches are not allowed; ask in two steps");
        }
        for pair in level.windows(2) {
            if pair[0].is("|") && listed(REACHING_COMMANDS, pair[1].text) {
                return refuse(format!("`{}` is not allowed", pair[1].text));
            } else if pair[1].is("=") && pair[0].value().is_some_and(|term| listed(OVERRIDING_TERMS, &term)) {
                return refuse(format!(
                    "`{}=` is not allowed; the time range is given apart from the query",
                    pair[0].text
                ));
            }
        }
    }
    Ok(())
}

fn check_cql(tokens: &[Token]) -> Result<()> {
    let pairs = tokens::levels(tokens).into_iter().flat_map(|level| level.windows(2));
    let mut called =
        pairs.filter(|pair| pair[0].kind != Kind::Mark && pair[1].group('(').is_some()).map(|pair| &pair[0]);
    match called.find(|name| name.text.contains(char::is_alphabetic) && !listed(CQL_FUNCTIONS, name.text)) {
        Some(name) => {
            refuse(format!("`{}` is not an allowed function; if it is a value, put `and` after it", name.text))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Context;

    fn checked(language: Language, text: &str) -> std::result::Result<String, String> {
        let files = [
            "name: sysmon\ndefinition: index=sysmon",
            "name: keep\ndefinition: outputlookup seen.csv",
            "name: tidy\ndefinition: dedup host | `keep`",
            "name: Any\nhow_to_implement: x\nsearch: index=a",
        ];
        let rules = RuleSet::parse(&files.map(|text| RuleFile::new("a.yml", text)), &Context::default());
        Native::untrusted(language, text, &rules).map(|native| native.text).map_err(|why| why.0)
    }

    #[test]
    fn what_is_sent_is_the_expanded_text_that_was_checked() {
        let query = "`sysmon` x=\"a | delete [b]\" ``` | delete ```\n| stats earliest(_time) by host";
        let sent = "search index=sysmon x=\"a | delete [b]\" | stats earliest(_time) by host";
        assert_eq!(checked(Language::Spl, query).unwrap(), sent);
        let query = "#repo=a and (b=1 or c=/rdns(x)/) | groupBy([host], function=count())";
        assert_eq!(checked(Language::Cql, query).unwrap(), query);
    }

    #[test]
    fn whatever_writes_reaches_out_or_cannot_be_seen_is_refused() {
        for (language, query, fault) in [
            (Language::Spl, "index=a | DELETE", "`DELETE`"),
            (Language::Spl, "| rest /services/storage/passwords", "`rest`"),
            (Language::Spl, "`sysmon` | `tidy`", "`outputlookup`"),
            (Language::Spl, "index=a | `unknown`", "macro"),
            (Language::Spl, "index=a [ search b ]", "subsearch"),
            (Language::Spl, "index=a '[ savedsearch b ]'", "subsearch"),
            (Language::Spl, "index=a | lookup dnslookup clienthost", "`lookup`"),
            (Language::Spl, "index=a (earliest = 0)", "time range"),
            (Language::Spl, "index=a \"| delete", "cannot be read"),
            (Language::Cql, "a=1 | x := if(b, then=reverseDns (ip))", "`reverseDns`"),
            (Language::Cql, "$saved()", "`$saved`"),
            (Language::Cql, "$\"saved query\"()", "saved query"),
        ] {
            assert!(checked(language, query).is_err_and(|why| why.contains(fault)), "{query}");
        }
    }
}
