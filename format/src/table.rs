//! Lays rows out in columns, two spaces apart and with no borders, so that `awk` can read them. A control character in
//! a cell shows as U+FFFD, so each row is one line.

use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, Table};
use unicode_width::UnicodeWidthStr;

/// One long name must not push every other row's columns off the screen.
const MAX_COLUMN_WIDTH: usize = 80;

/// Stands in for a wider cell during the layout. No cell holds it, since it is a control character.
const PLACEHOLDER: &str = "\0";

/// A line for each row, with all columns aligned to the left. A very wide cell shifts the rest of its own row only.
pub fn left_aligned<'a>(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = &'a String>>,
) -> Vec<String> {
    let (mut table, mut wide_cells) = (Table::new(), Vec::new());
    for row in rows {
        table.add_row(row.into_iter().map(|cell| match printable(cell) {
            cell if cell.width() <= MAX_COLUMN_WIDTH => cell,
            cell => {
                wide_cells.push(cell);
                PLACEHOLDER.to_owned()
            }
        }));
    }
    let mut wide_cells = wide_cells.into_iter();
    let restore = |line: String| {
        let mut parts = line.split(PLACEHOLDER);
        let mut line = parts.next().unwrap_or_default().to_owned();
        for (rest, cell) in parts.zip(&mut wide_cells) {
            line += &format!("{cell}  {}", rest.trim_start_matches(' '));
        }
        line.trim_end_matches(' ').to_owned()
    };
    lines(table).into_iter().map(restore).collect()
}

/// A line for each row, with its name to the left and its values to the right.
pub fn right_aligned_values<'a>(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = &'a String>>,
) -> Vec<String> {
    let mut table = Table::new();
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(cell))));
    table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    lines(table)
}

fn printable(cell: &str) -> String {
    cell.replace(char::is_control, "\u{fffd}")
}

fn lines(mut table: Table) -> Vec<String> {
    for column in table.load_style(NOTHING).column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().map(|line| line.trim_end_matches(' ').to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows<const N: usize>(rows: &[[&str; N]]) -> Vec<[String; N]> {
        rows.iter().map(|row| row.map(str::to_owned)).collect()
    }

    #[test]
    fn a_huge_cell_stays_whole_and_widens_no_other_row() {
        let huge = "x".repeat(200_000);
        let table = rows(&[["NAME", "N", "M"], [&huge, "1", &huge], ["注文表", "22", "3"]]);
        let expected = ["NAME    N   M", &format!("{huge}  1   {huge}"), "注文表  22  3"];
        assert!(left_aligned(&table) == expected);
    }

    #[test]
    fn values_end_in_line_and_a_control_character_breaks_no_row() {
        let table = rows(&[["", "p50", "max"], ["a\nb", "1", "1,000"], ["ack", "12", ""]]);
        assert_eq!(
            right_aligned_values(&table),
            ["     p50    max", "a\u{fffd}b    1  1,000", "ack   12"]
        );
    }
}
