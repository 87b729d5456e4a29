//! Published rules, under `data` in the folder that `SQUELCH_SHARED` names.

use std::path::PathBuf;

use squelch_rules::{Condition, Context, Matcher, Role, RuleSet};

use crate::queries::{edit, term};

fn check(folder: &str) {
    let root = PathBuf::from(std::env::var_os("SQUELCH_SHARED").expect("set SQUELCH_SHARED")).join("data").join(folder);
    let files = RuleSet::read(std::slice::from_ref(&root)).unwrap();
    let set = RuleSet::parse(&files, &Context::default());
    assert!(set.diagnostics.is_empty(), "{}", set.diagnostics[0].render(false));
    assert_eq!(set.rules.len(), files.iter().filter(|file| file.path.starts_with(&root)).count());

    let (mut placed, mut understood) = (0, 0);
    for rule in &set.rules {
        let condition = rule.condition().unwrap().ignoring(Role::Source);
        understood += usize::from(!condition.nodes().any(|(node, _)| matches!(node, Condition::Opaque(_))));
        let Ok(place) = rule.exclusion_place().inspect_err(|why| println!("{}: {why}", rule.title)) else { continue };
        assert!(place.open || !place.fields.is_empty());
        for field in place.fields.iter().map(String::as_str).chain(place.open.then_some("other")) {
            let edited = edit(rule, &[term(field, Matcher::Equals, &[r#"C:\it's "x": #1"#])], "owner: soc");
            assert!(!edited.starts_with("refused"), "{}: {edited}", rule.title);
        }
        placed += 1;
    }
    let (loaded, refused) = (set.rules.len(), set.rules.len() - placed);
    println!(
        "{folder}: {loaded} load, {understood} are read in full, {placed} take an exclusion, {refused} say why not"
    );
    assert!(placed > 0);
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn splunk_corpus() {
    check("splunk-detections/detections");
}

#[test]
#[ignore = "needs SQUELCH_SHARED"]
fn crowdstrike_corpus() {
    check("crowdstrike-ngsiem-rules/rules");
}
