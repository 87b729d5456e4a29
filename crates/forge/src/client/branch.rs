//! The names of the branches that Squelch may write to.

use std::fmt;

use sha2::{Digest, Sha256};

/// A branch name under `tune/agent-`. It cannot hold any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch(String);

impl Branch {
    /// `tune/agent-SLUG-SUBJECT-FINGERPRINT`. The last two are hashes, so any text will do for either key.
    pub fn new(subject: &str, fingerprint: &str) -> Self {
        let words = subject.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let slug: String = words.flat_map(|word| word.chars().chain(['-'])).take(37).collect();
        let slug = slug.trim_end_matches('-').to_ascii_lowercase();
        Self(format!("tune/agent-{slug}-{}-{}", short_hash(subject), short_hash(fingerprint)))
    }

    /// `None` unless the name is `tune/agent-` and then lower-case letters, digits and hyphens.
    pub fn parse(name: &str) -> Option<Self> {
        regex!("^tune/agent-[a-z0-9-]+$").is_match(name).then(|| Self(name.to_owned()))
    }

    /// Whether this branch was named for `subject`, with whatever fingerprint.
    pub fn is_about(&self, subject: &str) -> bool {
        self.0.rsplit('-').nth(1) == Some(&short_hash(subject))
    }

    /// The full name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn short_hash(key: &str) -> String {
    Sha256::digest(key)[..5].iter().map(|byte| format!("{byte:02x}")).collect()
}
