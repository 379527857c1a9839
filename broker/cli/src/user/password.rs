//! Gets a password from a prompt, a file or standard input. No flag takes one, since every user of a machine can read
//! a process's arguments.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;

use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};
use ringlog_security::Secret;

use crate::Failure;

/// More than any password, and little enough that naming the wrong file does no harm.
const MAX_PASSWORD_BYTES: u64 = 1024;

const CONTROL_C: u8 = 3;

#[derive(clap::Args)]
#[group(multiple = false)]
pub(super) struct Source {
    /// Read the password from this file, instead of asking
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Read the password from standard input, instead of asking
    #[arg(long)]
    password_stdin: bool,
}

impl Source {
    pub(super) fn read(&self) -> Result<Secret, Failure> {
        if let Some(path) = &self.password_file {
            let bytes = File::open(path).and_then(read_all);
            return clean(&bytes.map_err(|error| format!("cannot read {path:?}: {error}"))?);
        }
        match (io::stdin().is_terminal(), self.password_stdin) {
            (false, true) => clean(&read_all(io::stdin())?),
            (false, false) => Err("there is no terminal to ask for the password at; \
                                   give it with --password-file FILE or --password-stdin"
                .into()),
            (true, _) => {
                let password = clean(&ask("Password: ")?)?;
                match clean(&ask("Again: ")?)?.expose() == password.expose() {
                    true => Ok(password),
                    false => Err("the two passwords differ; nothing was changed".into()),
                }
            }
        }
    }
}

fn read_all(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_PASSWORD_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// Reads a line without showing it. Ctrl-C ends the line instead of the process, which would leave the echo off.
fn ask(prompt: &str) -> Result<Vec<u8>, Failure> {
    let normal = tcgetattr(io::stdin())?;
    let mut quiet = normal.clone();
    quiet.local_flags.remove(LocalFlags::ECHO | LocalFlags::ISIG);
    quiet.control_chars[SpecialCharacterIndices::VEOL as usize] = CONTROL_C;
    tcsetattr(io::stdin(), SetArg::TCSANOW, &quiet)?;
    let _ = write!(io::stderr(), "{prompt}");
    let mut input = io::stdin().lock();
    // A terminal gives one line to a read.
    let line = input.fill_buf().map(<[u8]>::to_vec);
    tcsetattr(io::stdin(), SetArg::TCSANOW, &normal)?;
    let _ = writeln!(io::stderr());
    let line = line?;
    input.consume(line.len());
    if line.ends_with(b"\n") { Ok(line) } else { Err("nothing was changed".into()) }
}

/// Takes off what an editor adds. Spaces may be meant, or may be a slip that would lock the user out.
fn clean(bytes: &[u8]) -> Result<Secret, Failure> {
    if bytes.len() as u64 > MAX_PASSWORD_BYTES {
        return Err(format!("the password is longer than {MAX_PASSWORD_BYTES} bytes").into());
    }
    let text = str::from_utf8(bytes).map_err(|_| "the password is not UTF-8")?;
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    match Vec::from_iter(lines.filter(|line| !line.trim().is_empty()))[..] {
        [] => Err("the password is empty".into()),
        [line] if line.trim() != line => Err("the password begins or ends with a space".into()),
        [line] if line.contains(char::is_control) => {
            Err("the password has a control character".into())
        }
        [line] => Ok(Secret::new(line)),
        _ => Err("the password has several lines".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_an_editor_saves_it_gives_the_password_or_names_the_cause() {
        for saved in
            ["two wörds", "two wörds\n", "\u{feff}two wörds\r\n\r\n", " \ntwo wörds\n\t \n"]
        {
            assert_eq!(clean(saved.as_bytes()).unwrap().expose(), "two wörds");
        }
        for (saved, cause) in [
            (&b"\n"[..], "empty"),
            (b"a\nb\n", "several lines"),
            (b"secret \n", "space"),
            (b"a\x1bb", "control"),
            (b"\xff\xfea\0", "UTF-8"),
            (&[b'x'; 2000], "longer"),
        ] {
            assert!(clean(saved).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
