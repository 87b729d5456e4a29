//! A value to exclude, a line break, and the condition of a Sigma rule.
#![no_main]

use squelch_rules::RuleFile;
use squelch_rules::yaml::{Style, quote};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((value, condition)) = input.split_once('\n') else { return };
    let condition = match input.len() % 3 {
        0 => condition.replace('\n', "\n    "),
        1 => quote(condition, Style::SingleQuoted),
        _ => quote(condition, Style::DoubleQuoted),
    };
    let selections = "  selection: {b: 1}\n  selection_c: {c: 2}\n  filter: {d: 3}\n  filter_e: {e: 4}\n  _f: [word]";
    let text =
        format!("title: Odd\nlogsource: {{product: linux}}\ndetection:\n{selections}\n  condition: {condition}\n");
    let set = squelch_fuzz::load(&[RuleFile::new("rule.yml", text)]);
    set.rules.iter().for_each(|rule| squelch_fuzz::assert_takes_exclusion(rule, value));
});
