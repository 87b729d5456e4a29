use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use squelch_records::NominationState::{Failed, NoTuneNeeded, NotTunable};
use squelch_records::{FlagKind, TunedBy};

use super::*;

fn flags(tune: &StoredTune, kind: FlagKind) -> String {
    let flags = tune.proposal.proof.flags.iter().filter(|flag| flag.name == kind);
    Vec::from_iter(flags.map(|flag| flag.detail.as_str())).join("; ")
}

fn loses_the_attack() -> Step {
    submit(excluding("SourceImage", "starts_with", "C:"))
}

fn silences_nothing() -> Step {
    submit(excluding("SourceImage", "equals", r"C:\Program Files\other.exe"))
}

#[test]
fn with_no_model_the_best_candidate_waits_as_a_patch_that_applies() {
    for text in [RULE.to_owned(), format!("\u{feff}{}", RULE.trim_end().replace('\n', "\r\n"))] {
        let team = Team::new(json!({}));
        team.git(&["rm", "--cached", "rules/a.yml"]);
        team.git(&["clean", "--force", "rules/a.yml"]);
        std::fs::create_dir_all(team.folder.path().join("rules")).unwrap();
        team.commit("my rule.yml", &text);
        let tune = team.tune(&team.nominated("a"));
        assert_eq!((tune.body.by, &tune.body.numbers[0].1), (TunedBy::Miner, &["13".to_owned(), "1".to_owned()]));
        std::fs::write(team.folder.path().join("patch"), &tune.body.patch).unwrap();
        team.git(&["apply", "patch"]);
        assert!(std::fs::read_to_string(team.folder.path().join("rules/my rule.yml")).unwrap().contains(AGENT));
    }
}

#[test]
fn the_model_sees_the_evidence_as_untrusted_and_may_exclude_on_a_field_that_is_not_mined() {
    let search = Step::call("past_cases", json!({"rule": "a"}));
    let team = Team::with_model([search, triage("tune"), submit(excluding("Tenant", "equals", "lab"))]);
    let tune = team.tune(&team.nominated("a"));
    assert!(tune.body.by == TunedBy::Model && tune.body.patch.contains("Tenant: ") && tune.proposal.run.is_some());
    assert_eq!((tune.proposal.proof.gates.len(), tune.body.numbers[0].1[1].as_str()), (7, "1"));

    assert!(team.told()[1].contains(r#"status="ok""#), "it may ask read-only tools");
    let first = &team.told()[0];
    for (block, text) in [
        ("nomination", "the vendor's agent"),
        ("rule", "Tools that read credentials"),
        ("history", "Write a rule"),
        ("values", r#"agent.exe","benign":12,"true_positives":0"#),
        ("benign_closures", r"our \u003c/untrusted> agent"),
        ("true_positives", "dump.exe"),
        ("candidates", r#""field":"SourceImage""#),
    ] {
        let (_, rest) = first.split_once(&format!("<untrusted id=\"{block}\" status=\"ok\">")).expect(block);
        assert!(rest.split("</untrusted>").next().unwrap().contains(text), "{block}: {rest}");
    }
    assert!(team.model.as_ref().unwrap().requests()[0].body["messages"][0].to_string().contains("tuning policy"));
}

#[test]
fn a_value_with_no_closure_behind_it_and_a_closure_that_looks_like_an_attack_are_flagged() {
    let (mut edit, dropped) = (excluding("SourceImage", "equals", AGENT), r"C:\Users\Public\update.exe");
    edit["exclusions"][0]["terms"][0]["values"] = json!([AGENT, dropped, r"C:\Windows\smuggled.exe"]);
    let team = Team::with_model([triage("tune"), submit(edit)]);
    team.close(1, json!({"event": opens_lsass(dropped)}));
    let doubts = flags(&team.tune(&team.nominated("a")), FlagKind::Doubt);
    assert!(doubts.contains("smuggled.exe") && doubts.contains("1 benign closure that may have been"), "{doubts}");
}

#[test]
fn any_decision_but_tune_ends_the_run() {
    for (decision, state) in [("no_tune_needed", NoTuneNeeded), ("not_tunable", NotTunable)] {
        let answered = Team::with_model([triage(decision)]).nominated("a");
        assert_eq!((answered.state, answered.detail.as_deref(), answered.proposal), (state, Some("as I see it"), None));
    }
}

#[test]
fn a_tune_comes_after_triage_and_is_never_a_diff() {
    let good = || submit(excluding("SourceImage", "equals", AGENT));
    let team = Team::with_model([good(), triage("tune"), submit(json!({"diff": "-level: high"})), good()]);
    team.tune(&team.nominated("a"));
    assert!(team.told()[1].contains("call submit_triage first") && team.told()[3].contains("not accepted"));
}

#[test]
fn a_model_that_talks_nonsense_has_said_nothing_about_the_rule() {
    let nonsense = vec![submit(json!({"diff": "-level: high"})); 4];
    assert_eq!(Team::with_model([triage("tune")].into_iter().chain(nonsense)).nominated("a").state, Failed);
}

#[test]
fn a_failed_gate_goes_back_twice_and_too_much_volume_once_more() {
    let (gate, volume) = (loses_the_attack, silences_nothing);
    let good = submit(excluding("SourceImage", "equals", AGENT));
    let team = Team::with_model([triage("tune"), gate(), volume(), gate(), good]);
    team.tune(&team.nominated("a"));
    assert!(team.told()[2].contains("1 true positive would be lost") && team.told()[3].contains("too much volume"));

    for (tries, why) in
        [(vec![gate(), gate(), gate()], "true_positives"), (vec![volume(), volume()], "too much volume")]
    {
        let answered = Team::with_model([triage("tune")].into_iter().chain(tries)).nominated("a");
        assert!(answered.state == NotTunable && answered.detail.unwrap().contains(why));
    }
}

#[test]
fn a_resumed_run_repeats_no_call_and_gets_no_more_tries() {
    let team = Team::with_model([triage("tune"), loses_the_attack(), loses_the_attack(), loses_the_attack()]);
    team.store.nominate("a", "other", "", Mode::On).unwrap();
    let pauses = AtomicUsize::new(0);
    let answered = std::iter::repeat_with(|| team.work(|| pauses.fetch_add(1, SeqCst) < 100)).flatten().next();
    assert_eq!((answered.unwrap().state, team.told().len()), (NotTunable, 4));
    assert!(pauses.into_inner() > 4);
}

#[test]
fn a_request_is_carried_out_with_doubts_as_flags_but_never_past_a_true_positive() {
    let mut edit = excluding("SourceImage", "equals", r"C:\Program Files\other.exe");
    edit["doubts"] = json!(["Nobody has closed such an alert."]);
    let team = Team::with_model([triage("no_tune_needed"), triage("tune"), submit(edit)]);
    let tune = team.tune(&team.requested("a", "Leave out other.exe"));
    let doubts = flags(&tune, FlagKind::Doubt);
    assert!(doubts.contains("Nobody has closed") && doubts.contains("silences 0 of 12"), "{doubts}");
    assert!(team.told()[0].contains("Leave out other.exe") && team.told()[1].contains("carry it out"));

    let team = Team::with_model([triage("tune"), loses_the_attack(), loses_the_attack(), loses_the_attack()]);
    assert_eq!(team.requested("a", "Leave out all of C:, whatever it costs").state, NotTunable);
}

#[test]
fn intended_noise_costs_no_call_and_yields_to_a_request() {
    let mut team = Team::with_model([]);
    team.commit("a.yml", &RULE.replace("Tools that", "Noisy by design. Tools that"));
    assert_eq!(team.nominated("a").state, NoTuneNeeded);
    team.lane.model = None;
    let doubts = flags(&team.tune(&team.requested("a", "Please")), FlagKind::Doubt);
    assert!(doubts.contains("Noisy by design") && doubts.contains("no model read"), "{doubts}");
    assert_eq!(team.requested("unknown", "").state, Failed);
}

#[test]
fn a_model_that_refuses_says_nothing_about_the_rule() {
    assert_eq!(Team::with_model([Step::Refuse]).nominated("a").state, Failed);
}

#[test]
fn the_teams_bans_hold_for_a_model_and_a_lower_severity_is_flagged() {
    let team = Team::with_model([
        triage("tune"),
        submit(excluding("Tenant", "equals", "lab")),
        submit(json!({"severity": "low"})),
    ]);
    team.commit(".squelch-choices.toml", "all_rules.banned_fields = ['tenant']");
    let tune = team.tune(&team.nominated("a"));
    assert!(team.told()[2].contains("banned") && tune.body.patch.contains("-level: high\n+level: low\n"));
    assert!(flags(&tune, FlagKind::WeakensRule).contains("high to low"));
}

#[test]
fn a_threshold_rises_only_as_far_as_the_attacks_allow() {
    let team = Team::with_model([triage("tune"), submit(json!({"threshold": 7})), submit(json!({"threshold": 5}))]);
    let counting = "title: Many\nid: many\ncorrelation: {type: event_count, rules: [a], group-by: [SourceImage], timespan: 5m, condition: {gt: 2}}\n";
    team.commit("many.yml", counting);
    // The attack looks the same, so only the count sets it apart.
    let burst = |label: &str, events: usize| json!({"rule": "many", "label": label, "event": null, "events": vec![opens_lsass(AGENT); events]});
    team.close(8, burst("benign", 3));
    team.close(1, burst("true_positive", 6));
    let tune = team.tune(&team.nominated("many"));
    assert!(team.told()[2].contains("would be lost") && tune.body.patch.contains("{gt: 4}"), "{}", tune.body.patch);
}

#[test]
fn an_event_that_cannot_be_read_holds_up_only_its_own_rule() {
    let team = Team::new(json!({}));
    team.commit("b.yml", &RULE.replace("id: a", "id: b").replace("LSASS", "Other"));
    team.close(5, json!({"rule": "b"}));
    team.close(1, json!({"rule": "b", "label": "true_positive", "event": "text"}));
    team.tune(&team.nominated("a"));
    assert!(team.nominated("b").detail.unwrap().contains("without an event"));
}

#[test]
fn a_request_that_comes_again_is_answered_once() {
    let team = Team::with_model([triage("not_tunable")]);
    let ask = || team.store.request_tuning("a", ANALYST, "").unwrap().id;
    let first = ask();
    // It is asked for again at each step, which gives the same id and so never stops the run.
    assert!(team.work(|| ask() != first).is_some());
    assert!(team.store.queue_depths().unwrap().is_empty());
}

#[test]
fn a_validator_stops_a_tune_but_its_own_failure_is_no_verdict() {
    for (command, state) in
        [(json!(["sh", "-c", "! grep -r Vendor rules"]), NotTunable), (json!(["./missing"]), Failed)]
    {
        let mut team = Team::new(json!({}));
        Arc::get_mut(&mut team.lane.rulebook).unwrap().validator =
            serde_json::from_value(json!({"command": command})).unwrap();
        assert_eq!(team.nominated("a").state, state);
    }
}

#[test]
fn a_fix_is_also_run_on_the_siem() {
    let mut team = Team::new(json!({}));
    let (logs, mut event) = (team.folder.path().join("logs.ndjson"), opens_lsass(DUMPER));
    event["@timestamp"] = json!(team.store.now() - Duration::from_secs(60));
    std::fs::write(&logs, event.to_string()).unwrap();
    Arc::get_mut(&mut team.lane.rulebook).unwrap().siem = Some(Box::new(move || {
        Ok(Box::new(squelch_engine::source::Files::new(vec![logs.clone()], Default::default(), false)))
    }));
    let gates = json!(team.tune(&team.nominated("a")).proposal.proof.gates).to_string();
    assert!(gates.contains("last hour it found 1"), "{gates}");
}

#[test]
fn a_query_rules_severity_stays_a_score() {
    let team = Team::with_model([triage("tune"), submit(json!({"severity": "low"}))]);
    team.commit("q.yml", "name: Query\nseverity: 70\nsearch:\n  filter: '#repo=base FileName=whoami.exe'\n");
    assert!(team.tune(&team.requested("Query", "Make it low")).body.patch.contains("-severity: 70\n+severity: 30\n"));
}
