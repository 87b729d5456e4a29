//! Rules out keywords on the undecoded record, since a keyword rule would otherwise decode every value.

use aho_corasick::packed::Searcher;

/// The `\u` escapes that can spell a printable ASCII character.
const ASCII_ESCAPES: [&str; 6] = [r"\u002", r"\u003", r"\u004", r"\u005", r"\u006", r"\u007"];

/// JSON can write a printable ASCII character other than `"`, `\` and `/` only as itself or as a `\u` escape.
/// So a record that holds a keyword shows such a stretch of it as it is, or else one of those escapes.
pub(super) struct KeywordScreen(Searcher);

impl KeywordScreen {
    /// `None` when a search for these literals would not be fast.
    pub fn new<'a>(literals: impl Iterator<Item = &'a str>) -> Option<KeywordScreen> {
        let is_escapable = |c: char| !matches!(c, ' '..='~') || "\"\\/".contains(c);
        let stretch = |literal: &'a str| {
            literal.split(is_escapable).max_by_key(|stretch| stretch.len()).filter(|stretch| stretch.len() >= 3)
        };
        let stretches: Vec<&str> = literals.map(stretch).collect::<Option<_>>()?;
        Searcher::new(stretches.into_iter().chain(ASCII_ESCAPES)).map(KeywordScreen)
    }

    pub fn may_match(&self, record: &[u8], lowercase: &mut Vec<u8>) -> bool {
        lowercase.clear();
        lowercase.extend(record.iter().map(u8::to_ascii_lowercase));
        self.0.find(lowercase).is_some()
    }
}
