//! The Markdown of the notes.

use std::io;

use jiff::SignedDuration;
use squelch_records::{Count, LogSource, Percent};

use super::{Code, Entry};
use crate::source::{Profile, Window};

const MARKER: &str = "<!-- EXTERNAL -->";
const CLOSING_MARKER: &str = "<!-- /EXTERNAL -->";

pub(super) fn file_name(logsource: &LogSource) -> String {
    let name =
        logsource.to_string().replace('/', ".").replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "-");
    format!("{}.md", name.trim_start_matches('.'))
}

pub(super) fn catalogue(entries: &[Entry], code: Code) -> String {
    let row = |Entry { logsource, profile }: &Entry| {
        let (name, file, events) = (code(&logsource.to_string()), file_name(logsource), Count(profile.events, ""));
        format!("| [{name}]({file}) | {events} | {} | {} | {} |\n", profile.fields.len(), newest(profile), lag(profile))
    };
    let rows: String = entries.iter().map(row).collect();
    format!("# Log sources\n\n| Source | Events | Fields | Newest | Arrival lag |\n|---|--:|--:|---|---|\n{rows}")
}

pub(super) fn source(Entry { logsource, profile }: &Entry, window: Option<Window>, code: Code) -> String {
    let mut page = format!("# {}\n\n- Events: {}", code(&logsource.to_string()), Count(profile.events, ""));
    page.extend(window.map(|window| format!(" from {} to {}", window.start, window.end)));
    page.extend(
        (profile.examined < profile.events)
            .then(|| format!("; fields are from a sample of {}", Count(profile.examined, ""))),
    );
    page += &format!("\n- Newest: {}", newest(profile));
    let age = window.zip(profile.newest).map(|(window, newest)| window.end.duration_since(newest).as_secs());
    page.extend(age.map(|age| format!(", {:#} before the end", SignedDuration::from_secs(age))));
    page += &format!("\n- Arrival lag: {}\n\n| Field | Filled | Shapes |\n|---|--:|---|\n", lag(profile));
    for (name, field) in &profile.fields {
        let mut shapes = Vec::from_iter(&field.shapes);
        shapes.sort_by_key(|(_, events)| std::cmp::Reverse(**events));
        let shapes: Vec<_> = match &shapes[..] {
            [(only, _)] => vec![only.to_string()],
            _ => shapes
                .iter()
                .map(|(shape, events)| format!("{shape} {}", Percent::of(**events, field.filled)))
                .collect(),
        };
        // A log must not be able to write a marker, and so text that later runs would keep as a person's.
        let name = code(&name.replace("<!--", r"<!\--"));
        page += &format!("| {name} | {} | {} |\n", Percent::of(field.filled, profile.examined), shapes.join(", "));
    }
    page.extend(profile.is_full().then_some("\nThe source has more fields than can be listed.\n"));
    page
}

/// `page`, followed by every marked stretch of its `earlier` text, or else by an empty one.
pub(super) fn with_external(page: String, earlier: Option<&str>) -> io::Result<String> {
    let empty = format!("{MARKER}\n{MARKER}");
    let earlier = earlier.unwrap_or(&empty);
    let mut markers = Vec::from_iter(earlier.match_indices(MARKER).chain(earlier.match_indices(CLOSING_MARKER)));
    markers.sort_unstable();
    match markers.as_chunks() {
        (pairs @ [_, ..], []) => {
            let kept: Vec<_> =
                pairs.iter().map(|[(start, _), (end, marker)]| &earlier[*start..end + marker.len()]).collect();
            Ok(format!("{page}\n## Notes\n\n{}\n", kept.join("\n\n")))
        }
        _ => Err(io::Error::other(format!(
            "it is left as it is, because its `{MARKER}` markers are missing or not in pairs"
        ))),
    }
}

fn newest(profile: &Profile) -> String {
    profile.newest.map_or("unknown".to_owned(), |time| format!("{time:.0}"))
}

fn lag(profile: &Profile) -> String {
    let [median, most] = [50, 95].map(|percent| profile.delay(percent).map(SignedDuration::from_secs));
    median
        .zip(most)
        .map_or("not recorded".to_owned(), |(median, most)| format!("median {median:#}, 95% within {most:#}"))
}
