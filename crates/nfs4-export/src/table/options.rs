//! The options of exports(5).

use super::referral::{Referral, ReferralError};
use super::security::{Flavor, FlavorTerms, Flavors, Transport, Transports};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// Whose ids are replaced with the anonymous ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Squash {
    None,
    Root,
    All,
}

/// What applies to one client of one export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub read_only: bool,
    pub sync: bool,
    pub secure: bool,
    pub squash: Squash,
    pub anon_uid: u32,
    pub anon_gid: u32,
    /// Whether file systems that are mounted inside the export can be entered.
    pub crossmnt: bool,
    /// `fsid=0`: the export is what the client mounts as `server:/`.
    pub is_root: bool,
    pub transports: Transports,
    flavors: Flavors,
}

/// All that a list of options says.
#[derive(Clone, Debug)]
pub struct Terms {
    pub options: Options,
    /// `fsid=`, other than 0.
    pub fsid: Option<String>,
    /// `mp=`. It is empty if the export itself has to be a mount point.
    pub mount_point: Option<PathBuf>,
    /// `refer=`.
    pub referral: Option<Arc<Referral>>,
    /// The options that promise something that this server does not do.
    pub ignored: Vec<&'static str>,
    /// A flag of its own, which shows again after `no_all_squash`.
    squashes_root: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("unknown export option `{}`; did you mean `{}`?", .0.escape_debug(), .1)]
    Misspelt(String, &'static str),
    #[error("unknown export option `{}`; the options are {}", .0.escape_debug(), NAMES.join(", "))]
    Unknown(String),
    #[error("`{0}` needs a numeric id, as in `{0}=65534`")]
    BadId(String),
    #[error("`fsid` needs `root`, a number or a UUID, as in `fsid=7`")]
    BadFsid,
    #[error("`mp=` needs an absolute path; `mp` alone means the export itself")]
    BadMountPoint,
    #[error("`{}` is not understood; the flavours are sys, none, krb5, krb5i and krb5p, as in `sec=krb5p:krb5i`", .0.escape_debug())]
    Flavor(String),
    #[error("`{}` is not understood; the transports are none, tls and mtls, as in `xprtsec=tls:mtls`", .0.escape_debug())]
    Transport(String),
    #[error(transparent)]
    Referral(#[from] ReferralError),
    #[error("`{0}` is not supported; remove it")]
    Unsupported(&'static str),
}

const NOBODY: u32 = 65534;

const NAMES: [&str; 18] = [
    "ro",
    "rw",
    "sync",
    "async",
    "secure",
    "insecure",
    "root_squash",
    "no_root_squash",
    "all_squash",
    "no_all_squash",
    "anonuid",
    "anongid",
    "crossmnt",
    "fsid",
    "mp",
    "sec",
    "xprtsec",
    "refer",
];

/// Options that describe what the server does anyway, or that concern NFSv3 alone.
const WITHOUT_EFFECT: [&str; 13] = [
    "no_subtree_check",
    "wdelay",
    "no_wdelay",
    "auth_nlm",
    "no_auth_nlm",
    "secure_locks",
    "insecure_locks",
    "hide",
    "nohide",
    "acl",
    "no_acl",
    "no_pnfs",
    "nordirplus",
];
const IGNORED: [&str; 3] = ["subtree_check", "pnfs", "security_label"];
const UNSUPPORTED: [&str; 4] = ["replicas", "reexport", "squash_uids", "squash_gids"];

/// The defaults of exports(5).
impl Default for Options {
    fn default() -> Self {
        Self {
            read_only: true,
            sync: true,
            secure: true,
            squash: Squash::Root,
            anon_uid: NOBODY,
            anon_gid: NOBODY,
            crossmnt: false,
            is_root: false,
            transports: Transports::default(),
            flavors: Flavors::default(),
        }
    }
}

impl Options {
    /// Applies a comma-separated list of options, and drops what only [`Terms`] can hold.
    pub fn with(self, list: &str) -> Result<Self, OptionError> {
        Ok(Terms::from(self).with(list)?.options)
    }

    /// The flavours that are allowed, best first. It is `sys` unless `sec=` says otherwise.
    pub fn flavors(&self) -> impl Iterator<Item = FlavorTerms> + use<> {
        let unnamed = (self.flavors == Flavors::default()).then(|| self.terms_for(Flavor::Sys));
        self.flavors.iter().chain(unnamed)
    }

    /// These options as they apply to a flavour, if it is allowed. Whoever may claim any id may
    /// also claim none.
    pub(super) fn under(&self, flavor: Flavor) -> Option<Self> {
        let find = |flavor| self.flavors().find(|terms| terms.flavor == flavor);
        let terms =
            find(flavor).or_else(|| find(Flavor::Sys).filter(|_| flavor == Flavor::None))?;
        Some(Self {
            read_only: terms.read_only,
            squash: terms.squash,
            ..*self
        })
    }

    fn terms_for(&self, flavor: Flavor) -> FlavorTerms {
        FlavorTerms {
            flavor,
            read_only: self.read_only,
            squash: self.squash,
        }
    }
}

/// Every option, in a form that reads back the same.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = |terms: FlavorTerms| if terms.read_only { "ro" } else { "rw" };
        let squash = |terms: FlavorTerms| match terms.squash {
            Squash::None => "no_root_squash",
            Squash::Root => "root_squash",
            Squash::All => "all_squash",
        };
        let mut last = self.flavors().next().unwrap_or(self.terms_for(Flavor::Sys));
        let sync = if self.sync { "sync" } else { "async" };
        let secure = if self.secure { "secure" } else { "insecure" };
        write!(
            f,
            "{},{sync},{secure},{},anonuid={},anongid={}",
            access(last),
            squash(last),
            self.anon_uid,
            self.anon_gid
        )?;
        for terms in self.flavors() {
            write!(f, ",sec={}", terms.flavor.name())?;
            if terms.read_only != last.read_only {
                write!(f, ",{}", access(terms))?;
            }
            if terms.squash != last.squash {
                let undo = if last.squash == Squash::All {
                    "no_all_squash,"
                } else {
                    ""
                };
                write!(f, ",{undo}{}", squash(terms))?;
            }
            last = terms;
        }
        if self.transports != Transports::default() {
            write!(f, ",xprtsec={}", self.transports)?;
        }
        f.write_str(if self.crossmnt { ",crossmnt" } else { "" })
    }
}

impl From<Options> for Terms {
    fn from(options: Options) -> Self {
        Self {
            options,
            fsid: None,
            mount_point: None,
            referral: None,
            ignored: Vec::new(),
            squashes_root: options.squash != Squash::None,
        }
    }
}

impl Terms {
    /// Applies a comma-separated list of options. Of two opposites the last wins. After a `sec=`,
    /// `ro`, `rw` and the squash options concern only the flavours that it names.
    pub fn with(mut self, list: &str) -> Result<Self, OptionError> {
        let mut squashes_all = self.options.squash == Squash::All;
        let mut concerned: Vec<_> = self
            .options
            .flavors
            .iter()
            .map(|terms| terms.flavor)
            .collect();
        for option in list.split(',').filter(|option| !option.is_empty()) {
            match option {
                "ro" | "rw" => self.options.read_only = option == "ro",
                "sync" | "async" => self.options.sync = option == "sync",
                "secure" | "insecure" => self.options.secure = option == "secure",
                "root_squash" | "no_root_squash" => self.squashes_root = option == "root_squash",
                "all_squash" | "no_all_squash" => squashes_all = option == "all_squash",
                "crossmnt" | "nocrossmnt" => self.options.crossmnt = option == "crossmnt",
                "mp" | "mountpoint" => self.mount_point = Some(PathBuf::new()),
                _ if option.starts_with("sec=") => concerned = self.add_flavors(option)?,
                _ if WITHOUT_EFFECT.contains(&option) => {}
                _ => match IGNORED.into_iter().find(|&ignored| ignored == option) {
                    Some(ignored) => self.ignored.push(ignored),
                    None => self.assign(option)?,
                },
            }
            self.options.squash = match (squashes_all, self.squashes_root) {
                (true, _) => Squash::All,
                (false, true) => Squash::Root,
                (false, false) => Squash::None,
            };
            let Options {
                read_only,
                squash,
                flavors,
                ..
            } = &mut self.options;
            for terms in flavors
                .iter_mut()
                .filter(|terms| concerned.contains(&terms.flavor))
            {
                match option {
                    "ro" | "rw" => terms.read_only = *read_only,
                    _ if option.ends_with("_squash") => terms.squash = *squash,
                    _ => {}
                }
            }
        }
        Ok(self)
    }

    fn add_flavors(&mut self, option: &str) -> Result<Vec<Flavor>, OptionError> {
        let named: Option<Vec<_>> = option["sec=".len()..]
            .split(':')
            .map(Flavor::parse)
            .collect();
        let named = named.ok_or_else(|| OptionError::Flavor(option.into()))?;
        for &flavor in &named {
            self.options.flavors.add(self.options.terms_for(flavor));
        }
        Ok(named)
    }

    fn assign(&mut self, option: &str) -> Result<(), OptionError> {
        match option.split_once('=').unwrap_or((option, "")) {
            (name @ "anonuid", value) => self.options.anon_uid = id(name, value)?,
            (name @ "anongid", value) => self.options.anon_gid = id(name, value)?,
            ("fsid", value) => {
                self.fsid = fsid(value).ok_or(OptionError::BadFsid)?;
                self.options.is_root = self.fsid.is_none();
            }
            ("mp" | "mountpoint", path) if path.starts_with('/') => {
                self.mount_point = Some(path.into())
            }
            ("mp" | "mountpoint", _) => return Err(OptionError::BadMountPoint),
            ("refer", value) => self.referral = Some(Arc::new(Referral::parse(value)?)),
            ("sec", _) => return Err(OptionError::Flavor(option.into())),
            ("xprtsec", names) => {
                let named: Option<_> = names.split(':').map(Transport::parse).collect();
                self.options.transports =
                    named.ok_or_else(|| OptionError::Transport(option.into()))?;
            }
            (name, _) => return Err(unknown(option, name)),
        }
        Ok(())
    }
}

/// A negative id wraps around, as in exportfs. The kernel reads -1 as "leave unchanged".
fn id(name: &str, value: &str) -> Result<u32, OptionError> {
    value
        .parse::<u32>()
        .or_else(|_| value.parse::<i32>().map(i32::cast_unsigned))
        .ok()
        .filter(|&id| id != u32::MAX)
        .ok_or_else(|| OptionError::BadId(name.into()))
}

/// One spelling for each value, since handles depend on it. The root has none.
fn fsid(value: &str) -> Option<Option<String>> {
    let number = match value.strip_prefix("0x") {
        _ if value == "root" => Ok(0),
        Some(hex) => u32::from_str_radix(hex, 16),
        None if value.starts_with('0') => u32::from_str_radix(value, 8),
        None => value.parse(),
    };
    let digits: String = value.chars().filter(|c| !"-:".contains(*c)).collect();
    if digits.len() == 32 && digits.chars().all(|c| c.is_ascii_hexdigit()) {
        return Some(Some(digits.to_ascii_lowercase()));
    }
    number
        .ok()
        .map(|number| (number != 0).then(|| number.to_string()))
}

fn unknown(option: &str, name: &str) -> OptionError {
    if let Some(known) = UNSUPPORTED.into_iter().find(|&known| known == name) {
        return OptionError::Unsupported(known);
    }
    let name = name.trim().to_ascii_lowercase();
    NAMES
        .into_iter()
        .chain(WITHOUT_EFFECT)
        .chain(IGNORED)
        .chain(["mountpoint"])
        .map(|known| (strsim::damerau_levenshtein(&name, known), known))
        .min()
        .filter(|&(distance, known)| distance <= known.len().div_ceil(4))
        .map_or_else(
            || OptionError::Unknown(option.into()),
            |(_, known)| OptionError::Misspelt(option.into(), known),
        )
}
