//! A pySigma pipeline, with the templates in it.
#![no_main]

use squelch_rules::render::{Pipelines, spl};
use squelch_rules::{Condition, RuleFile};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(pipelines) = Pipelines::parse(&[RuleFile::new("pipeline.yml", bytes)]) else { return };
    let condition = Condition::All(vec![Condition::one_of("Image", ["a", "b"]), !Condition::has("User")]);
    for source in pipelines.logsources().into_iter().take(3).chain(["product=windows".parse().unwrap()]) {
        _ = pipelines.names_of(&source, "Image");
        _ = pipelines.apply(&source, &condition).map(|placed| spl(&placed.condition));
    }
});
