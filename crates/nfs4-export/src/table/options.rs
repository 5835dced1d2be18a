//! The options of exports(5).

/// Whose ids are replaced with the anonymous ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Squash {
    None,
    Root,
    All,
}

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
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("unknown export option `{0}`; did you mean `{1}`?")]
    Misspelt(String, &'static str),
    #[error("unknown export option `{0}`; the options are {names}", names = NAMES.join(", "))]
    Unknown(String),
    #[error("`{0}` needs a numeric id, as in `{0}=65534`")]
    BadId(String),
    #[error("`{0}` cannot be enforced; only `sec=sys` is supported")]
    Flavor(String),
}

const NOBODY: u32 = 65534;

const NAMES: [&str; 12] = [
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
];

/// Options that describe what the server does anyway, or that concern NFSv3 alone.
const WITHOUT_EFFECT: [&str; 8] = [
    "no_subtree_check",
    "wdelay",
    "no_wdelay",
    "no_auth_nlm",
    "insecure_locks",
    "nohide",
    "acl",
    "sec=sys",
];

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
        }
    }
}

impl Options {
    /// Applies a comma-separated list of options. Of two opposites the last wins.
    pub fn with(mut self, list: &str) -> Result<Self, OptionError> {
        // Two separate flags in exports(5): `no_root_squash` doesn't undo `all_squash`.
        let mut squash_all = self.squash == Squash::All;
        let mut squash_root = self.squash != Squash::None;
        for option in list.split(',').filter(|option| !option.is_empty()) {
            match option {
                "ro" | "rw" => self.read_only = option == "ro",
                "sync" | "async" => self.sync = option == "sync",
                "secure" | "insecure" => self.secure = option == "secure",
                "root_squash" | "no_root_squash" => squash_root = option == "root_squash",
                "crossmnt" | "nocrossmnt" => self.crossmnt = option == "crossmnt",
                "all_squash" | "no_all_squash" => squash_all = option == "all_squash",
                _ if WITHOUT_EFFECT.contains(&option) => {}
                _ => match option.split_once('=').unwrap_or((option, "")) {
                    (name @ "anonuid", value) => self.anon_uid = id(name, value)?,
                    (name @ "anongid", value) => self.anon_gid = id(name, value)?,
                    ("sec", _) => return Err(OptionError::Flavor(option.into())),
                    (name, _) => return Err(unknown(option, name)),
                },
            }
        }
        self.squash = match (squash_all, squash_root) {
            (true, _) => Squash::All,
            (false, true) => Squash::Root,
            (false, false) => Squash::None,
        };
        Ok(self)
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

fn unknown(option: &str, name: &str) -> OptionError {
    let name = name.trim().to_ascii_lowercase();
    NAMES
        .into_iter()
        .chain(WITHOUT_EFFECT)
        .map(|known| (strsim::damerau_levenshtein(&name, known), known))
        .min()
        .filter(|&(distance, known)| distance <= known.len().div_ceil(4))
        .map_or_else(
            || OptionError::Unknown(option.into()),
            |(_, known)| OptionError::Misspelt(option.into(), known),
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(list: &str) -> Result<Options, OptionError> {
        Options::default().with(list)
    }

    #[test]
    fn the_last_of_two_opposites_wins() {
        assert!(parse("rw,ro").unwrap().read_only);
        assert!(!parse("ro,rw").unwrap().read_only);
        assert!(!parse("sync,async").unwrap().sync);
    }

    #[test]
    fn all_squash_and_root_squash_are_independent() {
        let squash = |list| parse(list).unwrap().squash;
        assert_eq!(squash("all_squash,no_root_squash"), Squash::All);
        assert_eq!(squash("all_squash,no_all_squash"), Squash::Root);
        assert_eq!(squash("no_root_squash,no_all_squash"), Squash::None);
    }

    #[test]
    fn ids_may_be_negative_but_not_minus_one() {
        assert_eq!(parse("anonuid=-2").unwrap().anon_uid, u32::MAX - 1);
        assert_eq!(parse("anongid=7").unwrap().anon_gid, 7);
        for list in ["anonuid=-1", "anonuid=4294967295", "anonuid", "anonuid=me"] {
            assert_eq!(parse(list), Err(OptionError::BadId("anonuid".into())));
        }
    }

    #[test]
    fn an_unknown_option_gets_the_likely_spelling() {
        assert_eq!(
            parse("rw,no_rootsquash"),
            Err(OptionError::Misspelt(
                "no_rootsquash".into(),
                "no_root_squash"
            ))
        );
        assert_eq!(
            parse("rw, sync"),
            Err(OptionError::Misspelt(" sync".into(), "sync"))
        );
        assert_eq!(parse("banana"), Err(OptionError::Unknown("banana".into())));
    }

    #[test]
    fn a_flavor_that_cannot_be_enforced_is_refused() {
        assert!(parse("sec=sys").is_ok());
        assert!(matches!(parse("sec=krb5p"), Err(OptionError::Flavor(_))));
    }
}
