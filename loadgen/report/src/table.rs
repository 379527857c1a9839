//! A table, built once and shown either in a terminal or on the page.

use ringlog_format::table::right_aligned_values;

/// How a cell should strike the reader.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Highlight {
    #[default]
    Plain,
    Good,
    Bad,
    Notable,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: String,
    pub highlight: Highlight,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: text.into(), highlight: Highlight::Plain }
    }
}

/// The first column names each row; the others hold values.
#[derive(Debug, Default)]
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(corner: &str, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let header = [corner.to_owned()].into_iter().chain(columns.into_iter().map(Into::into));
        Self { header: header.collect(), rows: Vec::new() }
    }

    pub fn push(
        &mut self,
        name: impl Into<Cell>,
        values: impl IntoIterator<Item = impl Into<Cell>>,
    ) {
        self.rows
            .push([name.into()].into_iter().chain(values.into_iter().map(Into::into)).collect());
    }

    /// Aligned lines, names to the left and values to the right.
    pub fn lines(&self) -> Vec<String> {
        let rows = self.rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| &cell.text)));
        right_aligned_values([Vec::from_iter(&self.header)].into_iter().chain(rows))
    }
}
