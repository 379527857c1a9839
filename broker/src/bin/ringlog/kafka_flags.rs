//! Kafka's tools take as flags what are plain words here, as in `--describe --topic orders`. The parser's own tip for
//! such a flag leads astray: it names one that is spelt alike, or tells how to make `--topic` the topic's name.

use clap::Command;
use clap::error::{ContextKind, ErrorKind};

/// An error to show in place of `error`, if that comes from such a flag. `words` is the command line.
pub(super) fn explain(
    error: &clap::Error,
    mut program: Command,
    words: impl Iterator<Item = std::ffi::OsString>,
) -> Option<clap::Error> {
    let is_unknown = error.kind() == ErrorKind::UnknownArgument;
    let flag = error.get(ContextKind::InvalidArg).filter(|_| is_unknown)?.to_string();
    let noun = flag.strip_prefix("--")?;

    program.build();
    let before_flag = words.take_while(|word| *word != *flag);
    let command = before_flag.fold(&program, |it, word| it.find_subcommand(word).unwrap_or(it));
    let name = command.get_bin_name()?;
    let placeholder = noun.to_uppercase();
    let mut values = command.get_positionals().filter_map(|it| it.get_value_names()).flatten();
    let tip = if values.any(|value| *value == *placeholder) {
        format!("give the {noun} without a flag, as in '{name} {placeholder}'")
    } else {
        let subcommand = command.find_subcommand(noun)?.get_name();
        format!("leave out the dashes, as in '{name} {subcommand}'")
    };
    let message = format!("unexpected argument '{flag}' found\n\n  tip: {tip}");
    Some(command.clone().error(ErrorKind::UnknownArgument, message))
}
