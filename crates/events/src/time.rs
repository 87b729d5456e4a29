//! Times as logs and spreadsheets write them. One without a zone is UTC.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use serde::Deserialize;
use squelch_records::shorten;

/// How to read a date such as 01/02/2026.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// Reads a time in any common spelling. Without `order`, a date that could be either way round is an error.
pub fn parse_time(text: &str, order: Option<DateOrder>) -> Result<Timestamp, String> {
    let text = text.trim();
    if let Some(time) = text.parse().ok().or_else(|| from_number(text)) {
        return Ok(time);
    }
    let read = |order| spelled_out(text, order);
    match (order, read(DateOrder::DayFirst), read(DateOrder::MonthFirst)) {
        (None, Some(one), Some(other)) if one != other => Err(format!(
            "the date in `{text}` could be day first or month first; set `date_order` under [logs] in squelch.toml"
        )),
        (Some(DateOrder::DayFirst), Some(time), _) | (_, _, Some(time)) | (_, Some(time), None) => Ok(time),
        (_, None, None) => Err(format!("`{}` is not a time", shorten(text, 60))),
    }
}

fn from_number(text: &str) -> Option<Timestamp> {
    // PowerShell's ConvertTo-Json writes milliseconds as `/Date(1772445600000)/`.
    let text = text.strip_prefix("/Date(").and_then(|rest| rest.split([')', '+', '-']).next()).unwrap_or(text);
    let number: f64 = text.replace(',', ".").parse().ok()?;
    let microseconds = match number {
        // Spreadsheets count days from 1899-12-30.
        2e4..8e4 => ((number - 25_569.0) * 86_400.0).round() * 1e6,
        1e8..1e10 => number * 1e6,
        1e11..1e13 => number * 1e3,
        1e14..1e16 => number,
        1e18..1e19 => number / 1e3,
        _ => return None,
    };
    Timestamp::from_microsecond(microseconds.round() as i64).ok()
}

fn spelled_out(text: &str, order: DateOrder) -> Option<Timestamp> {
    if text.len() > 64 {
        return None;
    }
    // The clock starts at the digits before the first colon, except in a web log's `02/Mar/2026:10:00:00`.
    let text = match text.split_once(':') {
        Some((date, clock)) if date.contains('/') && !date.contains([' ', 'T']) => format!("{date} {clock}"),
        _ => text.to_owned(),
    };
    let before_clock =
        text.split_once(':').map_or(&*text, |(before, _)| before.trim_end_matches(|c: char| c.is_ascii_digit()));
    let (date, clock) = text.split_at(before_clock.len());
    let (time, offset) = if clock.is_empty() { (Time::midnight(), Offset::UTC) } else { read_clock(clock)? };
    offset.to_timestamp(read_date(date, order)?.to_datetime(time)).ok()
}

fn read_date(text: &str, order: DateOrder) -> Option<Date> {
    const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let lowercase = text.to_ascii_lowercase();
    let mut words = lowercase.split(|c: char| !c.is_ascii_alphabetic());
    let month =
        words.find_map(|word| MONTHS.iter().position(|month| word.starts_with(month))).map(|index| index as i16 + 1);
    let numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let numbers: Vec<i32> = numbers.map(|digits| digits.parse().ok()).collect::<Option<_>>()?;
    let (year, month, day) = match (month.map(i32::from), &numbers[..]) {
        (Some(month), &[year @ 100..=9999, day] | &[day, year]) => (year, month, day),
        (None, &[year @ 100..=9999, month, day]) => (year, month, day),
        (None, &[compact @ 19_000_101..=29_991_231]) => (compact / 10_000, compact / 100 % 100, compact % 100),
        // Where dates are written with dots, the day comes first.
        (None, &[day, month, year]) if order == DateOrder::DayFirst || text.contains('.') => (year, month, day),
        (None, &[month, day, year]) => (year, month, day),
        _ => return None,
    };
    let year = if year < 100 { year + 2000 } else { year };
    Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn read_clock(text: &str) -> Option<(Time, Offset)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len());
    let (hour, rest) = text[..end].split_once(':')?;
    let suffix = text[end..].split_whitespace().collect::<String>().to_ascii_uppercase();
    let (hour, zone) = match (hour.parse::<u8>().ok()?, suffix.split_at_checked(2)) {
        (hour @ 1..=12, Some(("AM", zone))) => (hour % 12, zone),
        (hour @ 1..=12, Some(("PM", zone))) => (hour % 12 + 12, zone),
        (hour, _) => (hour, &*suffix),
    };
    let offset = match zone.trim_start_matches("UTC").trim_start_matches("GMT") {
        "" | "Z" => Offset::UTC,
        offset => jiff::fmt::strtime::parse("%z", offset.replace(':', "")).ok()?.offset()?,
    };
    Some((format!("{hour:02}:{rest}").parse().ok()?, offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_give_one_time() {
        for text in [
            "2026-03-25T14:05:00Z",
            "2026-03-25T16:05:00.000+02:00",
            "2026-03-25 14:05:00.000",
            "2026-03-25T14:05:00",
            "2026/03/25 14:05",
            "2026-03-25 14:05:00 UTC",
            "25.03.2026 14:05:00",
            "25/03/2026 14:05",
            "3/25/2026 2:05:00 PM",
            "3/25/26 14:05",
            "Mar 25, 2026 @ 14:05:00.000",
            "Wed, 25 Mar 2026 15:05:00 +0100",
            "25/Mar/2026:14:05:00 +0000",
            "1774447500",
            "1774447500000",
            "/Date(1774447500000)/",
            "46106.586805556",
        ] {
            assert_eq!(
                parse_time(text, None).map(|time| time.to_string()),
                Ok("2026-03-25T14:05:00Z".into()),
                "{text}"
            );
        }
    }

    #[test]
    fn an_ambiguous_date_needs_an_order() {
        let read = |order| parse_time("01/02/2026 09:00", order).map(|time| time.to_string());
        assert!(read(None).unwrap_err().contains("date_order"));
        assert_eq!(read(Some(DateOrder::DayFirst)).unwrap(), "2026-02-01T09:00:00Z");
        assert_eq!(read(Some(DateOrder::MonthFirst)).unwrap(), "2026-01-02T09:00:00Z");
    }

    #[test]
    fn other_text_is_no_time() {
        for text in ["", "17", "10:00:00", "Mar 25 14:05:00", "2026-03-25 14:05:00 IST", "2026-13-40"] {
            assert!(parse_time(text, None).is_err(), "{text}");
        }
    }
}
