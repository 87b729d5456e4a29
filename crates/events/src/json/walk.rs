//! Walks a record's structure without building it. What is rare, and the wording of faults, is left to jiter.

use std::ops::Range;

use jiter::{Jiter, JiterErrorType, JsonErrorType};

use super::quotes::Quotes;

const MAX_DEPTH: usize = 128;

pub(crate) trait Visitor {
    /// What the visitor knows of a position in the record.
    type Place: Copy;

    /// The place of `key`, still escaped, inside the object at `parent`.
    fn enter(&mut self, parent: Self::Place, key: &[u8], in_list: bool) -> Self::Place;

    /// Called for every scalar, object and empty list. A list's elements share the list's place.
    fn value(&mut self, place: Self::Place, token: Range<usize>);
}

/// Walks `record`, which must be one object. `quotes` is working memory.
pub(crate) fn walk<V: Visitor>(
    record: &[u8],
    quotes: &mut Quotes,
    visitor: &mut V,
    root: V::Place,
) -> Result<(), String> {
    let is_plain = quotes.mark(record);
    let mut walk = Walk { record, quotes: is_plain.then_some(quotes), visitor, is_too_deep: false };
    let end = walk.after(b'{', 0).and_then(|start| walk.object(start, root, false, 0));
    match end {
        Some(end) if walk.token(end).is_none() => Ok(()),
        _ if walk.is_too_deep => Err(format!("the record nests more than {MAX_DEPTH} deep")),
        _ if walk.token(0).is_some_and(|(byte, _)| byte != b'{') => Err("the record is not a JSON object".into()),
        _ => Err(syntax_fault(record)),
    }
}

fn syntax_fault(record: &[u8]) -> String {
    use JsonErrorType::*;
    let mut json = Jiter::new(record).with_allow_inf_nan();
    let Err(error) = json.next_skip().and_then(|()| json.finish()) else { return "not valid JSON".into() };
    match error.error_type {
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
        ) => "the record is cut off".into(),
        kind => format!("not valid JSON: {kind} at byte {}", error.index + 1),
    }
}

/// Each step takes a position in the record and returns the one after what it read, or `None` on a fault.
struct Walk<'a, V> {
    record: &'a [u8],
    /// Absent if the record's strings need checking.
    quotes: Option<&'a Quotes>,
    visitor: &'a mut V,
    is_too_deep: bool,
}

impl<'a, V: Visitor> Walk<'a, V> {
    /// `at` is just inside the brace.
    fn object(&mut self, mut at: usize, place: V::Place, in_list: bool, depth: usize) -> Option<usize> {
        if let Some(end) = self.after(b'}', at) {
            return Some(end);
        }
        loop {
            let (key, end) = self.string(at)?;
            let inner = self.visitor.enter(place, key, in_list);
            let end = self.value(self.after(b':', end)?, inner, in_list, depth)?;
            match self.token(end)? {
                (b',', comma) => at = comma + 1,
                (byte, brace) => return (byte == b'}').then_some(brace + 1),
            }
        }
    }

    /// `at` is just inside the bracket of a list that has elements.
    fn list(&mut self, mut at: usize, place: V::Place, depth: usize) -> Option<usize> {
        loop {
            let end = self.value(at, place, true, depth)?;
            match self.token(end)? {
                (b',', comma) => at = comma + 1,
                (byte, bracket) => return (byte == b']').then_some(bracket + 1),
            }
        }
    }

    #[inline(always)]
    fn value(&mut self, at: usize, place: V::Place, in_list: bool, depth: usize) -> Option<usize> {
        let (byte, start) = self.token(at)?;
        let end = match byte {
            b'"' => self.string_end(start)?,
            b'{' | b'[' if depth == MAX_DEPTH => {
                self.is_too_deep = true;
                return None;
            }
            b'{' => {
                let place = self.element_name(start + 1).map_or(place, |name| self.visitor.enter(place, name, in_list));
                self.object(start + 1, place, in_list, depth + 1)?
            }
            b'[' => match self.after(b']', start + 1) {
                Some(end) => end,
                None => return self.list(start + 1, place, depth + 1),
            },
            _ => self.integer_end(start).or_else(|| self.checked_end(start))?,
        };
        self.visitor.value(place, start..end);
        Some(end)
    }

    /// The name in the object ahead, if it is XML's `<Data Name="Image">x</Data>` as `{"@Name": "Image", "#text": "x"}`.
    fn element_name(&self, at: usize) -> Option<&'a [u8]> {
        let (_, at) = self.string(at).filter(|(key, _)| *key == b"@Name")?;
        let (name, at) = self.string(self.after(b':', at)?)?;
        (self.string(self.after(b',', at)?)?.0 == b"#text").then_some(name)
    }

    /// The text between the quotes of the string ahead.
    #[inline(always)]
    fn string(&self, at: usize) -> Option<(&'a [u8], usize)> {
        let inside = self.after(b'"', at)?;
        let end = self.string_end(inside - 1)?;
        Some((self.record.get(inside..end - 1)?, end))
    }

    #[inline(always)]
    fn string_end(&self, start: usize) -> Option<usize> {
        match self.quotes {
            Some(quotes) => quotes.next(start + 1).map(|quote| quote + 1),
            None => self.checked_end(start),
        }
    }

    #[inline(always)]
    fn integer_end(&self, start: usize) -> Option<usize> {
        let first = start + usize::from(self.record[start] == b'-');
        let digits = self.record[first..].iter().position(|byte| !byte.is_ascii_digit())?;
        let is_whole = matches!(self.record[first + digits], b',' | b'}');
        (is_whole && (digits == 1 || digits > 1 && self.record[first] != b'0')).then_some(first + digits)
    }

    /// The end of any scalar.
    #[inline(never)]
    fn checked_end(&self, start: usize) -> Option<usize> {
        let mut json = Jiter::new(&self.record[start..]).with_allow_inf_nan();
        json.next_skip().ok().map(|()| start + json.current_index())
    }

    #[inline(always)]
    fn after(&self, wanted: u8, at: usize) -> Option<usize> {
        self.token(at).filter(|&(byte, _)| byte == wanted).map(|(_, at)| at + 1)
    }

    /// The next byte that is not white space, and where it is.
    #[inline(always)]
    fn token(&self, mut at: usize) -> Option<(u8, usize)> {
        loop {
            match *self.record.get(at)? {
                byte if byte > b' ' => return Some((byte, at)),
                b' ' | b'\t' | b'\r' | b'\n' => at += 1,
                byte => return Some((byte, at)),
            }
        }
    }
}
