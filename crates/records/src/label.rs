use serde::{Deserialize, Serialize};

use crate::loose_name;

/// How an alert was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    TruePositive,
    FalsePositive,
    /// Real, but expected.
    Benign,
}

/// Dispositions as case managers and analysts write them. `None` is a disposition that decides nothing.
const SPELLINGS: &[(Option<Label>, &str)] = &[
    (
        Some(Label::TruePositive),
        "true positive; true pos; tp; malicious; confirmed malicious; true positive malicious; \
         true positive suspicious activity; true positive confirmed; confirmed true positive",
    ),
    (
        Some(Label::FalsePositive),
        "false positive; false pos; fp; false alarm; false alert; false positive incorrect alert logic; \
         false positive incorrect analytic logic; false positive inaccurate data; false positive incorrect data",
    ),
    (
        Some(Label::Benign),
        "benign; benign positive; bp; btp; benign true positive; benign tp; true positive benign; tp benign; \
         true positive not malicious; true positive non malicious; tp not malicious; not malicious; non malicious; \
         benign positive suspicious but expected; expected; expected activity; expected behavior; \
         expected behaviour; informational expected activity; true positive expected",
    ),
    (None, "; n a; none; null; new; open; in progress; pending; unknown; undetermined; indeterminate; inconclusive"),
];

impl Label {
    /// Reads a disposition in any case and punctuation. The outer `None` is a spelling that is not known;
    /// the inner one is a known way to say that nobody has decided.
    pub fn from_spelling(text: &str) -> Option<Option<Label>> {
        // "FP?" is a doubt, which dropping the punctuation would turn into a verdict.
        if text.contains('?') {
            return None;
        }
        let wanted = loose_name(text);
        let is_wanted = |spelling: &str| spelling.chars().filter(|&c| c != ' ').eq(wanted.chars());
        SPELLINGS.iter().find(|(_, spellings)| spellings.split(';').any(is_wanted)).map(|(label, _)| *label)
    }
}

/// Who gave a label. Only a person's label is evidence that an alert was benign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LabelledBy {
    Person,
    Agent,
    Precedent,
    Automation,
}

impl LabelledBy {
    /// What kind of closer an account is, given the accounts that programs use.
    pub fn of_account(account: &str, automation: &[String]) -> LabelledBy {
        let is_automation = automation.iter().any(|known| known.eq_ignore_ascii_case(account.trim()));
        if is_automation { Self::Automation } else { Self::Person }
    }

    pub fn from_spelling(text: &str) -> Option<LabelledBy> {
        match loose_name(text).as_str() {
            "person" | "human" | "analyst" => Some(Self::Person),
            "agent" | "model" => Some(Self::Agent),
            "precedent" => Some(Self::Precedent),
            "automation" => Some(Self::Automation),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dispositions_are_read_as_people_write_them() {
        for (text, label) in [
            ("False Positive", Some(Label::FalsePositive)),
            (" fp ", Some(Label::FalsePositive)),
            ("Benign Positive", Some(Label::Benign)),
            ("True positive, not malicious", Some(Label::Benign)),
            ("TruePositive", Some(Label::TruePositive)),
            ("Undetermined", None),
            ("", None),
        ] {
            assert_eq!(Label::from_spelling(text), Some(label), "{text}");
        }
    }

    #[test]
    fn an_unknown_disposition_is_not_guessed() {
        for text in ["not a false positive", "closed", "positive", "FP?", "true"] {
            assert_eq!(Label::from_spelling(text), None, "{text}");
        }
    }
}
