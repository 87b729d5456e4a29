//! Compares the output of two runs of a validator whose format is unknown.
//!
//! Lines are compared with their numbers and timings blanked, since an edit shifts positions and adds files. Each old
//! line excuses one new line, so a second finding of the same kind is new. So is a rise in a count of problems.

use std::collections::HashMap;

use super::run::Report;

const PROBLEM: &str = r"(?:errors?|warn\w*|issues?|problems?|fail\w*|violations?|findings?|invalid)";

/// What `after` reports and `before` does not.
pub(super) fn new_since(before: &Report, after: &Report) -> Vec<String> {
    let mut excuses: HashMap<String, Vec<u64>> = HashMap::new();
    for line in lines(before) {
        excuses.entry(shape(&line)).or_default().push(problems_counted(&line));
    }
    let mut is_excused = |line: &str| {
        let (counts, count) = (excuses.entry(shape(line)).or_default(), problems_counted(line));
        let closest = (0..counts.len()).filter(|&index| counts[index] >= count).min_by_key(|&index| counts[index]);
        closest.map(|index| counts.swap_remove(index)).is_some()
    };
    let mut new: Vec<String> = lines(after).filter(|line| !is_excused(line)).collect();
    if after.exit_code != 0 && after.exit_code != before.exit_code {
        new.push(format!("exit status {} (was {})", after.exit_code, before.exit_code));
    }
    new
}

/// The lines that may be findings, without colour codes.
fn lines(report: &Report) -> impl Iterator<Item = String> {
    let plain = |line| regex!(r"\x1b\[[0-9;]*[A-Za-z]").replace_all(line, "").trim().to_owned();
    report.output.split(['\n', '\r']).map(plain).filter(|line| !is_chatter(line))
}

/// Rulers, progress and per-file successes, of which a new test file adds some.
fn is_chatter(line: &str) -> bool {
    let routine = regex!(r"(?i)^(ok|pass(ed)?)\s|^(checking|validating|linting|parsing)\s+\S+[\s.]*$|\s(ok|passed)$");
    let worrying = regex!(&format!(r"(?i)\b({PROBLEM}|not)\b"));
    !line.contains(char::is_alphabetic) || (routine.is_match(line) && !worrying.is_match(line))
}

/// Digits that follow a letter stay, as in the code `E501`. Padding goes, because it depends on the numbers' width.
fn shape(line: &str) -> String {
    const NUMBER: &str = r"\d{4}-\d\d-\d\dT[\d:.]+|\b(\d+([.,]\d+)?( ?([nµum]?s|sec(ond)?s?|min(ute)?s?)\b|[hm])?)+";
    let blanked = regex!(&format!(r"{NUMBER}|={{3,}}|-{{3,}}")).replace_all(line, "#");
    blanked.split_whitespace().collect()
}

/// The sum of counts such as `3 errors` and `warnings: 2`. In `3:1 error`, the number is a position.
fn problems_counted(line: &str) -> u64 {
    let counts = regex!(&format!(r"(?i)(?:^|[\s(])(\d+) {PROBLEM}\b|\b{PROBLEM}[:=] ?(\d+)(?:$|[\s,)])"));
    let numbers = counts.captures_iter(line).filter_map(|found| found.get(1).or(found.get(2))?.as_str().parse().ok());
    numbers.fold(0, u64::saturating_add)
}
