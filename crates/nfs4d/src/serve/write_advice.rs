//! What to type when no client could write the directory of `serve DIR`, as after root's `mkdir`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use nfs4_export::policy::{ExportSpec, Squash};
use nix::unistd::{Uid, User};
use rustix::fs::getxattr;

use crate::arguments::Serve;

/// Empty unless the directory is root's alone, and the options squash root.
pub fn for_directory(arguments: &Serve, exports: &[ExportSpec]) -> String {
    let (Some(_), [export]) = (&arguments.dir, exports) else {
        return String::new();
    };
    let is_roots_alone = export.path.metadata().is_ok_and(|it| {
        // With an ACL, the group's bits are its mask.
        let has_acl = getxattr(&export.path, "system.posix_acl_access", &mut [0_u8; 0][..]).is_ok();
        let others_bits = if it.gid() == 0 && !has_acl {
            0o002
        } else {
            0o022
        };
        it.uid() == 0 && it.mode() & others_bits == 0
    });
    let squashes_root = export.rules.iter().all(|rule| {
        let options = &rule.options;
        !options.read_only && options.squash == Squash::Root && options.anon_uid != 0
    });
    if !(is_roots_alone && squashes_root) {
        return String::new();
    }
    let (path, own) = (quoted(export.path.as_os_str()), Uid::effective());
    if !own.is_root() {
        let user = User::from_uid(own).ok().flatten();
        let user = user.map_or(own.to_string(), |it| quoted(it.name.as_ref()));
        return format!(
            "No client can write there, because only root may.\n  \
             Make it yours:  sudo chown {user} {path}\n"
        );
    }
    format!(
        "No client can write there, because only root may, and a client's root acts as nobody.\n  \
         Give it to a user:      chown USER {path}\n  \
         Or trust clients' root: {}\n",
        command_without_squashing(arguments)
    )
}

fn command_without_squashing(arguments: &Serve) -> String {
    let mut words = Vec::from_iter(env::args_os());
    // The flag would override the variable.
    let inherited = env::var("NFS4D_OPTIONS").ok();
    let options = match inherited.filter(|it| arguments.options == [it.as_str()]) {
        Some(inherited) => format!("{inherited},no_root_squash"),
        None => "no_root_squash".into(),
    };
    let end = words.iter().position(|it| it == "--");
    let end = end.unwrap_or(words.len());
    words.splice(end..end, ["-o".into(), OsString::from(options)]);
    Vec::from_iter(words.iter().map(|it| quoted(it))).join(" ")
}

/// One word for a shell, with no control character in it.
fn quoted(word: &OsStr) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-,:=@+".contains(c);
    match word.to_str() {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        Some(text) if !text.contains(char::is_control) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}
