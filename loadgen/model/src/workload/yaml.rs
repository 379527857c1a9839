//! The little of YAML that workloads use: a mapping whose values are scalars, or one level of
//! properties. Scalars stay text, so that `16k` and `1e6` mean what they do in a flag.

use anyhow::{Result, bail, ensure};
use yaml_rust2::parser::{Event, Parser};

/// A top-level key with one of its values. `a: {b: c}` and `a: [b=c]` both give `a` the value `b=c`.
#[derive(Debug)]
pub struct Field {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// Lists the fields of a document in order, leaving out those that have no value.
pub fn fields(text: &str) -> Result<Vec<Field>> {
    let mut parser = Parser::new_from_str(text);
    let mut next = || parser.next_token().map(|(event, marker)| (event, marker.line()));
    loop {
        match next()? {
            (Event::StreamStart | Event::DocumentStart, _) => {}
            (Event::MappingStart(..), _) => break,
            (Event::StreamEnd, _) => bail!("it has no settings"),
            (_, line) => bail!("line {line}: expected settings of the form `name: value`"),
        }
    }
    let mut fields = Vec::new();
    let mut keys = std::collections::HashSet::new();
    loop {
        let (key, line) = match next()? {
            (Event::MappingEnd, _) => break,
            (event, line) => (scalar(event, line)?, line),
        };
        ensure!(keys.insert(key.clone()), "line {line}: {key:?} is given twice");
        let mut push = |line, value| fields.push(Field { line, key: key.clone(), value });
        match next()? {
            (Event::MappingStart(..), _) => loop {
                let (event, line) = next()?;
                if event == Event::MappingEnd {
                    break;
                }
                push(line, format!("{}={}", scalar(event, line)?, scalar(next()?.0, line)?));
            },
            (Event::SequenceStart(..), _) => loop {
                match next()? {
                    (Event::SequenceEnd, _) => break,
                    (event, line) => push(line, scalar(event, line)?),
                }
            },
            (event, _) => match scalar(event, line)? {
                value if ["", "~", "null"].contains(&value.as_str()) => {}
                value => push(line, value),
            },
        }
    }
    loop {
        match next()? {
            (Event::StreamEnd, _) => return Ok(fields),
            (Event::MappingStart(..), line) => bail!("line {line}: a file holds one workload only"),
            _ => {}
        }
    }
}

fn scalar(event: Event, line: usize) -> Result<String> {
    match event {
        Event::Scalar(text, ..) => Ok(text),
        _ => bail!("line {line}: expected a plain value, not an alias, list or mapping"),
    }
}
