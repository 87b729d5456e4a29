//! Cuts a field's value into the pieces that could join a list, and says how well each would fit in.
//!
//! Beside `\cmd.exe` and `\pwsh.exe`, the value `C:\Windows\System32\mshta.exe` offers `\mshta.exe`, `.exe`,
//! `\System32\mshta.exe` and more. The first starts and ends as its siblings do and has as many parts, so it is as
//! general as they are, and wins.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use squelch_rules::sigma::ListValue;
use squelch_rules::{Position, fold};

/// The points for a phrase that has every run of letters in common with a sibling.
const SAME_SPELLING: f64 = 3.0;
/// A long list is compared by this many of its values, one for each bit of a mask.
const MAX_SIBLINGS: usize = 64;
const MAX_WORDS: usize = 24;
const MAX_PHRASE_BYTES: usize = 300;
/// Only the start of a longer value is cut into phrases.
const MAX_VALUE_BYTES: usize = 32_000;

/// Where the runs of letters and digits are.
pub(super) fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let runs = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    runs.map(move |word| {
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        start..start + word.len()
    })
}

fn mask(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// What a value looks like, whatever it says.
struct Shape {
    /// The punctuation before the first word and after the last.
    edges: [String; 2],
    /// The separators of folders and of arguments between them.
    breaks: usize,
    /// A bit for each kind of punctuation between them.
    joints: u128,
    log_words: f64,
    log_length: f64,
    digit_share: f64,
}

impl Shape {
    fn of(text: &str) -> Shape {
        let (mut count, mut inner) = (0, text.len()..text.len());
        for word in words(text) {
            (count, inner) = (count + 1, inner.start.min(word.start)..word.end);
        }
        let body = &text[inner.clone()];
        let joints = body.bytes().filter(|byte| byte.is_ascii_punctuation() || *byte == b' ');
        Shape {
            edges: [text[..inner.start].into(), text[inner.end..].into()],
            breaks: body.split([' ', '\\', '/']).filter(|part| !part.is_empty()).count(),
            joints: joints.fold(0, |joints, byte| joints | 1 << byte),
            log_words: f64::from(count.max(1)).ln(),
            log_length: (body.len() as f64 + 1.0).ln(),
            digit_share: body.bytes().filter(u8::is_ascii_digit).count() as f64 / body.len().max(1) as f64,
        }
    }

    /// Zero for the same shape. Less than the sibling costs more than more does, since it matches more.
    fn distance(&self, sibling: &Shape) -> f64 {
        let edge = |own: &String, other: &String| match () {
            () if own.is_empty() || other.is_empty() => 1.5 * f64::from(own.len() != other.len()),
            () if own == other => 0.0,
            () if own.contains(&**other) || other.contains(&**own) => 0.7,
            () => 2.0,
        };
        let uneven = |gap: f64, less: f64, more: f64| if gap < 0.0 { -gap * less } else { gap * more };
        edge(&self.edges[0], &sibling.edges[0])
            + edge(&self.edges[1], &sibling.edges[1])
            + 1.5 * (self.breaks.max(1) as f64 / sibling.breaks.max(1) as f64).ln().abs()
            + 0.3 * f64::from((self.joints ^ sibling.joints).count_ones())
            + uneven(self.log_words - sibling.log_words, 1.2, 0.4)
            + uneven(self.log_length - sibling.log_length, 0.8, 0.4)
            + 1.5 * (self.digit_share - sibling.digit_share).abs()
    }
}

/// The values of a list that stand at one position.
pub(super) struct Siblings<'a> {
    pub position: Position,
    values: Vec<(&'a str, Shape)>,
    /// For each run of three bytes, the values that have it.
    trigrams: HashMap<[u8; 3], u64>,
    most_words: usize,
    /// The different punctuation that they have before their words, and after.
    edges: [BTreeSet<String>; 2],
}

impl<'a> Siblings<'a> {
    pub fn of(list: &'a [ListValue], position: Position) -> Option<Siblings<'a>> {
        let texts = Vec::from_iter(list.iter().filter(|value| value.position == position).map(|value| &*value.text));
        let most_words = texts.iter().map(|text| words(text).count()).max()?;
        let texts = texts.iter().copied().step_by(texts.len().div_ceil(MAX_SIBLINGS));
        let values = Vec::from_iter(texts.map(|text| (text, Shape::of(text))));
        let mut trigrams = HashMap::default();
        for (bit, (text, _)) in values.iter().enumerate() {
            fold(text).as_bytes().array_windows().for_each(|run| *trigrams.entry(*run).or_default() |= 1 << bit);
        }
        let edges = [0, 1].map(|side| {
            values.iter().map(|(_, shape)| shape.edges[side].clone()).filter(|edge| !edge.is_empty()).collect()
        });
        Some(Siblings { position, values, trigrams, most_words, edges })
    }

    /// The pieces of `value` that stand at this position and cut no word in two.
    pub fn phrases<'v>(&self, value: &'v str) -> Vec<&'v str> {
        let is_tied = |side| self.position == side || self.position == Position::Whole;
        let mut phrases = Vec::new();
        if self.position == Position::Whole {
            phrases.push(value);
        } else {
            let last_start = if is_tied(Position::End) { value.len() } else { MAX_VALUE_BYTES };
            let words = Vec::from_iter(words(value).take_while(|word| word.start < last_start));
            for (first, word) in words.iter().enumerate().take(if is_tied(Position::Start) { 1 } else { usize::MAX }) {
                let lead = &value[first.checked_sub(1).map_or(0, |previous| words[previous].end)..word.start];
                let longest = if is_tied(Position::End) || is_tied(Position::Start) {
                    self.most_words + 6
                } else {
                    self.most_words + 1
                };
                for (last, end) in words.iter().enumerate().skip(first).take(longest.min(MAX_WORDS)) {
                    let trail = &value[end.end..words.get(last + 1).map_or(value.len(), |next| next.start)];
                    let trails = match is_tied(Position::End) {
                        true => Vec::from_iter((last + 1 == words.len()).then_some(trail.len())),
                        false => self.edges(1, trail.chars().next(), |edge| trail.starts_with(edge)),
                    };
                    let leads = match is_tied(Position::Start) {
                        true => vec![lead.len()],
                        false if trails.is_empty() => continue,
                        false => self.edges(0, lead.chars().next_back(), |edge| lead.ends_with(edge)),
                    };
                    for before in leads {
                        phrases.extend(trails.iter().map(|after| &value[word.start - before..end.end + after]));
                    }
                }
            }
        }
        phrases.retain(|phrase| {
            phrase.len() <= MAX_PHRASE_BYTES
                && phrase.contains(char::is_alphanumeric)
                && !phrase.contains(char::is_control)
        });
        phrases
    }

    /// How much of the punctuation beside a word to take: none, or the `nearest` character, or what a sibling has.
    fn edges(&self, side: usize, nearest: Option<char>, is_there: impl Fn(&str) -> bool) -> Vec<usize> {
        let edges = || self.edges[side].iter().map(String::as_str);
        let nearest = nearest.filter(|_| !self.edges[side].is_empty()).map_or(0, char::len_utf8);
        let mut lengths = Vec::from_iter(edges().filter(|edge| is_there(edge)).map(str::len).chain([0, nearest]));
        lengths.sort_unstable();
        lengths.dedup();
        lengths
    }

    /// How well `phrase`, in lower case, would fit in, and the sibling that it is most like.
    pub fn fit(&self, phrase: &str) -> (f64, &'a str) {
        let (shape, mut shared) = (Shape::of(phrase), [0u32; MAX_SIBLINGS]);
        for run in phrase.as_bytes().array_windows() {
            let mut owners = self.trigrams.get(run).copied().unwrap_or(0);
            while owners != 0 {
                shared[owners.trailing_zeros() as usize] += 1;
                owners &= owners - 1;
            }
        }
        let (mut best, mut alike) = ((f64::MIN, ""), 0.0);
        for ((text, sibling), shared) in self.values.iter().zip(shared) {
            let overlap = 2.0 * f64::from(shared) / (phrase.len() + text.len()).saturating_sub(4).max(1) as f64;
            // A mask with all of a sibling's bits grants all that the sibling does.
            let covers = mask(phrase).zip(mask(text)).is_some_and(|(own, other)| own & other == other);
            let overlap = if covers { 1.0 } else { overlap };
            // A whole value is as narrow as any can be, whatever its shape.
            let distance = shape.distance(sibling) / if self.position == Position::Whole { 2.0 } else { 1.0 };
            alike += 1.0 / (1.0 + distance);
            let fit = SAME_SPELLING * overlap.min(1.0) - distance;
            if fit > best.0 {
                best = (fit, *text);
            }
        }
        (best.0 + alike / self.values.len() as f64, best.1)
    }
}
