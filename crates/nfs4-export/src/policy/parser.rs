//! Parsing and printing exports(5) files. It does no I/O: its caller supplies the look-ups.

use super::words::{self, Word, escape};
use super::{Clients, ExportSpec, Flavor, HostError, HostName, Options, ParsedOptions, Rule};
use crate::error::Result;
use indexmap::IndexMap;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The contents of one or more exports files.
#[derive(Debug, Default)]
pub struct ExportsFile {
    pub exports: Vec<ExportSpec>,
    pub warnings: Vec<Diagnostic>,
    /// The paths with a client that is written `gss/FLAVOUR`.
    has_gss_client: HashSet<PathBuf>,
    /// Where each path is in `exports`.
    positions: HashMap<PathBuf, usize>,
}

/// Something that is wrong with a file, and how to put it right.
#[derive(Debug, thiserror::Error)]
pub struct Diagnostic {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self
            .line
            .map_or_else(String::new, |line| format!(":{line}"));
        write!(f, "{}{line}: {}", self.file.display(), self.message)
    }
}

impl ExportsFile {
    /// Reads the text of one file, without asking the name service or the file system.
    pub fn parse(file: &Path, text: &[u8]) -> Result<Self, Diagnostic> {
        let mut table = Self::default();
        Parser::new(&mut table, file, &mut |_| Ok(()), |_| None).parse(text)?;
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

type LookUpHost<'a> = &'a mut dyn FnMut(&mut Arc<HostName>) -> Result<(), HostError>;

pub(crate) struct Parser<'a> {
    table: &'a mut ExportsFile,
    file: &'a Path,
    look_up_host: LookUpHost<'a>,
    canonicalize: fn(&Path) -> Option<PathBuf>,
    /// The options that have no effect, each with the first line that has it.
    ignored: IndexMap<&'static str, usize>,
}

impl<'a> Parser<'a> {
    pub(crate) fn new(
        table: &'a mut ExportsFile,
        file: &'a Path,
        look_up_host: LookUpHost<'a>,
        canonicalize: fn(&Path) -> Option<PathBuf>,
    ) -> Self {
        Self {
            table,
            file,
            look_up_host,
            canonicalize,
            ignored: IndexMap::new(),
        }
    }

    fn diagnostic(&self, line: usize, message: impl ToString) -> Diagnostic {
        Diagnostic {
            file: self.file.into(),
            line: Some(line),
            message: message.to_string(),
        }
    }

    fn warn(&mut self, line: usize, message: impl ToString) {
        self.table.warnings.push(self.diagnostic(line, message));
    }

    pub(crate) fn parse(mut self, text: &[u8]) -> Result<(), Diagnostic> {
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return Err(self.diagnostic(1, "the file is in UTF-16; save it as UTF-8"));
        }
        // Read as one line, its first comment would hide all the rest.
        if !text.contains(&b'\n') && text.trim_ascii_end().contains(&b'\r') {
            return Err(
                self.diagnostic(1, "the lines end in carriage returns; end them in newlines")
            );
        }
        let entries = words::entries(text)
            .map_err(|line| self.diagnostic(line, "a quote is not closed; add the second `\"`"))?;
        entries
            .iter()
            .filter_map(|entry| entry.split_first())
            .try_for_each(|(path, words)| self.entry(path, words))?;
        for (option, line) in std::mem::take(&mut self.ignored) {
            let advice = match option {
                "zfs_snapdir" => "; `crossmnt` lets clients enter snapshots",
                _ => "",
            };
            self.warn(
                line,
                format!("`{option}` has no effect, here or further on{advice}"),
            );
        }
        Ok(())
    }

    fn entry(&mut self, first: &Word, words: &[Word]) -> Result<(), Diagnostic> {
        let shown = escape(&first.bytes);
        if !first.bytes.starts_with(b"/") || first.bytes.contains(&0) {
            let advice = "start the line with one, or end the line before with `\\`";
            return Err(self.diagnostic(
                first.line,
                format!("`{shown}` is not an absolute path; {advice}"),
            ));
        }
        let path: PathBuf = Path::new(OsStr::from_bytes(&first.bytes))
            .components()
            .collect();

        let mut defaults = ParsedOptions::from(Options::default());
        let mut previous: Option<&str> = None;
        for word in words {
            let line = word.line;
            let text = str::from_utf8(&word.bytes).map_err(|_| {
                self.diagnostic(line, format!("`{}` is not UTF-8 text", escape(&word.bytes)))
            })?;
            if let Some(list) = text.strip_prefix('-') {
                defaults = defaults
                    .overridden(list)
                    .map_err(|error| self.diagnostic(line, error))?;
                continue;
            }
            let (client, list) =
                split_client(text).map_err(|message| self.diagnostic(line, message))?;
            let flavor = client.strip_prefix("gss/").map(|name| {
                let flavor = Flavor::parse(name).filter(|it| it.is_kerberos());
                flavor.ok_or_else(|| {
                    self.diagnostic(
                        line,
                        format!(
                            "`{}` is not understood; write `gss/krb5`, `gss/krb5i` or `gss/krb5p`",
                            client.escape_debug()
                        ),
                    )
                })
            });
            let flavor = flavor.transpose()?;
            let clients = match (client, previous) {
                _ if flavor.is_some() => Clients::Everyone,
                ("", Some(previous)) => {
                    let (previous, text) = (previous.escape_debug(), text.escape_debug());
                    return Err(self.diagnostic(line, format!(
                        "the space before `{text}` gives these options to everyone; write `{previous}{text}`, or `*{text}` if you mean that"
                    )));
                }
                ("", None) => {
                    self.warn(line, format!("{shown} names no client, so everyone may use it; write `*` if you mean that"));
                    Clients::Everyone
                }
                _ => Clients::parse(client).map_err(|error| self.diagnostic(line, error))?,
            };
            let parsed = defaults
                .overridden(list)
                .and_then(|parsed| flavor.into_iter().try_fold(parsed, ParsedOptions::only_for))
                .map_err(|error| self.diagnostic(line, error))?;
            self.add(&path, clients, parsed, line, flavor.is_some())?;
            previous = Some(client);
        }
        let last = words.last().unwrap_or(first);
        if previous.is_some() && last.bytes.starts_with(b"-") {
            let list = escape(&last.bytes);
            self.warn(
                last.line,
                format!("`{list}` has no effect; put it before the clients that it is for"),
            );
        }
        if previous.is_none() {
            // In both cases below the line looks as if it named its clients, so it must not admit
            // everyone.
            if last.is_continued {
                return Err(self.diagnostic(
                    last.line,
                    format!(
                        "{shown} names no client after its `\\`; add one, or write `*` for everyone"
                    ),
                ));
            }
            if path
                .to_string_lossy()
                .contains(|c: char| c.is_whitespace() && !c.is_ascii())
            {
                return Err(self.diagnostic(first.line, format!("{shown} holds a no-break or other Unicode space, and names no client; put a plain space before the clients")));
            }
            let right = if defaults.options.read_only {
                "read"
            } else {
                "write"
            };
            self.warn(first.line, format!("{shown} names no client, so everyone may {right} it; write `*` if you mean that"));
            self.add(&path, Clients::Everyone, defaults, first.line, false)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        path: &Path,
        mut clients: Clients,
        parsed: ParsedOptions,
        line: usize,
        is_gss: bool,
    ) -> Result<(), Diagnostic> {
        // A symlink or `..` can lead to `/` too.
        let real = (parsed.referral.as_ref()).and_then(|_| (self.canonicalize)(path));
        parsed
            .refuse_referral_at_root(real.as_deref().unwrap_or(path))
            .map_err(|error| self.diagnostic(line, error))?;
        for option in &parsed.ignored {
            self.ignored.entry(option).or_insert(line);
        }
        let mut warnings = Vec::new();
        if let Clients::Host(host) = &mut clients {
            warnings.extend((self.look_up_host)(host).err().map(|error| match error {
                HostError::NoSuchName(_) => format!("{error}; no client matches until there is"),
                _ => error.to_string(),
            }));
        }
        let exports = &mut self.table.exports;
        let index = *self.table.positions.entry(path.into()).or_insert_with(|| {
            exports.push(ExportSpec::new(path.into()));
            exports.len() - 1
        });
        if parsed.options.is_root {
            warnings.extend(second_root(exports, index, &clients));
        }
        let export = &mut exports[index];
        if let (Some(first), Some(second)) = (&export.fsid, &parsed.fsid)
            && first != second
        {
            warnings.push(format!(
                "this path already has `fsid={first}`, which counts for all its clients"
            ));
        }

        let position = export.rules.iter().position(|it| it.clients == clients);
        if let Some(rule) = position.map(|position| &mut export.rules[position]) {
            // `gss/krb5 gss/krb5p *` are three clients to exportfs, and flavours of one rule here.
            let may_join = is_gss || self.table.has_gss_client.contains(path);
            match rule.options.joined(parsed.options) {
                Some(options) if may_join && clients == Clients::Everyone && rule.referral == parsed.referral => {
                    rule.options = options;
                    export.adopt(parsed);
                }
                _ => warnings.push(format!("`{clients}` already has options for this path, and those count; remove one of the two")),
            }
        } else {
            export.add(clients, parsed);
        }
        if is_gss {
            self.table.has_gss_client.insert(path.into());
        }
        warnings
            .into_iter()
            .for_each(|warning| self.warn(line, warning));
        Ok(())
    }
}

/// The warning, if some of `clients` already have an export with `fsid=0` other than the one at
/// `index`. The path that was named first wins.
fn second_root(exports: &[ExportSpec], index: usize, clients: &Clients) -> Option<String> {
    let is_root = |export: &ExportSpec| match export.rules.iter().find(|it| it.clients == *clients)
    {
        Some(own) => own.options.is_root,
        None => export
            .rules
            .iter()
            .any(|it| it.options.is_root && it.clients.overlaps(clients)),
    };
    let other = (0..exports.len()).find(|&other| other != index && is_root(&exports[other]))?;
    let [first, second] = [other.min(index), other.max(index)]
        .map(|index| escape(exports[index].path.as_os_str().as_bytes()));
    Some(format!(
        "{first} and {second} both have `fsid=0`; a client of both gets {first} as `server:/`"
    ))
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
