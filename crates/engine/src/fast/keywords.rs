//! Rules out keywords on the undecoded record, since a keyword rule would otherwise decode every value.

use aho_corasick::packed::Searcher;

/// How the `\u` escape of an ASCII character starts, without case.
const ESCAPE: &[u8] = b"|u00";

/// JSON can write a printable ASCII character other than `"`, `\` and `/` only as itself or as a `\u` escape.
/// So a record that holds a keyword shows such a stretch of it as it is, or else the escape of a character in it.
pub(super) struct KeywordScreen {
    /// Each stretch, and where in it the searcher's pattern starts.
    stretches: Vec<(Vec<u8>, usize)>,
    characters: u128,
    searcher: Searcher,
}

impl KeywordScreen {
    /// `None` when a search for these literals would not be fast.
    pub fn new<'a>(literals: impl Iterator<Item = &'a str>) -> Option<KeywordScreen> {
        let is_escapable = |c: char| !matches!(c, ' '..='~') || "\"\\/".contains(c);
        let stretch = |literal: &str| {
            let stretch = literal.split(is_escapable).max_by_key(|stretch| stretch.len())?.as_bytes();
            (stretch.len() >= 3).then(|| (Vec::from_iter(stretch.iter().map(without_case)), rarest_start(stretch)))
        };
        let stretches: Vec<_> = literals.map(stretch).collect::<Option<_>>()?;
        let characters = stretches.iter().flat_map(|(stretch, _)| stretch).fold(0, |set, byte| set | 1 << byte);
        let searcher = Searcher::new(stretches.iter().map(|(stretch, start)| &stretch[*start..]).chain([ESCAPE]))?;
        Some(KeywordScreen { stretches, characters, searcher })
    }

    pub fn may_match(&self, record: &[u8], text: &mut Vec<u8>) -> bool {
        text.clear();
        text.extend(record.iter().map(without_case));
        let next = |from: usize| self.searcher.find_in(&*text, (from..text.len()).into()).map(|found| found.start());
        std::iter::successors(next(0), |at| next(at + 1)).any(|at| {
            let is_here = |(stretch, start): &(Vec<u8>, usize)| {
                at >= *start && text[at - start] == stretch[0] && text[at - start..].starts_with(stretch)
            };
            self.escapes_a_character(&text[at..]) || self.stretches.iter().any(is_here)
        })
    }

    fn escapes_a_character(&self, text: &[u8]) -> bool {
        let digits = text.strip_prefix(ESCAPE).and_then(|rest| str::from_utf8(rest.get(..2)?).ok());
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()).filter(u8::is_ascii);
        byte.is_some_and(|byte| self.characters >> without_case(&byte) & 1 != 0)
    }
}

/// The searcher stops wherever a pattern's first four bytes may be, and punctuation is rarer than words.
fn rarest_start(stretch: &[u8]) -> usize {
    let usual = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte.is_ascii_alphanumeric() || byte == b' ').count();
    stretch.windows(4).enumerate().min_by_key(|(_, bytes)| usual(bytes)).map_or(0, |(start, _)| start)
}

/// Also confuses some punctuation, which costs a screen nothing.
fn without_case(byte: &u8) -> u8 {
    byte | 0x20
}
