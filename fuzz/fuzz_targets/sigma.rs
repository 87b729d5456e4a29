//! A whole rule file, in any encoding.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    squelch_fuzz::load(&[squelch_rules::RuleFile::new("rule.yml", bytes)]);
});
