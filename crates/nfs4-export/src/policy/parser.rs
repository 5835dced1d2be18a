//! Parsing and printing exports(5) files. It does no I/O: its caller supplies the look-ups.

use super::words::{self, Word, escape};
use super::{Clients, ExportSpec, Flavor, HostError, HostName, Options, ParsedOptions, Rule};
use indexmap::IndexMap;
use std::collections::{HashMap, HashSet};
use std::error::Error;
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
    /// At most one for each line. With any, `exports` lacks those lines, and must not be served.
    pub errors: Vec<Diagnostic>,
    /// For each export, the file and line of each of its rules.
    places: Vec<Vec<(Arc<Path>, usize)>>,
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
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file.display(), self.message)
    }
}

impl ExportsFile {
    /// Reads the text of one file, without asking the name service or the file system.
    pub fn parse(file: &Path, text: &[u8]) -> Result<Self, Diagnostic> {
        let mut table = Self::default();
        table.add_file(file, text, &mut |_| Ok(()), |_| None);
        table.or_first_error()
    }

    pub(super) fn or_first_error(mut self) -> Result<Self, Diagnostic> {
        match self.errors.is_empty() {
            true => Ok(self),
            false => Err(self.errors.swap_remove(0)),
        }
    }

    /// Puts a message at the line of a rule, which is given by its export's position and its own.
    pub fn diagnostic_at(&self, export: usize, rule: usize, message: String) -> Diagnostic {
        let (file, line) = &self.places[export][rule];
        Diagnostic {
            file: file.to_path_buf(),
            line: Some(*line),
            message,
        }
    }

    pub(super) fn add_file(
        &mut self,
        file: &Path,
        text: &[u8],
        look_up_host: LookUpHost<'_>,
        canonicalize: fn(&Path) -> Option<PathBuf>,
    ) {
        let mut parser = Parser {
            table: self,
            file: file.into(),
            line: 1,
            look_up_host,
            canonicalize,
            ignored: IndexMap::new(),
        };
        if let Err(error) = parser.parse(text) {
            parser.fail(error);
        }
    }
}

/// A line for each path and client, with every option. It is itself an exports file.
impl fmt::Display for ExportsFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for export in &self.exports {
            let path = escape(export.path.as_os_str().as_bytes());
            for rule in &export.rules {
                write!(f, "{path} {}({}", rule.clients, rule.options)?;
                match &export.fsid {
                    _ if rule.options.is_root => write!(f, ",fsid=0")?,
                    Some(fsid) => write!(f, ",fsid={fsid}")?,
                    None => {}
                }
                match &export.mount_point {
                    Some(wanted) if *wanted == export.path => write!(f, ",mp")?,
                    Some(wanted) => write!(f, ",mp={}", escape(wanted.as_os_str().as_bytes()))?,
                    None => {}
                }
                for option in rule.rate_limits.options() {
                    write!(f, ",{option}")?;
                }
                if let Some(referral) = &rule.referral {
                    write!(f, ",refer={referral}")?;
                }
                writeln!(f, ")")?;
            }
        }
        Ok(())
    }
}

type LookUpHost<'a> = &'a mut dyn FnMut(&mut Arc<HostName>) -> Result<(), HostError>;

struct Parser<'a> {
    table: &'a mut ExportsFile,
    file: Arc<Path>,
    /// The line that an error or a warning is reported for.
    line: usize,
    look_up_host: LookUpHost<'a>,
    canonicalize: fn(&Path) -> Option<PathBuf>,
    /// The options that have no effect, each with the first line that has it.
    ignored: IndexMap<&'static str, usize>,
}

impl Parser<'_> {
    fn diagnostic(&self, message: impl ToString) -> Diagnostic {
        Diagnostic {
            file: self.file.to_path_buf(),
            line: Some(self.line),
            message: message.to_string(),
        }
    }

    fn warn(&mut self, message: String) {
        self.table.warnings.push(self.diagnostic(message));
    }

    /// A line's further errors may only follow from its first.
    fn fail(&mut self, message: impl ToString) {
        let (error, errors) = (self.diagnostic(message), &mut self.table.errors);
        if errors
            .last()
            .is_none_or(|it| (&it.file, it.line) != (&error.file, error.line))
        {
            errors.push(error);
        }
    }

    /// Fails only if no line can be read.
    fn parse(&mut self, text: &[u8]) -> Result<(), Box<dyn Error>> {
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return Err("the file is in UTF-16; save it as UTF-8".into());
        }
        // Read as one line, its first comment would hide all the rest.
        if !text.contains(&b'\n') && text.trim_ascii_end().contains(&b'\r') {
            return Err("the lines end in carriage returns; end them in newlines".into());
        }
        for entry in words::entries(text) {
            let outcome = match entry.as_deref() {
                Ok([path, words @ ..]) => self.entry(path, words),
                Ok([]) => Ok(()),
                Err(&line) => {
                    self.line = line;
                    Err("a quote is not closed; add the second `\"`".into())
                }
            };
            if let Err(error) = outcome {
                self.fail(error);
            }
        }
        for (option, line) in std::mem::take(&mut self.ignored) {
            let advice = match option {
                "zfs_snapdir" => "; `crossmnt` lets clients enter snapshots",
                _ => "",
            };
            self.line = line;
            self.warn(format!(
                "`{option}` has no effect, here or further on{advice}"
            ));
        }
        Ok(())
    }

    fn entry(&mut self, first: &Word, words: &[Word]) -> Result<(), Box<dyn Error>> {
        self.line = first.line;
        let shown = escape(&first.bytes);
        if !first.bytes.starts_with(b"/") || first.bytes.contains(&0) {
            let advice = "start the line with one, or end the line before with `\\`";
            return Err(format!("`{shown}` is not an absolute path; {advice}").into());
        }
        let path = PathBuf::from_iter(Path::new(OsStr::from_bytes(&first.bytes)).components());

        let mut defaults = ParsedOptions::from(Options::default());
        let (mut previous, errors_before) = (None, self.table.errors.len());
        for word in words {
            self.line = word.line;
            match self.word(&path, word, &mut defaults, previous) {
                Ok(client) => previous = client,
                Err(error) => self.fail(error),
            }
        }
        if self.table.errors.len() != errors_before {
            return Ok(());
        }
        let last = words.last().unwrap_or(first);
        if previous.is_some() {
            if last.bytes.starts_with(b"-") {
                let advice = "put it before the clients that it is for";
                self.warn(format!("`{}` has no effect; {advice}", escape(&last.bytes)));
            }
            return Ok(());
        }
        // In both cases below the line looks as if it named its clients, so it must not admit
        // everyone.
        if last.is_continued {
            let advice = "add one, or write `*` for everyone";
            return Err(format!("{shown} names no client after its `\\`; {advice}").into());
        }
        self.line = first.line;
        let is_unicode_space = |c: char| c.is_whitespace() && !c.is_ascii();
        if path.to_string_lossy().contains(is_unicode_space) {
            let problem = "holds a no-break or other Unicode space, and names no client";
            return Err(format!("{shown} {problem}; put a plain space before the clients").into());
        }
        let read_only = defaults.options.read_only;
        self.warn(no_client(&shown, if read_only { "read" } else { "write" }));
        self.add(&path, Clients::Everyone, defaults, false)
    }

    /// Takes a client, or defaults. Gives the entry's last client so far.
    fn word<'w>(
        &mut self,
        path: &Path,
        word: &'w Word,
        defaults: &mut ParsedOptions,
        previous: Option<&'w str>,
    ) -> Result<Option<&'w str>, Box<dyn Error>> {
        let text = str::from_utf8(&word.bytes)
            .map_err(|_| format!("`{}` is not UTF-8 text", escape(&word.bytes)))?;
        if let Some(list) = text.strip_prefix('-') {
            *defaults = defaults.overridden(list)?;
            return Ok(previous);
        }
        let (client, list) = split_client(text)?;
        let flavor = gss_flavor(client)?;
        let clients = match (client, previous) {
            _ if flavor.is_some() => Clients::Everyone,
            ("", Some(previous)) => {
                let (previous, text) = (previous.escape_debug(), text.escape_debug());
                let advice = format!("write `{previous}{text}`, or `*{text}` if you mean that");
                let problem = format!("the space before `{text}` gives these options to everyone");
                return Err(format!("{problem}; {advice}").into());
            }
            ("", None) => {
                self.warn(no_client(&escape(path.as_os_str().as_bytes()), "use"));
                Clients::Everyone
            }
            _ => Clients::parse(client)?,
        };
        let mut parsed = defaults.overridden(list)?;
        if let Some(flavor) = flavor {
            parsed = parsed.only_for(flavor)?;
        }
        self.add(path, clients, parsed, flavor.is_some())?;
        Ok(Some(client))
    }

    fn add(
        &mut self,
        path: &Path,
        mut clients: Clients,
        parsed: ParsedOptions,
        is_gss: bool,
    ) -> Result<(), Box<dyn Error>> {
        // A symlink or `..` can lead to `/` too.
        let real = (parsed.referral.as_ref()).and_then(|_| (self.canonicalize)(path));
        parsed.refuse_referral_at_root(real.as_deref().unwrap_or(path))?;
        for option in &parsed.ignored {
            self.ignored.entry(option).or_insert(self.line);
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
            self.table.places.push(Vec::new());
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

        if let Some(rule) = export.rules.iter_mut().find(|it| it.clients == clients) {
            // `gss/krb5 gss/krb5p *` are three clients to exportfs, and flavours of one rule here.
            let may_join = is_gss || self.table.has_gss_client.contains(path);
            match rule.options.joined(parsed.options) {
                Some(options) if may_join && clients == Clients::Everyone && rule.referral == parsed.referral && rule.rate_limits == parsed.rate_limits => {
                    rule.options = options;
                    export.adopt(parsed);
                }
                _ => warnings.push(format!("`{clients}` already has options for this path, and those count; remove one of the two")),
            }
        } else {
            export.add(clients, parsed);
            self.table.places[index].push((Arc::clone(&self.file), self.line));
        }
        if is_gss {
            self.table.has_gss_client.insert(path.into());
        }
        warnings.into_iter().for_each(|warning| self.warn(warning));
        Ok(())
    }
}

/// The warning, if some of `clients` already have an export with `fsid=0` other than the one at
/// `index`. The path that was named first wins.
fn second_root(exports: &[ExportSpec], index: usize, clients: &Clients) -> Option<String> {
    let is_shared_root = |it: &Rule| it.options.is_root && it.clients.overlaps(clients);
    let is_root = |rules: &[Rule]| match rules.iter().find(|it| it.clients == *clients) {
        Some(own) => own.options.is_root,
        None => rules.iter().any(is_shared_root),
    };
    let other = (0..exports.len()).find(|&at| at != index && is_root(&exports[at].rules))?;
    let [first, second] = [other.min(index), other.max(index)]
        .map(|index| escape(exports[index].path.as_os_str().as_bytes()));
    Some(format!(
        "{first} and {second} both have `fsid=0`; a client of both gets {first} as `server:/`"
    ))
}

fn no_client(path: &str, right: &str) -> String {
    format!("{path} names no client, so everyone may {right} it; write `*` if you mean that")
}

/// The flavour of a client that is written `gss/FLAVOUR`.
fn gss_flavor(client: &str) -> Result<Option<Flavor>, String> {
    match client.strip_prefix("gss/").map(str::parse::<Flavor>) {
        None => Ok(None),
        Some(Ok(flavor)) if flavor.is_kerberos() => Ok(Some(flavor)),
        Some(_) => Err(format!(
            "`{}` is not understood; write `gss/krb5`, `gss/krb5i` or `gss/krb5p`",
            client.escape_debug()
        )),
    }
}

/// Gives the client and its list of options.
fn split_client(word: &str) -> Result<(&str, &str), String> {
    if word.is_empty() {
        return Err("`\"\"` names no client; write `*` for everyone".into());
    }
    let Some((client, rest)) = word.split_once('(') else {
        return Ok((word, ""));
    };
    let problem = match rest.split_once(')') {
        Some((list, "")) => return Ok((client, list)),
        Some(_) => "goes on after its `)`; put a space before the next client",
        None => "lacks its `)`; write the options with no spaces, as in `(rw,sync)`",
    };
    Err(format!("`{}` {problem}", word.escape_debug()))
}
