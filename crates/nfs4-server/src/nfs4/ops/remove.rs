//! REMOVE (RFC 8881 section 18.25).

use nfs4_export::{EntryChange, Error, FileType, MayWait, Name, Node, Pin, PinUse};
use nfs4_state::{ChangeGuard, ClientId, FileChange, FileKey, FileRef};
use nfs4_wire::RemoveArgs;
use smallvec::SmallVec;

use super::{Compound, Outcome, change_info};
use crate::state::{RemovedPin, ServerHost, convert};

/// How many of a removed file's openers are tried as the payer of its pin.
const MAX_OPENERS: usize = 8;

type Hook<'h> = &'h mut dyn FnMut(
    &Node,
    EntryChange,
    &dyn Fn() -> nfs4_export::Result<()>,
) -> nfs4_export::Result<()>;

/// The files that one attempt at a REMOVE or RENAME affects.
#[derive(Default)]
struct AffectedFiles<'a> {
    changing: SmallVec<[ChangeGuard<'a, ServerHost>; 2]>,
    unlinked: Option<Node>,
    /// A pin of the unlinked file, if an open of it may yet be reclaimed.
    reclaimable: Option<Pin>,
    /// The unlinked file's state and pin, if it is open.
    open: Option<(FileRef<ServerHost>, RemovedPin)>,
    lacks_pin: bool,
    refusal: Option<(FileKey, nfs4_state::Error)>,
}

impl<'a> Compound<'a> {
    pub(crate) async fn remove(&mut self, args: RemoveArgs) -> Outcome {
        let (caller, directory, may_wait) = self.current_on_worker().await?;
        let name = Name::new(&args.name)?;
        let removed = self
            .change_names(may_wait, |hook| {
                self.exports
                    .remove(caller, &directory, name, may_wait, hook)
            })
            .await?;
        removed.flush.await?;
        self.reply.put(&change_info(removed.directory_change));
        Ok(())
    }

    /// Runs a REMOVE or RENAME, once the delegations of the affected files have been recalled.
    pub(super) async fn change_names<T>(
        &self,
        may_wait: MayWait,
        change: impl Fn(Hook<'_>) -> nfs4_export::Result<T>,
    ) -> Outcome<T> {
        let mut deadline = self.retry_deadline();
        loop {
            let mut affected = AffectedFiles::default();
            let outcome = change(&mut |file, role, may_change| {
                self.prepare_file(&mut affected, file, role, may_change)
                    .or_else(|error| {
                        // A caller who may not make the change is told that, and nothing about the
                        // file.
                        may_change().inspect_err(|_| {
                            (affected.refusal, affected.lacks_pin) = (None, false)
                        })?;
                        Err(error)
                    })
            });
            let (unlinked, refusal) = (affected.unlinked.take(), affected.refusal);
            let (open, lacks_pin) = (affected.open.take(), affected.lacks_pin);
            if let Some(pin) = affected.reclaimable.take().filter(|_| outcome.is_ok()) {
                self.service.removed_in_grace.keep(pin);
            }
            drop(affected);
            if outcome.is_ok()
                // An OPEN that raced with the removal has either seen the file gone, or is seen
                // here.
                && let Some((open, pin)) = open.or_else(|| self.pin_if_open(unlinked.as_ref()?).ok()?)
            {
                open.pins.keep_removed(pin);
            }
            if let Some(file) = unlinked {
                self.exports.release(file, may_wait);
            }
            if lacks_pin && self.wait_for_pin(&mut deadline).await && outcome.is_err() {
                continue;
            }
            match refusal {
                None => return Ok(outcome?),
                Some((file, nfs4_state::Error::Delay)) if deadline.wait_for_recalls(file).await => {
                }
                Some((_, error)) => return Err(error.into()),
            }
        }
    }

    fn prepare_file(
        &self,
        affected: &mut AffectedFiles<'a>,
        file: &Node,
        role: EntryChange,
        may_change: &dyn Fn() -> nfs4_export::Result<()>,
    ) -> nfs4_export::Result<()> {
        if file.file_type() == FileType::Regular {
            let key = convert::file_key(file.key());
            if self.state.delegations().is_delegated(key) {
                may_change()?;
            }
            if role == EntryChange::Unlinked {
                match self.pin_if_open(file) {
                    Ok(open) => affected.open = open,
                    Err(openers) => {
                        affected.lacks_pin = true;
                        // Other clients' opens never block a removal. Without a pin, the file lasts
                        // as it would after a local removal.
                        if openers.into_iter().any(|it| self.may_come_from(it)) {
                            return Err(Error::Delay);
                        }
                    }
                }
            }
            let changing = self
                .state
                .begin_file_change(self.sequencing.requester(self.now), key, FileChange::Name)
                .map_err(|error| {
                    affected.refusal = Some((key, error));
                    Error::Delay
                })?;
            affected.changing.push(changing);
            if role == EntryChange::Unlinked && self.state.may_be_reclaimed(key) {
                affected.reclaimable = Some(file.pin_for(PinUse::Precaution).map_err(|_| {
                    affected.refusal = Some((key, nfs4_state::Error::Grace));
                    Error::Delay
                })?);
            }
        }
        if role == EntryChange::Unlinked {
            affected.unlinked = Some(file.clone());
        }
        Ok(())
    }

    /// Pins an open file, so that its openers can go on using it after its removal. Fails with the
    /// openers if each is over its quota of pins.
    fn pin_if_open(
        &self,
        file: &Node,
    ) -> Result<Option<(FileRef<ServerHost>, RemovedPin)>, Vec<ClientId>> {
        let open = self.state.file(convert::file_key(file.key()));
        let Some(open) = open.filter(|it| !it.pins.has_removed()) else {
            return Ok(None);
        };
        let openers = open.clients(MAX_OPENERS);
        match RemovedPin::new(&self.service.pins, &openers, file) {
            Some(pin) => Ok(Some((open, pin))),
            None if openers.is_empty() => Ok(None),
            None => {
                // The file may have left the descriptor cache since it was opened.
                file.raise_open_access(convert::open_access(open.access()));
                Err(openers)
            }
        }
    }

    /// Whether this request may be from `client`. A 4.0 REMOVE or RENAME does not name its client,
    /// so its address is compared.
    fn may_come_from(&self, client: ClientId) -> bool {
        let has_address = || {
            let channels = self
                .state
                .clients()
                .info(client, self.now)
                .map(|it| it.channels);
            let address = self.connection.peer.ip();
            channels.is_some_and(|all| all.iter().any(|it| it.peer.ip() == address))
        };
        self.sequencing
            .client_id()
            .map_or_else(has_address, |own| own == client)
    }
}
