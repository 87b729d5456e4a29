//! The loop, through each protocol. The scripted model fails a test whose requests break a provider's rules.

use serde_json::{Value, json};
use squelch_agent::scripted::{ScriptedModel, Step};
use squelch_agent::{Ending, Stop};

use crate::bench::{Bench, PROVIDERS, echo, submit};

fn with_each_provider(steps: &[Step], check: impl Fn(&mut Bench, &ScriptedModel)) {
    for provider in PROVIDERS {
        let model = ScriptedModel::start(steps.to_vec());
        check(&mut Bench::new(provider, &model.url), &model);
        assert_eq!(model.requests().len(), steps.len(), "{provider}");
    }
}

fn eventful() -> Vec<Step> {
    let both = Step::Calls(["één", "two"].map(|value| ("echo".into(), json!({"value": value}))).into());
    vec![
        both,
        Step::Say("Hm.".into()),
        Step::Say("".into()),
        Step::CutOff("echo".into()),
        submit("wrong"),
        submit("done"),
    ]
}

#[test]
fn a_run_reports_its_turns_tokens_cost_and_tools() {
    with_each_provider(&[echo("a"), submit("done")], |bench, _| {
        let report = bench.report();
        assert!(matches!(report.ending, Ending::Answered(answer) if answer.value == "done"));
        let mut used = json!(report.statistics);
        assert!(used["milliseconds"].take().is_u64());
        let expected = json!({
            "model": "claude-opus-5-6", "turns": 2, "input_tokens": 200, "cache_read_tokens": 2000,
            "cache_write_tokens": 0, "output_tokens": 100, "cost": 3200, "cost_without_caching": 10800,
            "milliseconds": null, "tools": {"echo": 1},
        });
        assert_eq!(used, expected);
        assert_eq!(bench.store.runs("test", "").unwrap()[0].statistics, Some(report.statistics));
        assert_eq!(bench.store.spent_today().unwrap(), 3200);
    });
}

#[test]
fn system_tools_and_earlier_messages_never_change_apart_from_cache_markers() {
    with_each_provider(&eventful(), |bench, model| {
        assert_eq!(bench.ending().unwrap(), "done");
        let unmarked = |value: &Value| value.to_string().replace(r#","cache_control":{"type":"ephemeral"}"#, "");
        for pair in model.requests().windows(2) {
            let (before, after) = (&pair[0].body, &pair[1].body);
            assert_eq!((&before["system"], &before["tools"]), (&after["system"], &after["tools"]));
            assert!(unmarked(&after["messages"]).starts_with(unmarked(&before["messages"]).trim_end_matches(']')));
        }
    });
}

#[test]
fn a_run_restarted_after_every_step_sends_the_same_requests_though_its_prompts_change() {
    for provider in PROVIDERS {
        let (steady, restarted) = (ScriptedModel::start(eventful()), ScriptedModel::start(eventful()));
        Bench::new(provider, &steady.url).ending().unwrap();
        let mut bench = Bench::new(provider, &restarted.url);
        while let Ending::Paused = bench.step() {
            bench.lane.prompts.clear();
            bench.lane.task = "Something else.".into();
        }
        let bodies = |model: &ScriptedModel| Vec::from_iter(model.requests().iter().map(|it| it.body.to_string()));
        assert_eq!(bodies(&restarted), bodies(&steady));
        assert_eq!(bench.echoed(), ["één", "two"]);
        // The answer is paid for even if the crash came before it was stored.
        assert_eq!(bench.ending().unwrap(), "done");
    }
}

#[test]
fn a_run_is_not_resumed_in_another_protocol_or_without_its_aliases() {
    let model = ScriptedModel::start([]);
    let mut bench = Bench::new("anthropic", &model.url);
    bench.step();
    bench.agent["aliases"] = json!(true);
    assert_eq!(bench.ending(), Err(Stop::SettingsChanged));
    (bench.agent["aliases"], bench.model["provider"]) = (json!(false), json!("openai"));
    assert_eq!(bench.ending(), Err(Stop::SettingsChanged));
}

#[test]
fn a_cut_off_call_is_not_run() {
    with_each_provider(&[Step::CutOff("echo".into()), submit("done")], |bench, model| {
        bench.ending().unwrap();
        assert!(bench.echoed().is_empty());
        assert!(model.requests()[1].newest().contains("cut off"));
    });
}

#[test]
fn a_turn_without_a_call_is_nudged_but_not_for_ever() {
    with_each_provider(&vec![Step::Say(r#"{"value": "done"}"#.into()); 4], |bench, model| {
        assert_eq!(bench.ending(), Err(Stop::NoToolCall));
        assert!(model.requests()[1].newest().contains("finish with submit"));
    });
}

#[test]
fn a_run_ends_after_25_turns_with_a_warning_before_and_its_findings_after() {
    with_each_provider(&vec![echo("a clue"); 25], |bench, model| {
        let Ending::Stopped { stop, findings } = bench.report().ending else { panic!("it did not stop") };
        assert_eq!(stop, Stop::Turns(25));
        assert!(findings.ends_with(r#"r25 gave: {"echo":"a clue"}"#), "{findings}");
        let warned = model.requests().iter().position(|request| request.newest().contains("nearly used up"));
        assert_eq!(warned, Some(23));
    });
}

#[test]
fn a_faulty_answer_goes_back_twice() {
    let misshapen = Step::call("submit", json!({"value": 1}));
    with_each_provider(&[submit("wrong"), misshapen.clone(), submit("done")], |bench, model| {
        assert_eq!(bench.ending().unwrap(), "done");
        assert!(model.requests()[1].newest().contains("that is wrong"));
        assert!(model.requests()[2].newest().contains("arguments/value"));
    });
    with_each_provider(&[submit("wrong"), misshapen, submit("wrong")], |bench, _| {
        assert_eq!(bench.ending(), Err(Stop::InvalidAnswer));
    });
}

#[test]
fn an_answer_given_before_its_own_look_ups_return_is_not_accepted() {
    let hasty = Step::Calls(["submit", "echo"].map(|tool| (tool.into(), json!({"value": "hasty"}))).into());
    with_each_provider(&[hasty, submit("done")], |bench, _| assert_eq!(bench.ending().unwrap(), "done"));
}

#[test]
fn unknown_misused_and_broken_tools_read_as_failed() {
    let steps =
        [Step::call("delete", json!({})), Step::call("echo", json!({"other": 1})), echo("panic"), submit("done")];
    with_each_provider(&steps, |bench, model| {
        bench.ending().unwrap();
        assert!(bench.echoed().is_empty());
        assert!(model.requests()[1..].iter().all(|request| request.newest().contains("status=\"FAILED")));
    });
}

#[test]
fn a_turn_runs_twelve_calls_at_most() {
    let flood = Step::Calls(vec![("echo".into(), json!({"value": "a"})); 14]);
    with_each_provider(&[flood, submit("done")], |bench, _| {
        bench.ending().unwrap();
        assert_eq!(bench.echoed().len(), 12);
    });
}

#[test]
fn a_refusal_goes_to_the_fallback_for_the_rest_of_the_run() {
    with_each_provider(&[echo("a"), Step::Refuse, echo("b"), submit("done")], |bench, model| {
        bench.model["fallback"] = json!("claude-haiku-4-5");
        assert_eq!(bench.report().statistics.cost, 2 * 1600 + 2 * 450);
        let requests = Vec::from_iter(model.requests().iter().map(|it| format!("{} {}", it.path, it.body)));
        assert_eq!(Vec::from_iter(requests.iter().map(|it| it.contains("haiku"))), [false, false, true, true]);
        assert!(!requests[3].contains("Partial answer"));
    });
}

#[test]
fn a_refusal_by_every_model_is_no_answer() {
    with_each_provider(&[Step::Refuse], |bench, _| assert_eq!(bench.ending(), Err(Stop::Refused)));
    with_each_provider(&[Step::Refuse, Step::Refuse], |bench, _| {
        bench.model["fallback"] = json!("claude-haiku-4-5");
        assert_eq!(bench.ending(), Err(Stop::Refused));
    });
}

#[test]
fn rate_limits_and_overload_are_waited_out_at_no_cost() {
    let steps = [Step::Reject(429, "rate_limit_error"), Step::Reject(529, "overloaded_error"), submit("done")];
    with_each_provider(&steps, |bench, _| assert_eq!(bench.report().statistics.cost, 1600));
    with_each_provider(&vec![Step::Reject(429, "rate_limit_error"); 4], |bench, _| {
        assert!(matches!(bench.ending(), Err(Stop::Unavailable(reason)) if reason.contains("429")));
    });
}

#[test]
fn lasting_errors_are_not_retried() {
    for step in [
        Step::Reject(400, "bad"),
        Step::Reject(429, "enforced_spend_limit_reached"),
        Step::Reject(429, "insufficient_quota"),
    ] {
        with_each_provider(&[step], |bench, _| assert!(matches!(bench.ending(), Err(Stop::Rejected(_)))));
    }
}

#[test]
fn nothing_of_a_broken_stream_is_run_and_it_is_charged_in_full() {
    for broken in [Step::Break(echo("lost").into()), Step::StreamError] {
        with_each_provider(&[broken, submit("done")], |bench, model| {
            // Stepping skips the pause before the retry.
            while let Ending::Paused = bench.step() {}
            assert!(bench.echoed().is_empty());
            assert_eq!(model.requests()[0].body, model.requests()[1].body);
            assert!(bench.store.spent_today().unwrap() > 16_000 * 20);
        });
    }
}
