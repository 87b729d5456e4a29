use serde_json::{Value, json};

use crate::history::{DAY, HOUR, attack, bare, play, process, replay, routine, time, with};

const AGENT: &str = r"C:\Program Files\Backup\agent.exe";
const END: i64 = 2 * DAY;

fn verdict_on(mut alerts: Vec<Value>, more: impl IntoIterator<Item = Value>) -> String {
    alerts.extend(more);
    replay(&alerts, json!({"closing": {"audit_share": 0}})).of("attack").to_owned()
}

/// `planted` is stopped by `guard`, and gets through with only that guard's reason taken away.
fn only(guard: &str, history: Vec<Value>, planted: Vec<Value>, without_reason: Vec<Value>) {
    assert_eq!(verdict_on(history.clone(), planted), guard);
    assert_eq!(verdict_on(history, without_reason), "close");
}

fn backup_attack(minute: i64) -> Value {
    attack(bare(minute, "backup", "db"))
}

/// The same job on eighty hosts, once each.
fn fleet() -> Vec<Value> {
    (0..80).map(|host| process(host * 15, &format!("ws-{host}"), AGENT, &format!("agent.exe /job {host}"))).collect()
}

#[test]
fn it_takes_fifty_nine_trials_whose_labels_have_arrived() {
    let trials = |count: i64| Vec::from_iter((0..count).map(|trial| bare(trial * 10, "backup", "db")));
    assert_eq!(verdict_on(trials(58), [backup_attack(DAY)]), "too_few_trials");
    assert_eq!(verdict_on(trials(59), [backup_attack(DAY)]), "close");
    assert_eq!(verdict_on(trials(59), [backup_attack(580 + HOUR - 1)]), "too_few_trials");
    let strict = json!({"closing": {"miss_limit": 0.01}});
    assert_eq!(replay(&[trials(59), vec![backup_attack(DAY)]].concat(), strict).of("attack"), "too_few_trials");
}

#[test]
fn repeats_within_ten_minutes_are_one_trial() {
    let repeats = Vec::from_iter((0..570).map(|minute| bare(minute, "backup", "db")));
    assert_eq!(verdict_on(repeats, [backup_attack(DAY)]), "too_few_trials");
}

#[test]
fn closures_by_software_are_no_evidence() {
    for closer in ["agent", "precedent", "automation"] {
        let history = routine().into_iter().map(|alert| with(alert, "labelled_by", closer)).collect();
        assert_eq!(verdict_on(history, [backup_attack(END)]), "too_few_trials");
    }
}

#[test]
fn one_true_positive_bars_the_pattern() {
    let earlier = with(bare(-DAY, "backup", "db"), "label", "true_positive");
    only("true_positive", routine(), vec![earlier, backup_attack(END)], vec![backup_attack(END)]);
}

#[test]
fn it_stands_aside_for_a_critical_alert() {
    let severe = |severity: &str| {
        let alerts = routine().into_iter().chain([backup_attack(END)]);
        verdict_on(alerts.map(|alert| with(alert, "severity", severity)).collect(), [])
    };
    assert_eq!([severe("critical"), severe("high")], ["critical", "close"]);
}

#[test]
fn it_stands_aside_when_the_precedent_is_old() {
    only("old", routine(), vec![backup_attack(31 * DAY)], vec![backup_attack(29 * DAY)]);
}

#[test]
fn it_stands_aside_for_a_burst_beyond_what_people_reviewed() {
    only("burst", routine(), vec![bare(END, "backup", "db"), backup_attack(END + 1)], vec![backup_attack(END + 1)]);
    let reviewed = vec![bare(1, "backup", "db"), bare(END, "backup", "db"), backup_attack(END + 1)];
    assert_eq!(verdict_on(routine(), reviewed), "close");
}

#[test]
fn it_stands_aside_for_a_burst_across_hosts() {
    let spreading = attack(process(END + 1, "ws-2", AGENT, "agent.exe /job 2"));
    only("burst", fleet(), vec![process(END, "ws-1", AGENT, "agent.exe /job 1"), spreading.clone()], vec![spreading]);
}

#[test]
fn it_stands_aside_for_fresh_activity_on_the_host_or_user() {
    let scan = |minute| bare(minute, "port scan", "db");
    only(
        "fresh_activity",
        routine(),
        vec![scan(END - 5), backup_attack(END)],
        vec![scan(END - 11), backup_attack(END)],
    );

    let by = |alert: Value, user: &str| {
        with(alert.clone(), "entities", json!({"host": alert["entities"]["host"], "user": user}))
    };
    let history = routine().into_iter().map(|alert| by(alert, "svc-backup")).collect();
    let login = |user| vec![by(bare(END - 5, "odd login", "vpn"), user), by(backup_attack(END), "svc-backup")];
    only("fresh_activity", history, login("svc-backup"), login("svc-web"));
}

#[test]
fn it_stands_aside_during_an_incident_until_a_person_who_knows_of_it_has_looked() {
    let found = |host| with(bare(END, "web shell", host), "label", "true_positive");
    let later = backup_attack(END + 3 * HOUR);
    only("incident", routine(), vec![found("db"), later.clone()], vec![found("web"), later.clone()]);
    let reviewed_at = |minute| verdict_on(routine(), [found("db"), bare(minute, "backup", "db"), later.clone()]);
    assert_eq!([reviewed_at(END + 1), reviewed_at(END + HOUR + 1)], ["incident", "close"]);
    assert_eq!(verdict_on(routine(), [found("db"), backup_attack(END + 6 * HOUR)]), "close");
}

#[test]
fn it_stands_aside_for_anything_new() {
    let saying = |alert, text: &str| with(alert, "event", json!({"message": text}));
    let history = Vec::from_iter(routine().into_iter().map(|alert| saying(alert, "read 15 files in /srv")));
    let planted = |text| vec![saying(backup_attack(END), text)];
    only("new", history, planted("read 1 files in /etc"), planted("read 16 files in /srv"));

    let run = |command| vec![attack(process(END, "ws-1", AGENT, command))];
    let varied =
        (0..80).map(|at| process(at * 15, &format!("ws-{at}"), AGENT, ["agent.exe a", "agent.exe b"][at as usize % 2]));
    only("new", varied.collect(), run("agent.exe export"), run("agent.exe a"));
}

#[test]
fn a_mined_pattern_carries_to_a_new_host_but_not_to_a_look_alike() {
    let run = |image| [attack(process(END, "unseen", image, "agent.exe /job 7"))];
    assert_eq!(verdict_on(fleet(), run(AGENT)), "close");
    assert_eq!(verdict_on(fleet(), run(r"C:\Users\Public\agent.exe")), "too_few_trials");
    let anywhere = r"C:\Users\Public\agent.exe";
    let forgeable = (0..80).map(|host| process(host * 15, &format!("ws-{host}"), anywhere, "agent.exe /job 7"));
    assert_eq!(verdict_on(forgeable.collect(), run(anywhere)), "too_few_trials");
}

#[test]
fn a_program_that_comes_after_a_long_routine_is_mined_too() {
    let late = r"C:\Program Files\Inventory\collect.exe";
    let job = |at: i64| process(at * 5, &format!("ws-{at}"), if at < 300 { AGENT } else { late }, "run /job 7");
    let run = || [attack(process(END, "unseen", late, "run /job 7"))];
    assert_eq!(verdict_on((0..300).map(job).collect(), run()), "too_few_trials");
    assert_eq!(verdict_on((0..450).map(job).collect(), run()), "close");
}

#[test]
fn closures_that_look_like_attacks_make_no_precedent() {
    let dump =
        |minute| process(minute, "db", r"C:\Program Files\Tools\mimikatz.exe", "mimikatz.exe sekurlsa::logonpasswords");
    assert_eq!(verdict_on((0..100).map(|at| dump(at * 15)).collect(), [attack(dump(END))]), "too_few_trials");
}

#[test]
fn hosts_with_ten_trials_pool_them_until_the_rule_catches_an_attack_on_one() {
    let on = |host: &'static str, trials| (0..trials).map(move |trial| bare(trial * 20, "backup", host));
    let planted = attack(bare(END, "backup", "web"));
    assert_eq!(verdict_on(routine(), on("web", 9).chain([planted.clone()])), "too_few_trials");
    assert_eq!(verdict_on(routine(), on("web", 10).chain([planted.clone()])), "close");
    let miss = with(bare(300, "backup", "mail"), "label", "true_positive");
    assert_eq!(
        verdict_on(routine(), on("web", 10).chain(on("mail", 10)).chain([miss, planted.clone()])),
        "too_few_trials"
    );

    let pool = |hosts: &[&'static str]| Vec::from_iter(hosts.iter().flat_map(|host| on(host, 12)));
    assert_eq!(verdict_on(pool(&["web", "a", "b", "c"]), [planted.clone()]), "too_few_trials");
    let elsewhere = with(bare(END + 1, "backup", "a"), "label", "true_positive");
    let alerts = [
        pool(&["web", "a", "b", "c", "d"]),
        vec![bare(END, "backup", "web"), with(elsewhere, "severity", "high"), bare(END + DAY, "x", "y")],
    ];
    let total = replay(&alerts.concat(), json!({"closing": {"audit_share": 0}})).report.total;
    assert_eq!((total.benign_closed, total.reopened), (1, 1));
}

#[test]
fn a_closed_attack_is_seen_only_by_an_audit_which_revokes_the_pattern_and_reopens_its_closures() {
    let alerts = [
        routine(),
        vec![backup_attack(END), bare(END + 30, "backup", "db"), with(bare(END + DAY, "backup", "db"), "id", "next")],
    ]
    .concat();
    let unaudited = replay(&alerts, json!({"closing": {"audit_share": 0}}));
    assert_eq!((unaudited.of("next"), unaudited.report.total.reopened), ("close", 0));
    let audited = replay(&alerts, json!({"closing": {"audit_share": 1}}));
    assert_eq!((audited.of("attack"), audited.of("next")), ("close", "true_positive"));
    let total = audited.report.total;
    assert_eq!((total.attacks_closed, total.reopened, total.missed_trials), (1, 1, 1));
    assert!(total.miss_bound > 0.05 && total.audited == total.benign_closed + 1);
}

#[test]
fn a_rule_that_is_off_stays_off_in_a_replay() {
    let settings = json!({"closing": {"rules": {"backup": {"precedent": "off"}}}});
    assert_eq!(replay(&[routine(), vec![backup_attack(END)]].concat(), settings).of("attack"), "off");
}

#[test]
fn no_decision_depends_on_a_later_alert_or_on_a_label_that_has_not_arrived() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let alerts = Vec::from_iter((0..600).map(|at| {
            let host = ["db", "web"][random.usize(..2)];
            let alert = match random.u8(..40) {
                0 => bare(at * 6, "rare", host),
                1..20 => process(at * 6, host, AGENT, "agent.exe"),
                _ => bare(at * 6, "backup", host),
            };
            if at > 400 && random.u8(..50) == 0 { with(alert, "label", "true_positive") } else { alert }
        }));
        let alerts =
            Vec::from_iter(alerts.into_iter().enumerate().map(|(id, alert)| with(alert, "id", id.to_string())));
        let settings = json!({"closing": {"audit_share": 0.2}});
        let whole = replay(&alerts, settings.clone());
        assert!(whole.report.total.benign_closed > 20, "{seed}");
        let end = random.usize(300..600);
        let mut flipped = alerts[..end].to_vec();
        flipped[end - 10..].iter_mut().for_each(|alert| alert["label"] = "true_positive".into());
        flipped.reverse();
        assert!(play(&flipped, settings, None).decisions == whole.decisions[..end], "{seed}");
    }
}

#[test]
fn what_is_missing_or_outside_the_fingerprint_can_be_new_too() {
    let run = process(0, "db", AGENT, "agent.exe")["event"].take();
    let grant = |policy: &str| json!({"eventName": "AttachUserPolicy", "requestParameters": {"policyArn": policy}});
    let login = |key: &str, value: Value| with(json!({"message": "login"}), key, value);
    for (key, usual, planted) in [
        ("event", run.clone(), Value::Null),
        ("event", run.clone(), with(run.clone(), "CommandLine", Value::Null)),
        ("event", grant("ReadOnlyAccess"), grant("AdministratorAccess")),
        ("event", login("from", json!("10.0.0.5")), login("from", json!("203.0.113.9"))),
        ("event", login("mfa", json!(true)), login("mfa", json!(false))),
        ("event", login("port", json!(443)), login("port", json!(4444))),
        ("title", json!("Found a test file on db"), json!("Found a stealer on db")),
        ("events", json!([]), json!([with(run.clone(), "CommandLine", "agent.exe export")])),
    ] {
        let having = |alert, value: &Value| with(with(alert, "event", run.clone()), key, value.clone());
        let history = routine().into_iter().map(|alert| having(alert, &usual)).collect();
        only("new", history, vec![having(backup_attack(END), &planted)], vec![having(backup_attack(END), &usual)]);
    }
}

#[test]
fn a_detail_that_people_have_seen_vary_may_take_a_new_value() {
    let from = |alert, port: usize| with(alert, "event", json!({"message": "login", "port": port}));
    let history = routine().into_iter().enumerate().map(|(port, alert)| from(alert, port)).collect();
    assert_eq!(verdict_on(history, [from(backup_attack(END), 4444)]), "close");
}

#[test]
fn a_review_that_is_too_old_vouches_for_no_value_and_no_rate() {
    let saying = |alert, text: &str| with(alert, "event", json!({"message": text}));
    let usual = |minute| saying(bare(minute, "backup", "db"), "read");
    let after = |days: i64, once: Vec<Value>, planted: Vec<Value>| {
        let once = once.into_iter().enumerate().map(|(at, one)| with(one, "time", json!(time(at as i64 - days * DAY))));
        verdict_on(once.chain((0..END).step_by(20).map(usual)).collect(), planted)
    };
    let value = |days| after(days, vec![saying(usual(0), "wiped")], vec![saying(backup_attack(END), "wiped")]);
    let rate = |days| after(days, vec![usual(0); 3], vec![usual(END), attack(usual(END + 1))]);
    assert_eq!([value(20), value(40), rate(20), rate(40)], ["close", "new", "close", "burst"]);
}

#[test]
fn a_critical_alert_is_fresh_even_in_an_incident_that_people_know_of() {
    let shell = |minute, severity: &str| with(bare(minute, "web shell", "db"), "severity", severity);
    let known = vec![with(shell(END, "high"), "label", "true_positive"), bare(END + HOUR + 1, "backup", "db")];
    let then = |severity| vec![shell(END + 3 * HOUR - 1, severity), backup_attack(END + 3 * HOUR)];
    only("fresh_activity", [routine(), known].concat(), then("critical"), then("high"));
}

#[test]
fn a_field_that_tells_the_label_does_not_save_an_attack_from_being_closed() {
    let ending = |alert, text: &str| with(alert, "event", json!({"message": "read", "resolution": text}));
    let history = routine().into_iter().map(|alert| ending(alert, "routine")).collect();
    assert_eq!(verdict_on(history, [ending(backup_attack(END), "contained")]), "close");
}

#[test]
fn a_revoked_pattern_closes_nothing_when_it_is_mined_again() {
    let job = |minute, at: i64| process(minute, &format!("ws-{at}"), AGENT, "agent.exe");
    let jobs = |from: i64| Vec::from_iter((0..80).map(|at| job(from + at * 15, at)));
    let eventless = with(bare(END, "process", "elsewhere"), "label", "true_positive");
    let alerts = [jobs(0), vec![eventless], jobs(END + DAY), vec![attack(job(END + 2 * DAY, 99))]].concat();
    let results = replay(&alerts, json!({"closing": {"audit_share": 0}}));
    assert_eq!(results.decisions.last().unwrap()["decision"], "escalate");
}

#[test]
fn a_review_ends_an_incident_though_its_case_is_still_open_unless_the_settings_forbid_it() {
    let found = with(bare(END, "web shell", "db"), "label", "true_positive");
    let unlabelled = with(bare(END + 1, "port scan", "db"), "label", Value::Null);
    let alerts =
        [routine(), vec![found, unlabelled, bare(END + HOUR + 1, "backup", "db"), backup_attack(END + 3 * HOUR)]]
            .concat();
    let verdict =
        |ends: bool| replay(&alerts, json!({"closing": {"review_ends_incident": ends}})).of("attack").to_owned();
    assert_eq!([verdict(true), verdict(false)], ["close", "incident"]);
}
