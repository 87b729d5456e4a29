//! A value to exclude, a line break, and a query in CQL.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| squelch_fuzz::query(squelch_rules::Language::Cql, input));
