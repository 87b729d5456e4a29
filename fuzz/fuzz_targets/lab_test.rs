//! A lab test, with its templates. The sources are included, since their crate brings the whole service with it.
#![no_main]

#[macro_use(regex)]
extern crate squelch_records;

#[allow(unused)]
#[path = "../../crates/lab/src/test/mod.rs"]
mod test;

// All that those sources ask of the rest of their crate.
pub struct LabSettings;
pub enum Error {
    Invalid(Vec<squelch_rules::Diagnostic>),
}
type Result<T> = std::result::Result<T, Error>;
mod guard {
    pub struct Guard;
    impl Guard {
        pub fn new(_: &crate::LabSettings) -> Guard {
            Guard
        }
        pub fn objection(&self, _: &str) -> Option<String> {
            None
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // In a folder that does not exist, it can name no other file.
    let test = test::Test::new(squelch_rules::RuleFile::new("no-such-folder/test.yaml", bytes));
    test::check(&test, &LabSettings, None).iter().for_each(squelch_fuzz::check_diagnostic);
});
