//! Reading exports(5) files.

use super::words::{self, Word, escape};
use super::{Clients, ExportSpec, Options, Rule, Terms};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

/// What one or more exports files say.
#[derive(Debug, Default)]
pub struct ExportsFile {
    pub exports: Vec<ExportSpec>,
    pub warnings: Vec<Remark>,
}

/// Something that is wrong with a file, and how to put it right.
#[derive(Debug, thiserror::Error)]
pub struct Remark {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub message: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self
            .line
            .map_or_else(String::new, |line| format!(":{line}"));
        write!(f, "{}{line}: {}", self.file.display(), self.message)
    }
}

impl ExportsFile {
    /// Reads `path`, and then `*.exports` in the directory `path.d`. It looks host names up.
    pub fn read(path: &Path) -> Result<Self, Remark> {
        let unreadable = |file: &Path, error: io::Error| Remark {
            file: file.into(),
            line: None,
            message: format!("cannot read it: {error}"),
        };
        let mut directory = path.as_os_str().to_owned();
        directory.push(".d");
        let more =
            files_in(directory.as_ref()).map_err(|error| unreadable(directory.as_ref(), error))?;

        let mut table = Self::default();
        for file in [path.into()].into_iter().chain(more) {
            let text = fs::read(&file).map_err(|error| unreadable(&file, error))?;
            Parser {
                table: &mut table,
                file: &file,
                looks_up: true,
            }
            .parse(&text)?;
        }
        Ok(table)
    }

    /// Reads the text of one file, without asking the name service.
    pub fn parse(file: &Path, text: &[u8]) -> Result<Self, Remark> {
        let mut table = Self::default();
        Parser {
            table: &mut table,
            file,
            looks_up: false,
        }
        .parse(text)?;
        Ok(table)
    }
}

/// A line for each path and client, with every option. It is itself an exports file.
impl fmt::Display for ExportsFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for export in &self.exports {
            let path = escape(export.path.as_os_str().as_bytes());
            for Rule {
                clients,
                options,
                referral,
            } in &export.rules
            {
                write!(f, "{path} {clients}({options}")?;
                match &export.fsid {
                    _ if options.is_root => write!(f, ",fsid=0")?,
                    Some(fsid) => write!(f, ",fsid={fsid}")?,
                    None => {}
                }
                match &export.mount_point {
                    Some(wanted) if *wanted == export.path => write!(f, ",mp")?,
                    Some(wanted) => write!(f, ",mp={}", escape(wanted.as_os_str().as_bytes()))?,
                    None => {}
                }
                if let Some(referral) = referral {
                    write!(f, ",refer={referral}")?;
                }
                writeln!(f, ")")?;
            }
        }
        Ok(())
    }
}

fn files_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(directory) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(Vec::new());
        }
        entries => entries?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name();
        if name.as_bytes().ends_with(b".exports")
            && !name.as_bytes().starts_with(b".")
            && !entry.path().is_dir()
        {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

struct Parser<'a> {
    table: &'a mut ExportsFile,
    file: &'a Path,
    looks_up: bool,
}

impl Parser<'_> {
    fn remark(&self, line: usize, message: impl ToString) -> Remark {
        Remark {
            file: self.file.into(),
            line: Some(line),
            message: message.to_string(),
        }
    }

    fn warn(&mut self, line: usize, message: impl ToString) {
        self.table.warnings.push(self.remark(line, message));
    }

    fn parse(&mut self, text: &[u8]) -> Result<(), Remark> {
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return Err(self.remark(1, "the file is in UTF-16; save it as UTF-8"));
        }
        // Read as one line, its first comment would hide all the rest.
        if !text.contains(&b'\n') && text.trim_ascii_end().contains(&b'\r') {
            return Err(self.remark(1, "the lines end in carriage returns; end them in newlines"));
        }
        let entries = words::entries(text)
            .map_err(|line| self.remark(line, "a quote is not closed; add the second `\"`"))?;
        entries
            .iter()
            .filter_map(|entry| entry.split_first())
            .try_for_each(|(path, words)| self.entry(path, words))
    }

    fn entry(&mut self, first: &Word, words: &[Word]) -> Result<(), Remark> {
        let shown = escape(&first.bytes);
        if !first.bytes.starts_with(b"/") || first.bytes.contains(&0) {
            let advice = "start the line with one, or end the line before with `\\`";
            return Err(self.remark(
                first.line,
                format!("`{shown}` is not an absolute path; {advice}"),
            ));
        }
        let path: PathBuf = Path::new(OsStr::from_bytes(&first.bytes))
            .components()
            .collect();

        let mut defaults = Terms::from(Options::default());
        let mut previous: Option<&str> = None;
        for word in words {
            let line = word.line;
            let text = str::from_utf8(&word.bytes).map_err(|_| {
                self.remark(line, format!("`{}` is not UTF-8 text", escape(&word.bytes)))
            })?;
            if let Some(list) = text.strip_prefix('-') {
                defaults = defaults
                    .with(list)
                    .map_err(|error| self.remark(line, error))?;
                continue;
            }
            let (client, list) =
                split_client(text).map_err(|message| self.remark(line, message))?;
            let clients = match (client, previous) {
                ("", Some(previous)) => {
                    let (previous, text) = (previous.escape_debug(), text.escape_debug());
                    return Err(self.remark(line, format!(
                        "the space before `{text}` gives these options to everyone; write `{previous}{text}`, or `*{text}` if you mean that"
                    )));
                }
                ("", None) => {
                    self.warn(line, format!("{shown} names no client, so everyone may use it; write `*` if you mean that"));
                    Clients::Everyone
                }
                _ => Clients::parse(client).map_err(|error| self.remark(line, error))?,
            };
            let terms = defaults
                .clone()
                .with(list)
                .map_err(|error| self.remark(line, error))?;
            self.add(&path, clients, terms, line);
            previous = Some(client);
        }
        if previous.is_none() {
            let right = if defaults.options.read_only {
                "read"
            } else {
                "write"
            };
            self.warn(first.line, format!("{shown} names no client, so everyone may {right} it; write `*` if you mean that"));
            self.add(&path, Clients::Everyone, defaults, first.line);
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, mut clients: Clients, terms: Terms, line: usize) {
        let mut warnings: Vec<_> = terms
            .ignored
            .iter()
            .map(|option| format!("`{option}` has no effect; remove it"))
            .collect();
        if self.looks_up
            && let Err(error) = clients.look_up()
        {
            warnings.push(format!(
                "{error}; only a client whose address has that name will match"
            ));
        }
        let exports = &mut self.table.exports;
        let known = exports.iter().rposition(|export| export.path == path);
        let index = known.unwrap_or_else(|| {
            exports.push(ExportSpec::new(path.into()));
            exports.len() - 1
        });
        let export = &mut exports[index];

        if export
            .rules
            .iter()
            .any(|rule| rule.clients.to_string() == clients.to_string())
        {
            warnings.push(format!("`{clients}` already has options for this path, and those count; remove one of the two"));
        } else {
            if let (Some(first), Some(second)) = (&export.fsid, &terms.fsid)
                && first != second
            {
                warnings.push(format!(
                    "this path already has `fsid={first}`, which counts for all its clients"
                ));
            }
            export.add(clients, terms);
        }
        warnings
            .into_iter()
            .for_each(|warning| self.warn(line, warning));
    }
}

/// Gives the client and its list of options.
fn split_client(word: &str) -> Result<(&str, &str), String> {
    let shown = word.escape_debug();
    if word.is_empty() {
        return Err("`\"\"` names no client; write `*` for everyone".into());
    }
    let Some((client, rest)) = word.split_once('(') else {
        return Ok((word, ""));
    };
    match rest.split_once(')') {
        Some((list, "")) => Ok((client, list)),
        Some(_) => Err(format!(
            "`{shown}` goes on after its `)`; put a space before the next client"
        )),
        None => Err(format!(
            "`{shown}` lacks its `)`; write the options with no spaces, as in `(rw,sync)`"
        )),
    }
}
