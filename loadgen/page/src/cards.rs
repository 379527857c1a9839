//! Tables and sentences as cards of the page. Each is empty if it has nothing to show.

use ringlog_loadgen_report::table::{Cell, Highlight, Table};

use crate::markup::escape;

/// Cards under a heading, which may be empty.
pub fn section(heading: &str, cards: String) -> String {
    match (heading, cards) {
        (_, none) if none.is_empty() => none,
        ("", cards) => format!("<div class=\"cards\">{cards}</div>\n"),
        (_, cards) => format!("<h2>{heading}</h2><div class=\"cards\">{cards}</div>\n"),
    }
}

pub fn notice(
    highlight: Highlight,
    sentences: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    match sentences
        .into_iter()
        .map(|it| format!("<p>{}</p>", escape(it.as_ref())))
        .collect::<String>()
    {
        none if none.is_empty() => none,
        paragraphs => format!("<aside class=\"{}\">{paragraphs}</aside>\n", class(highlight)),
    }
}

/// On a row of its own.
pub fn table(table: &Table) -> String {
    card("", table, || grid(&table.header, &table.rows))
}

/// Beside another, if there is room.
pub fn small_table(table: &Table) -> String {
    card("half", table, || grid(&table.header, &table.rows))
}

/// Values that all columns share are listed once, compactly, so that the differences stand out.
pub fn facts(table: &Table, classes: &str) -> String {
    card(&format!("facts {classes}"), table, || {
        let is_shared =
            |row: &&Vec<Cell>| row.len() > 1 && row[2..].iter().all(|it| it.text == row[1].text);
        let (shared, differing): (Vec<_>, Vec<_>) = table.rows.iter().partition(is_shared);
        let item = |row: &&Vec<Cell>| {
            format!("<div>{}{}</div>", element("dt", &row[0]), element("dd", &row[1]))
        };
        let head = match differing.is_empty() {
            true => format!("<h3>{}</h3>", escape(&table.header[0])),
            false => grid(&table.header, differing),
        };
        format!("{head}<dl>{}</dl>", shared.iter().map(item).collect::<String>())
    })
}

fn card(classes: &str, table: &Table, content: impl Fn() -> String) -> String {
    match table.rows.is_empty() {
        true => String::new(),
        false => format!("<section class=\"card {classes}\">{}</section>\n", content()),
    }
}

fn grid<'a>(header: &[String], rows: impl IntoIterator<Item = &'a Vec<Cell>>) -> String {
    let header: String = header.iter().map(|text| format!("<th>{}</th>", escape(text))).collect();
    let row = |row: &Vec<Cell>| {
        format!("<tr>{}</tr>\n", row.iter().map(|cell| element("td", cell)).collect::<String>())
    };
    let rows: String = rows.into_iter().map(row).collect();
    format!("<table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>")
}

fn element(tag: &str, cell: &Cell) -> String {
    format!("<{tag} class=\"{}\">{}</{tag}>", class(cell.highlight), escape(&cell.text))
}

fn class(highlight: Highlight) -> &'static str {
    match highlight {
        Highlight::Plain => "plain",
        Highlight::Good => "good",
        Highlight::Bad => "bad",
        Highlight::Notable => "notable",
    }
}
