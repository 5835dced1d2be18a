//! A client, which remembers its opens and locks so that it can reclaim them.

use std::net::SocketAddr;

use nfs4_client::{Client, ClientOptions, LockOwner, Open, OpenFile, OpenOwner, Result, op};
use nfs4_wire::{
    Bitmap, Delegation, DelegationType, FileHandle, GetDirDelegationArgs, GetDirDelegationResult,
    LockType, Op, OpenClaim, Stability, StateId, Status, attr,
};

use crate::known::Known;
use crate::step::{Action, Target, Verb};

/// An open, and the byte that was last locked through it.
struct Held {
    file: OpenFile,
    how: Open,
    lock: Option<(LockType, u64)>,
}

/// What ends with a run of the server.
struct Mount {
    client: Client,
    opener: OpenOwner,
    locker: LockOwner,
    opens: Vec<Held>,
    delegations: Vec<(FileHandle, StateId)>,
}

pub struct Peer {
    options: ClientOptions,
    mount: Option<Mount>,
    known: Known,
    /// What it has yet to reclaim.
    lost: Vec<Held>,
}

impl Peer {
    /// Under the same name, a new client ends the last input's state.
    pub fn new(name: &'static str, minor: u32) -> Self {
        Self {
            options: ClientOptions::minor(minor).named(name).with_callbacks(),
            mount: None,
            known: Known::default(),
            lost: Vec::new(),
        }
    }

    pub async fn disconnect(&mut self) {
        if let Some(mount) = self.mount.take() {
            mount.client.connection().close().await;
            self.lost.extend(mount.opens);
        }
    }

    /// Any status but SERVERFAULT will do.
    pub async fn act(&mut self, server: SocketAddr, action: Action) {
        if let Err(error) = self.try_to_act(server, action).await {
            let is_refusal = error.status().is_some_and(|it| it != Status::SERVERFAULT);
            assert!(is_refusal, "{error}");
        }
    }

    async fn try_to_act(&mut self, server: SocketAddr, action: Action) -> Result<()> {
        if self.mount.is_none() {
            self.options.reclaim_complete = self.lost.is_empty();
            let client = Client::connect(server, self.options.clone()).await?;
            self.mount = Some(Mount {
                opener: client.open_owner("opener"),
                locker: client.lock_owner("locker"),
                opens: Vec::new(),
                delegations: Vec::new(),
                client,
            });
        }
        let (mount, known) = (self.mount.as_mut().unwrap(), &mut self.known);
        if known.handles.is_empty() {
            let root = mount.client.root().await?;
            known.handles.push(root.clone());
            known.handles.push(mount.client.lookup(&root, "a").await?);
        }
        match action {
            Action::Send(op) => mount.send(*op, known).await,
            Action::Do(verb, target) => mount.take(verb, target, known, &mut self.lost).await,
        }
    }
}

impl Mount {
    async fn send(&self, mut op: Op, known: &mut Known) -> Result<()> {
        known.fill_in(&mut op, self.client.client_id());
        let (saved, current) = (op::put_fh(known.handle(1)), op::put_fh(known.handle(0)));
        let ops = [saved, Op::SaveFh, current, op, Op::GetFh];
        let result = self.client.compound(ops).await?;
        assert_ne!(result.status, Status::SERVERFAULT);
        result.results.into_iter().for_each(|it| known.learn(it));
        Ok(())
    }

    async fn take(
        &mut self,
        verb: Verb,
        target: Target,
        known: &mut Known,
        lost: &mut Vec<Held>,
    ) -> Result<()> {
        let (client, root) = (self.client.clone(), known.handles[0].clone());
        let (name, choice) = (target.name, target.choice);
        let export = || client.lookup(&root, target.export);
        match (verb, usize::from(choice).checked_rem(self.opens.len())) {
            (Verb::Look, _) => {
                known.handles.push(export().await?);
                let found = client.lookup(known.handle(0), name).await?;
                known.handles.push(found);
            }
            (Verb::Open, _) => {
                let deny = if choice < 192 { 0 } else { choice / 4 % 4 };
                let how = Open::new(u32::from(choice % 3) + 1).deny(deny.into());
                let creating = match name {
                    "new" => how.clone().create(0o666),
                    _ => how.clone(),
                };
                let file = self.opener.open(&export().await?, name, creating).await?;
                self.opened(file, how, known);
            }
            (Verb::Lock, Some(index)) => {
                let kind = [LockType::Read, LockType::Write][usize::from(choice / 64 % 2)];
                let lock = (kind, u64::from(choice / 128));
                self.lock(index, lock, false, known).await?;
            }
            (Verb::Close, Some(index)) => self.opener.close(&self.opens.remove(index).file).await?,
            (Verb::Write, Some(index)) => {
                let file = &self.opens[index].file;
                (client.write(&file.handle, file.stateid, 0, "data", Stability::Unstable)).await?;
            }
            (Verb::Lock | Verb::Close | Verb::Write, None) => {}
            (Verb::Return, _) => {
                if let Some((handle, stateid)) = self.delegations.pop() {
                    client.return_delegation(&handle, stateid).await?;
                }
            }
            (Verb::Remove, _) => _ = client.remove(&export().await?, name).await?,
            (Verb::DelegateDirectory, _) => self.delegate_directory(export().await?, known).await?,
            (Verb::Locate, _) => self.locate(&root, target).await?,
            (Verb::Reclaim, _) => {
                if let Some(held) = lost.pop() {
                    self.reclaim(held, known).await?;
                }
            }
            (Verb::Complete, _) => client.reclaim_complete().await?,
        }
        Ok(())
    }

    fn opened(&mut self, file: OpenFile, how: Open, known: &mut Known) {
        let delegation = file.result.delegation.stateid();
        known.handles.push(file.handle.clone());
        known.stateids.extend(delegation);
        known.stateids.push(file.stateid);
        (self.delegations).extend(delegation.map(|it| (file.handle.clone(), it)));
        self.opens.retain(|it| it.file.handle != file.handle);
        let lock = None;
        self.opens.push(Held { file, how, lock });
    }

    async fn lock(
        &mut self,
        index: usize,
        (kind, offset): (LockType, u64),
        reclaim: bool,
        known: &mut Known,
    ) -> Result<()> {
        let held = &mut self.opens[index];
        self.locker.reclaim = reclaim;
        let locking = (self.locker).lock(&mut self.opener, &held.file, kind, offset, 1);
        known.stateids.push(locking.await?);
        held.lock = Some((kind, offset));
        Ok(())
    }

    async fn reclaim(&mut self, Held { file, how, lock }: Held, known: &mut Known) -> Result<()> {
        let claim = OpenClaim::Previous(match file.result.delegation {
            Delegation::Read(_) => DelegationType::READ,
            Delegation::Write(_) => DelegationType::WRITE,
            _ => DelegationType::NONE,
        });
        let file = self.opener.open_claim(&file.handle, claim, how.clone());
        let file = file.await?;
        self.opened(file, how, known);
        match lock {
            Some(lock) => self.lock(self.opens.len() - 1, lock, true, known).await,
            None => Ok(()),
        }
    }

    /// A client gets a directory's delegation only if it has seen its change attribute.
    async fn delegate_directory(&mut self, directory: FileHandle, known: &mut Known) -> Result<()> {
        self.client.getattr(&directory, &[attr::CHANGE]).await?;
        let ask = GetDirDelegationArgs::default().into();
        let reply = self.client.run([op::put_fh(&directory), ask]).await?;
        if let GetDirDelegationResult::Granted(it) = reply.get()? {
            known.handles.push(directory.clone());
            known.stateids.push(it.stateid);
            self.delegations.push((directory, it.stateid));
        }
        Ok(())
    }

    /// Asks about what may be a referral, in its parent's listing or by its name.
    async fn locate(&self, root: &FileHandle, target: Target) -> Result<()> {
        let choices = [
            attr::FS_LOCATIONS,
            attr::RDATTR_ERROR,
            attr::FSID,
            attr::SIZE,
            attr::MOUNTED_ON_FILEID,
            attr::FS_LOCATIONS_INFO,
        ];
        let is_chosen = |&(bit, _): &(u8, u32)| target.choice >> bit & 1 == 1;
        let attrs = Vec::from_iter((0..).zip(choices).filter(is_chosen).map(|it| it.1));
        let ops = match target.choice < 128 {
            true => vec![op::lookup(target.export), op::getattr(&attrs)],
            false => vec![op::readdir(0, [0; 8], 4096, Bitmap::of(&attrs))],
        };
        let ops = [vec![op::put_fh(root)], ops].concat();
        self.client.run(ops).await.map(drop)
    }
}
