//! Events that affect a whole file system or the server: mounts, dropped caches and restarts.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use nfs4_client::{Client, ClientOptions, Outcome, op};
use nfs4_wire::{Op, Status, attr};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::comparison::{Comparison, retry_while_delayed};
use super::handles::Validity;
use super::step::{Event, User};
use super::tree::MOUNT_POINTS;

/// A request by handle notices a change to the mounts within a millisecond.
const MOUNT_NOTICE: Duration = Duration::from_millis(2);

const RECENT_GONE_FILES: usize = 20;

const NAME_MAX: u64 = 255;

const NONE: Option<&str> = None;

impl Comparison {
    pub async fn apply_event(&mut self, event: Event) {
        match event {
            Event::UseEveryHandle => self.use_every_handle(RECENT_GONE_FILES).await,
            Event::Describe => self.describe().await,
            Event::DropCaches => {
                self.served.drop_caches();
                self.twin.storage.drop_caches();
                self.note_forgetting(false);
            }
            Event::Restart => {
                self.restart().await;
                self.reclaim_all().await;
            }
            Event::ToggleInnerMounts if self.tree.has_inner_mounts() => self.unmount_inner().await,
            Event::ToggleInnerMounts => self.mount_inner().await,
            Event::Cover => self.cover().await,
            Event::Away { lazily, restart } => self.go_away(lazily, restart).await,
        }
    }

    pub async fn unmount_inner(&mut self) {
        if self.tree.has_inner_mounts() {
            let inner = self.tree.on_inner_mounts();
            self.close_all(|file| inner.contains(&file)).await;
            (self.handles).demote(Validity::Unmounted, |file| inner.contains(&file));
            self.tree.unmount_inner();
            for point in MOUNT_POINTS {
                let unmount = |top: &Path| Ok(umount2(&top.join(point), MntFlags::MNT_DETACH)?);
                assert!(self.on_both(unmount));
            }
            tokio::time::sleep(MOUNT_NOTICE).await;
        }
    }

    async fn mount_inner(&mut self) {
        self.tree.mount_inner();
        let text = self.unique_text();
        assert!(self.on_both(|top| {
            let [directory, file] = MOUNT_POINTS.map(|point| top.join(point));
            mount_tmpfs(&directory)?;
            // It lives on in the bind mount's file system, which has no other way in.
            let side = tempfile::tempdir()?;
            mount_tmpfs(side.path())?;
            let source = side.path().join("file");
            fs::write(&source, &text)?;
            fs::set_permissions(&source, Permissions::from_mode(0o644))?;
            let bound = mount(Some(&source), &file, NONE, MsFlags::MS_BIND, NONE);
            umount2(side.path(), MntFlags::MNT_DETACH)?;
            Ok(bound?)
        }));
        tokio::time::sleep(MOUNT_NOTICE).await;
    }

    async fn cover(&mut self) {
        let top = self.served.path();
        mount_tmpfs(&top).unwrap();
        let ops = [
            Op::PutRootFh,
            op::create("late", nfs4_wire::CreateKind::Directory, op::mode(0o755)),
        ];
        let answer = retry_while_delayed(async || self.client.run(&ops).await).await;
        let has_landed = top.join("late").exists();
        umount2(&top, MntFlags::MNT_DETACH).unwrap();
        answer.unwrap();
        assert!(has_landed, "a new directory is not on the new mount");
        self.note_forgetting(false);
        tokio::time::sleep(MOUNT_NOTICE).await;
    }

    async fn go_away(&mut self, lazily: bool, restart: bool) {
        let root = self.handle(User::Root, "").await.unwrap();
        if lazily {
            self.served.detach();
        } else {
            self.close_all(|_| true).await;
            self.unmount_inner().await;
            if restart {
                self.server.kill();
            }
            self.served.unmount();
            self.twin.storage.remount();
        }
        self.note_forgetting(false);
        if restart {
            self.restart().await;
        }
        let by_name = self.client.root().await;
        assert_eq!(by_name.status(), Status::DELAY, "while the disk is away");
        tokio::time::sleep(MOUNT_NOTICE).await;
        let by_handle = self.client.getattr(&root, &[attr::SIZE]).await;
        assert_eq!(by_handle.status(), Status::DELAY, "while the disk is away");
        if lazily {
            self.served.attach();
        } else {
            self.served.mount();
        }
        if restart {
            self.reclaim_all().await;
        }
    }

    async fn restart(&mut self) {
        self.server.restart();
        let options = ClientOptions {
            reclaim_complete: false,
            ..self.client.options().clone()
        };
        let client = Client::connect(self.server.address(), options).await;
        self.client = client.unwrap();
        self.twin.creators.clear();
        self.note_forgetting(true);
    }

    /// The kernel may have forgotten every inode that nobody holds.
    fn note_forgetting(&mut self, opens_too: bool) {
        let quirks = self.twin.quirks;
        self.handles.demote(Validity::MayBeStale, |file| {
            !quirks
                .numbering(self.tree.is_directory(file))
                .outlasts_cache
                && (opens_too || self.opens.iter().all(|open| open.file != file))
        });
    }

    async fn describe(&mut self) {
        let root = self.handle(User::Root, "").await.unwrap();
        let wanted = [
            attr::LINK_SUPPORT,
            attr::SYMLINK_SUPPORT,
            attr::CASE_INSENSITIVE,
            attr::MAXFILESIZE,
            attr::MAXNAME,
        ];
        let said = retry_while_delayed(async || self.client.getattr(&root, &wanted).await).await;
        let said = said.unwrap();
        let at = |name: &str| self.twin.at(name);
        assert_eq!(said.case_insensitive, Some(at("MNT").exists()), "case");
        let longest = rustix::fs::statvfs(at("")).unwrap().f_namemax;
        assert_eq!(said.maxname.map(u64::from), Some(longest.min(NAME_MAX)));

        // A read-only file system shows no more.
        let Ok(mut file) = File::create(at("probe")) else {
            return;
        };
        let largest = said.maxfilesize.unwrap();
        let is_possible = file.seek(SeekFrom::Start(largest)).is_ok();
        assert!(is_possible, "maxfilesize is {largest}");
        drop(file);
        let works = |made: io::Result<()>| made.and_then(|()| fs::remove_file(at("link"))).is_ok();
        let links = works(fs::hard_link(at("probe"), at("link")));
        assert_eq!(said.link_support, Some(links), "hard links");
        let symlinks = works(symlink("probe", at("link")));
        assert_eq!(said.symlink_support, Some(symlinks), "symlinks");
        fs::remove_file(at("probe")).unwrap();
    }
}

fn mount_tmpfs(point: &Path) -> io::Result<()> {
    let (tmpfs, options) = (Some("tmpfs"), Some("mode=777"));
    Ok(mount(tmpfs, point, tmpfs, MsFlags::empty(), options)?)
}
