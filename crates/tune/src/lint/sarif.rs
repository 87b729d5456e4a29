//! Findings as SARIF 2.1.0, which forges show beside the code.

use std::path::Path;

use indexmap::IndexSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use squelch_rules::Diagnostic;

pub fn sarif(findings: &[Diagnostic]) -> Value {
    let codes: IndexSet<_> = findings.iter().map(|finding| finding.fault.code).collect();
    let result = |finding: &Diagnostic| {
        json!({
            "ruleId": finding.fault.code,
            "level": finding.level,
            "message": {"text": format!("{}; {}", finding.fault.message, finding.fault.hint)},
            "locations": [{"physicalLocation": {
                "artifactLocation": {"uri": uri(&finding.file.path)},
                "region": {"startLine": finding.line()},
            }}],
        })
    };
    let rules: Vec<_> = codes.iter().map(|code| json!({"id": code})).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "squelch", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "results": Vec::from_iter(findings.iter().map(result)),
        }],
    })
}

fn uri(path: &Path) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    let text = path.strip_prefix(".").unwrap_or(path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
    let scheme = if path.is_absolute() { "file:///" } else { "" };
    format!("{scheme}{}", utf8_percent_encode(text.trim_start_matches('/'), ESCAPED))
}
