//! The options of exports(5).

use super::security::Flavors;
use super::{
    Flavor, FlavorOptions, RateError, RateLimits, Referral, ReferralError, Transports, rate_limits,
};
use crate::sys::{NO_ID, NOBODY};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Whose ids are replaced with the anonymous ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Squash {
    #[display("no_root_squash")]
    None,
    #[display("root_squash")]
    Root,
    #[display("all_squash")]
    All,
}

impl Squash {
    fn of(all: bool, root: bool) -> Self {
        match (all, root) {
            (true, _) => Self::All,
            (false, true) => Self::Root,
            (false, false) => Self::None,
        }
    }
}

/// The options that apply to one client of one export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub read_only: bool,
    pub sync: bool,
    pub secure: bool,
    pub squash: Squash,
    pub anon_uid: u32,
    pub anon_gid: u32,
    /// Whether `anonuid=` was given.
    pub names_anon_uid: bool,
    /// Whether file systems that are mounted inside the export can be entered.
    pub crossmnt: bool,
    /// `fsid=0`: the export is what the client mounts as `server:/`.
    pub is_root: bool,
    pub transports: Transports,
    flavors: Flavors,
}

/// A parsed list of options, with those that concern the whole export.
#[derive(Clone, Debug)]
pub struct ParsedOptions {
    pub options: Options,
    /// `fsid=`, other than 0.
    pub fsid: Option<String>,
    /// `mp=`. It is empty if the export itself has to be a mount point.
    pub mount_point: Option<PathBuf>,
    /// `refer=`.
    pub referral: Option<Arc<Referral>>,
    pub rate_limits: RateLimits,
    /// The options that promise something that this server does not do.
    pub ignored: Vec<&'static str>,
    /// `root_squash`, kept apart because it applies again after `no_all_squash`.
    squashes_root: bool,
    /// The same for each flavour that `sec=` has named.
    squashes_root_under: [bool; Flavor::ALL.len()],
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("unknown export option `{}`; did you mean `{}`?", .0.escape_debug(), .1)]
    Misspelt(String, &'static str),
    #[error("unknown export option `{}`; the options are {}", .0.escape_debug(), [&NAMES[..], &rate_limits::OPTIONS].concat().join(", "))]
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
    #[error("`{}` is not understood; {}", .0.escape_debug(), .1)]
    RateLimit(String, RateError),
    #[error("`{0}` is not supported; remove it")]
    Unsupported(&'static str),
    #[error("`{}` is ambiguous: exportfs does not apply it to the flavours of a `sec=` in the line's defaults; move that `sec=` to the start of this list", .0.escape_debug())]
    AfterDefaultFlavors(String),
    #[error("`gss/{0}` and `sec=` disagree; write `*` for the client, and keep `sec=`")]
    TwoFlavors(Flavor),
}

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
const WITHOUT_EFFECT: [&str; 15] = [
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
    "sign_fh",
    "reexport=none",
];
const IGNORED: [&str; 4] = ["subtree_check", "pnfs", "security_label", "zfs_snapdir"];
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
            names_anon_uid: false,
            crossmnt: false,
            is_root: false,
            transports: Transports::default(),
            flavors: Flavors::default(),
        }
    }
}

impl Options {
    /// Applies a comma-separated list of options, and drops what only [`ParsedOptions`] can hold.
    pub fn with(self, list: &str) -> Result<Self, OptionError> {
        Ok(ParsedOptions::from(self).with(list)?.options)
    }

    /// The flavours that are allowed, best first. It is `sys` unless `sec=` says otherwise.
    pub fn flavors(&self) -> impl Iterator<Item = FlavorOptions> + use<> {
        let unnamed = self
            .flavors
            .is_empty()
            .then(|| self.options_for(Flavor::Sys));
        self.flavors.iter().chain(unnamed)
    }

    /// These options as they apply to a flavour, if it is allowed. `sec=sys` allows AUTH_NONE too,
    /// since it lets a client claim any id.
    pub(crate) fn under(&self, flavor: Flavor) -> Option<Self> {
        if self.flavors.is_empty() {
            return matches!(flavor, Flavor::Sys | Flavor::None).then_some(*self);
        }
        let find = |flavor| self.flavors.iter().find(|it| it.flavor == flavor);
        let per_flavor =
            find(flavor).or_else(|| find(Flavor::Sys).filter(|_| flavor == Flavor::None))?;
        Some(Self {
            read_only: per_flavor.read_only,
            secure: per_flavor.secure,
            squash: per_flavor.squash,
            ..*self
        })
    }

    /// One rule in place of two, if they name different flavours and agree on all that flavours share.
    pub(super) fn joined(self, other: Self) -> Option<Self> {
        let shared = |options| Self {
            read_only: true,
            secure: true,
            squash: Squash::Root,
            flavors: Flavors::default(),
            ..options
        };
        let mut flavors = Flavors::default();
        let both = || self.flavors().chain(other.flavors());
        both().for_each(|per_flavor| flavors.add(per_flavor));
        (shared(self) == shared(other) && flavors.iter().count() == both().count())
            .then_some(Self { flavors, ..self })
    }

    fn options_for(&self, flavor: Flavor) -> FlavorOptions {
        FlavorOptions {
            flavor,
            read_only: self.read_only,
            secure: self.secure,
            squash: self.squash,
        }
    }
}

/// Every option, in a form that reads back the same.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = |it: FlavorOptions| if it.read_only { "ro" } else { "rw" };
        let secure = |it: FlavorOptions| if it.secure { "secure" } else { "insecure" };
        let sync = if self.sync { "sync" } else { "async" };
        let first = self.flavors().next();
        let mut last = first.unwrap_or(self.options_for(Flavor::Sys));
        write!(f, "{},{sync},{},", access(last), secure(last))?;
        let (uid, gid) = (self.anon_uid, self.anon_gid);
        write!(f, "{},anonuid={uid},anongid={gid}", last.squash)?;
        for next in self.flavors() {
            write!(f, ",sec={}", next.flavor)?;
            if next.read_only != last.read_only {
                write!(f, ",{}", access(next))?;
            }
            if next.secure != last.secure {
                write!(f, ",{}", secure(next))?;
            }
            match last.squash {
                squash if squash == next.squash => {}
                Squash::All => write!(f, ",no_all_squash,{}", next.squash)?,
                _ => write!(f, ",{}", next.squash)?,
            }
            last = next;
        }
        if self.transports != Transports::default() {
            write!(f, ",xprtsec={}", self.transports)?;
        }
        f.write_str(if self.crossmnt { ",crossmnt" } else { "" })
    }
}

impl From<Options> for ParsedOptions {
    fn from(options: Options) -> Self {
        let squashes_root = |options: Options| options.squash != Squash::None;
        Self {
            options,
            squashes_root_under: Flavor::ALL.map(|it| options.under(it).is_none_or(squashes_root)),
            fsid: None,
            mount_point: None,
            referral: None,
            rate_limits: RateLimits::default(),
            ignored: Vec::new(),
            squashes_root: squashes_root(options),
        }
    }
}

impl ParsedOptions {
    /// Applies a comma-separated list of options. Of two opposites the last wins. After a `sec=`,
    /// `ro`, `rw`, `secure`, `insecure` and the squash options concern only the flavours that it names.
    pub fn with(self, list: &str) -> Result<Self, OptionError> {
        let named = self.options.flavors.iter().map(|it| it.flavor).collect();
        self.apply(list, named)
    }

    /// Applies a list on top of a line's defaults. exportfs does not apply a list to the flavours of a
    /// `sec=` in the defaults, though it reads that way. A list is refused if that makes a difference.
    pub(super) fn overridden(&self, list: &str) -> Result<Self, OptionError> {
        let as_it_reads = self.clone().with(list)?;
        let as_exportfs = self.clone().apply(list, Vec::new())?;
        match as_it_reads.options == as_exportfs.options {
            true => Ok(as_exportfs),
            false => Err(OptionError::AfterDefaultFlavors(list.into())),
        }
    }

    /// For a client that is written `gss/FLAVOUR`.
    pub(super) fn only_for(mut self, flavor: Flavor) -> Result<Self, OptionError> {
        self.options.flavors.add(self.options.options_for(flavor));
        match self.options.flavors.iter().count() {
            1 => Ok(self),
            _ => Err(OptionError::TwoFlavors(flavor)),
        }
    }

    pub fn refuse_referral_at_root(&self, path: &Path) -> Result<(), ReferralError> {
        match self.referral.is_some() && (self.options.is_root || path == Path::new("/")) {
            true => Err(ReferralError::AtRoot),
            false => Ok(()),
        }
    }

    fn apply(mut self, list: &str, mut concerned: Vec<Flavor>) -> Result<Self, OptionError> {
        let mut squashes_all = self.options.squash == Squash::All;
        for option in list.split(',').filter(|option| !option.is_empty()) {
            match option {
                "ro" | "rw" => self.options.read_only = option == "ro",
                "sync" | "async" => self.options.sync = option == "sync",
                "secure" | "insecure" => self.options.secure = option == "secure",
                "root_squash" | "no_root_squash" => self.squashes_root = option == "root_squash",
                "all_squash" | "no_all_squash" => squashes_all = option == "all_squash",
                "crossmnt" | "nocrossmnt" => self.options.crossmnt = option == "crossmnt",
                "mp" | "mountpoint" | "mp=" | "mountpoint=" => {
                    self.mount_point = Some(PathBuf::new())
                }
                _ if option.starts_with("sec=") => concerned = self.add_flavors(option)?,
                _ if WITHOUT_EFFECT.contains(&option) => {}
                _ => match IGNORED.into_iter().find(|&ignored| ignored == option) {
                    Some(ignored) => self.ignored.push(ignored),
                    None => self.assign(option)?,
                },
            }
            self.options.squash = Squash::of(squashes_all, self.squashes_root);
            let flavors = self.options.flavors.iter_mut();
            for per_flavor in flavors.filter(|per_flavor| concerned.contains(&per_flavor.flavor)) {
                let root = &mut self.squashes_root_under[per_flavor.flavor as usize];
                let mut all = per_flavor.squash == Squash::All;
                match option {
                    "ro" | "rw" => per_flavor.read_only = self.options.read_only,
                    "secure" | "insecure" => per_flavor.secure = self.options.secure,
                    "root_squash" | "no_root_squash" => *root = self.squashes_root,
                    "all_squash" | "no_all_squash" => all = squashes_all,
                    _ => {}
                }
                per_flavor.squash = Squash::of(all, *root);
            }
        }
        Ok(self)
    }

    fn add_flavors(&mut self, option: &str) -> Result<Vec<Flavor>, OptionError> {
        let names = option["sec=".len()..].split(':');
        let named: Result<Vec<Flavor>, _> = names.map(str::parse).collect();
        let named = named.map_err(|_| OptionError::Flavor(option.into()))?;
        for &flavor in &named {
            if self.options.flavors.iter().all(|it| it.flavor != flavor) {
                self.squashes_root_under[flavor as usize] = self.squashes_root;
            }
            self.options.flavors.add(self.options.options_for(flavor));
        }
        Ok(named)
    }

    fn assign(&mut self, option: &str) -> Result<(), OptionError> {
        match option.split_once('=').unwrap_or((option, "")) {
            (name @ "anonuid", value) => {
                self.options.anon_uid = id(name, value)?;
                self.options.names_anon_uid = true;
            }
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
                let named = Transports::parse(names);
                self.options.transports = named.ok_or(OptionError::Transport(option.into()))?;
            }
            (name, value) if rate_limits::OPTIONS.contains(&name) => {
                let assigned = self.rate_limits.assign(name, value);
                assigned.map_err(|error| OptionError::RateLimit(option.into(), error))?;
            }
            (name, _) => return Err(unknown(option, name)),
        }
        Ok(())
    }
}

/// A negative id wraps around, as in exportfs. The kernel would read -1 as "leave unchanged",
/// which for this server is root, so it stands for nobody.
fn id(name: &str, value: &str) -> Result<u32, OptionError> {
    let negative = |_| value.parse().map(i32::cast_unsigned);
    match value.parse().or_else(negative) {
        Ok(NO_ID) => Ok(NOBODY),
        id => id.map_err(|_| OptionError::BadId(name.into())),
    }
}

/// One spelling for each value, since handles depend on it. `fsid=0` gives `Some(None)`.
fn fsid(value: &str) -> Option<Option<String>> {
    let number = match value.strip_prefix("0x").or(value.strip_prefix("0X")) {
        _ if value == "root" => Ok(0),
        Some(hex) => u64::from_str_radix(hex, 16),
        None if value.starts_with('0') => u64::from_str_radix(value, 8),
        // exportfs lists the numbers from 2^31 on as negative ones.
        None if value.starts_with('-') => value.parse().map(|it: i32| it.cast_unsigned().into()),
        None => value.parse(),
    };
    // To exportfs a UUID is any 32 hexadecimal digits, whatever stands between them.
    let digits: String = value.chars().filter(char::is_ascii_hexdigit).collect();
    let is_plain = |c: char| c.is_ascii_hexdigit() || "-:".contains(c);
    if digits.len() == 32 && (value.chars().all(is_plain) || number.is_err()) {
        return Some(Some(digits.to_ascii_lowercase()));
    }
    match number.ok()? {
        0 => Some(None),
        // exportfs keeps the low 32 bits, and would make this one the root.
        number if number as u32 == 0 => None,
        number => Some(Some(number.to_string())),
    }
}

fn unknown(option: &str, name: &str) -> OptionError {
    if let Some(known) = UNSUPPORTED.into_iter().find(|&known| known == name) {
        return OptionError::Unsupported(known);
    }
    let name = name.trim().to_ascii_lowercase();
    let all = [
        &NAMES[..],
        &rate_limits::OPTIONS,
        &WITHOUT_EFFECT,
        &IGNORED,
        &["mountpoint"],
    ]
    .concat();
    let with_distance = |known| (strsim::damerau_levenshtein(&name, known), known);
    match all.into_iter().map(with_distance).min() {
        Some((distance, known)) if distance <= known.len().div_ceil(4) => {
            OptionError::Misspelt(option.into(), known)
        }
        _ => OptionError::Unknown(option.into()),
    }
}
