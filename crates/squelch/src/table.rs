use std::io::{self, Write};

use anstyle::Style;
use squelch_records::{Count, printable};

use crate::console::{BOLD, PLAIN};

pub type Cell = (Style, String);

pub fn cell(text: impl ToString) -> Cell {
    (PLAIN, text.to_string())
}

pub fn number(count: usize) -> Cell {
    cell(Count(count, ""))
}

/// Writes aligned columns. A heading that starts with `>` is aligned right.
pub fn write<const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Cell; N]>,
) -> io::Result<()> {
    let header = headings.map(|heading| (BOLD, heading.trim_start_matches('>').to_owned()));
    let rows: Vec<_> =
        [header].into_iter().chain(rows).map(|row| row.map(|(style, text)| (style, printable(&text)))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].1.chars().count()).max().unwrap_or(0));
    for row in &rows {
        let last = row.iter().rposition(|(_, text)| !text.is_empty()).unwrap_or(0);
        for (column, (style, text)) in row[..=last].iter().enumerate() {
            let (gap, width) = (if column == 0 { "" } else { "  " }, widths[column]);
            match headings[column].starts_with('>') {
                true => write!(out, "{gap}{style}{text:>width$}{style:#}")?,
                false => write!(out, "{gap}{style}{text:0$}{style:#}", if column == last { 0 } else { width })?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}
