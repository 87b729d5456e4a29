//! Finding the exclusions that a rule has, and taking one out.

use insta::assert_snapshot;
use squelch_rules::{Context, Matcher, sigma};

use crate::queries::*;

const SIGMA: &str = "title: Odd Shell\nlogsource: {product: linux}\ndetection:\n  run:\n    a: 1\n";

/// Each exclusion with its comment, and its file without it.
fn each_removed(files: &[&str]) -> String {
    let rule = rule(files);
    let removed = rule.exclusions().into_iter().map(|excluded| {
        let after = rule.without(&excluded, &Context::default());
        let text = after.map_or_else(|why| why, |after| rule.changes(&after).next().unwrap().1.text.clone());
        format!("== {} {:?}\n{}\n", show(&excluded.condition), excluded.comment, text.replace(SIGMA, "").trim_end())
    });
    removed.collect()
}

#[test]
fn sigma_selections() {
    let rest = "  # until May\n  filter_a:\n    b: 2\n  filter_b: # backups\n    c: 3\n  other: {d: 4}\n  \
        condition: not other and run and not 1 of filter_*\n";
    assert_snapshot!(each_removed(&[&format!("{SIGMA}{rest}")]), @r#"
    == other None
      # until May
      filter_a:
        b: 2
      filter_b: # backups
        c: 3
      condition: run and not 1 of filter_*
    == filter_a Some("until May")
      filter_b: # backups
        c: 3
      other: {d: 4}
      condition: not other and run and not 1 of filter_*
    == filter_b Some("backups")
      # until May
      filter_a:
        b: 2
      other: {d: 4}
      condition: not other and run and not 1 of filter_*
    "#);
}

#[test]
fn what_was_added_comes_out_byte_for_byte() {
    let added = [exclusion(&[term("user", Matcher::Equals, &["svc"])], "owner: soc, review: 2030-01-01")];
    for text in [
        &*format!("{SIGMA}  condition: run\n"),
        "name: A\nsearch: '| tstats count from datamodel=Web by Web.user'\n",
        "name: A\nsearch: |-\r\n  a=1 ```usual```\r\n  | stats count\r\n",
        "name: A\nsearch:\n  filter: |\n    a=1 // usual\n    | count()\n",
    ] {
        let edited = rule(&[text]).excluding(&added, &Context::default()).unwrap();
        let [found] = &edited.exclusions()[..] else { panic!("{}", edited.file.text) };
        assert_eq!(found.comment.as_ref(), Some(&added[0].comment));
        assert_eq!(edited.without(found, &Context::default()).unwrap().file.text, text);
    }
}

#[test]
fn sigma_filters() {
    let text = format!("{SIGMA}  condition: run\n");
    let added = ["a", "b"].map(|value| exclusion(&[term("user", Matcher::Equals, &[value])], value));
    let rule = rule(&[&text, &sigma::filter_file("Known", &[&rule(&[&text])], &added)]);
    let rest = rule.without(&rule.exclusions()[0], &Context::default()).unwrap();
    assert_eq!(rule.changes(&rest).next().unwrap().1.path.to_str(), Some("1.yml"));
    let [last] = &rest.exclusions()[..] else { panic!("one should be left") };
    assert_eq!(last.comment.as_deref(), Some("b"));
    assert!(rest.without(last, &Context::default()).unwrap_err().contains("cannot do without"));
}

#[test]
fn spl_terms_and_macros() {
    let detection = "name: A\nsearch: NOT a=1 AND b=2 NOT index=test `usual` | `a_filter`\n";
    let filter = "name: a_filter\ndefinition: search ```backups``` NOT (d=4 e=5)\n";
    assert_snapshot!(each_removed(&[detection, filter, "name: usual\ndefinition: f=6 NOT c=3\n"]), @r#"
    == a=1 None
    name: A
    search: b=2 NOT index=test `usual` | `a_filter`
    == c=3 None
    the exclusion is part of a macro that other rules may use
    == (d=4 and e=5) Some("backups")
    name: a_filter
    definition: search *
    "#);
}

#[test]
fn cql_steps() {
    let text = "name: A\nsearch:\n  filter: |\n    a=1 // first\n    | b!=2 // second\n    // third\n    | not c=3\n";
    assert_snapshot!(each_removed(&[text]), @r#"
    == b='2' Some("second")
    name: A
    search:
      filter: |
        a=1 // first
        // third
        | not c=3
    == c='3' Some("third")
    name: A
    search:
      filter: |
        a=1 // first
        | b!=2 // second
    "#);
}
