//! The server and its exports.
//!
//! The root is exported read-only, so no request can replace the two directories in it. An export
//! serves whatever is at its path, and a symlink there would lead anywhere.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nfs4_export::policy::{ExportSpec, ExportsFile};
use nfs4_server::{Config, Server};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};

pub const EXPORTS: [&str; 2] = ["a", "b"];

const WRITABLE: &str = "127.0.0.1(rw,async,insecure,no_root_squash)";
const REFERRAL: &str = "127.0.0.1(insecure,refer=/elsewhere@127.0.0.2)";
const RULES: [&str; 8] = [
    WRITABLE,
    REFERRAL,
    "127.0.0.1(rw,sync,insecure,no_root_squash)",
    "127.0.0.1(rw,async,insecure,all_squash)",
    "127.0.0.1(ro,insecure)",
    "127.0.0.1(rw,secure)",
    "127.0.0.2(rw,insecure)",
    "",
];

#[derive(Clone, Copy, PartialEq)]
pub struct Rules {
    root: &'static str,
    exports: [&'static str; EXPORTS.len()],
}

impl Rules {
    const AT_FIRST: Self = Self {
        root: "127.0.0.1(ro,insecure,fsid=0)",
        exports: [WRITABLE, REFERRAL],
    };

    pub fn decode(choices: [u8; EXPORTS.len()]) -> Self {
        Self {
            root: match choices[0] {
                ..192 => Self::AT_FIRST.root,
                _ => "127.0.0.2(ro,insecure,fsid=0)",
            },
            exports: choices.map(|it| RULES[usize::from(it) % RULES.len()]),
        }
    }
}

pub struct Rig {
    home: PathBuf,
    rules: Rules,
    server: Option<Server>,
    has_restarted: bool,
}

impl Rig {
    pub fn new() -> Self {
        // ALLOCATE must not fill the disk.
        setrlimit(Resource::RLIMIT_FSIZE, 16 << 20, 16 << 20).unwrap();
        SigSet::from(Signal::SIGXFSZ).thread_block().unwrap();
        let home = nfs4_fuzz::home();
        fs::write(home.join("outside"), "").unwrap();
        for name in EXPORTS {
            fs::create_dir(home.join("export").join(name)).unwrap();
        }
        Self {
            home,
            rules: Rules::AT_FIRST,
            server: None,
            has_restarted: false,
        }
    }

    /// Undoes the last input. A new server takes long, so there is one only where a grace period
    /// would otherwise wait for another input's clients.
    pub fn prepare(&mut self, will_restart: bool) {
        if will_restart || std::mem::take(&mut self.has_restarted) {
            self.server = None;
            fs::remove_dir_all(self.home.join("state")).unwrap();
        }
        EXPORTS.iter().for_each(|it| furnish(&self.path(it)));
        if self.server.is_none() {
            self.rules = Rules::AT_FIRST;
            self.start();
        } else if self.rules != Rules::AT_FIRST {
            self.reload(Rules::AT_FIRST);
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.server.as_ref().unwrap().address()
    }

    pub fn reload(&mut self, rules: Rules) {
        self.rules = rules;
        let admin = self.server.as_ref().unwrap().admin();
        let failures = admin.reload(&self.exports()).unwrap();
        // Without root, a client can take the server's own rights to a directory away.
        assert!(
            failures.is_empty() || !nix::unistd::geteuid().is_root(),
            "{failures:?}"
        );
    }

    pub fn restart(&mut self) {
        self.server = None;
        self.has_restarted = true;
        self.start();
    }

    pub fn change_locally(&self, export: &str) {
        let path = self.path(export).join("local");
        let _ = fs::create_dir(&path).or_else(|_| fs::remove_dir(&path));
    }

    /// These change with any change of what no client may write.
    pub fn times_outside(&self) -> [(i64, i64); 2] {
        let found = ["outside", "export"].map(|it| fs::metadata(self.home.join(it)).unwrap());
        found.map(|it| (it.ctime(), it.ctime_nsec()))
    }

    fn path(&self, export: &str) -> PathBuf {
        self.home.join("export").join(export)
    }

    fn exports(&self) -> Vec<ExportSpec> {
        let root = [(self.home.join("export"), self.rules.root)];
        let inner = EXPORTS.map(|it| self.path(it)).into_iter();
        let lines = root.into_iter().chain(inner.zip(self.rules.exports));
        let text = String::from_iter(
            (lines.filter(|(_, rule)| !rule.is_empty()))
                .map(|(path, rule)| format!("\"{}\" {rule}\n", path.display())),
        );
        let parsed = ExportsFile::parse(Path::new("exports"), text.as_bytes());
        parsed.unwrap().exports
    }

    fn start(&mut self) {
        let mut config = Config::new(self.exports(), self.home.join("state"));
        config.force_delegations = true;
        let listener = nfs4_server::listen(([127, 0, 0, 1], 0).into()).unwrap();
        self.server = Some(Server::start(listener, config).unwrap());
    }
}

fn furnish(export: &Path) {
    fs::set_permissions(export, Permissions::from_mode(0o777)).unwrap();
    for entry in fs::read_dir(export).unwrap() {
        let entry = entry.unwrap().path();
        // Without root, a directory that has lost its mode stays.
        let _ = fs::remove_file(&entry).or_else(|_| fs::remove_dir_all(&entry));
    }
    let _ = fs::write(export.join("f"), "contents");
    let _ = fs::create_dir(export.join("d"));
    let _ = symlink("../../outside", export.join("l"));
}
