//! REMOVE (RFC 8881 section 18.25).

use nfs4_export::{EntryChange, Error, Pin, PinUse, Result};
use nfs4_state::{FileKey, FileRef, IoPermit};
use smallvec::SmallVec;

use super::*;
use crate::state::RemovedPin;

/// How many of a removed file's openers are tried as the payer of its pin.
const MAX_OPENERS: usize = 8;

/// The export calls this for each affected file, with a check of the caller's permission.
pub(super) type Hook<'h> =
    &'h mut dyn FnMut(&Node, EntryChange, &dyn Fn() -> Result<()>) -> Result<()>;

/// The state and pin of an unlinked file that is open.
type PinnedOpen = (FileRef<ServerHost>, RemovedPin);

/// The files that one attempt at a REMOVE or RENAME affects.
#[derive(Default)]
struct AffectedFiles<'a> {
    changing: SmallVec<[IoPermit<'a, ServerHost>; 2]>,
    unlinked: Option<Node>,
    /// A pin of the unlinked file, if an open of it may yet be reclaimed.
    reclaimable: Option<Pin>,
    open: Option<PinnedOpen>,
    lacks_pin: bool,
    refusal: Option<(FileKey, nfs4_state::Error)>,
}

impl<'a> Compound<'a> {
    pub(crate) async fn remove(&mut self, args: RemoveArgs) -> Outcome {
        let (caller, directory, may_wait) = self.current_on_worker().await?;
        let name = Name::new(&args.name)?;
        let (exports, observer) = (self.exports, self.name_observer());
        let remove =
            |hook: Hook<'_>| exports.remove(caller, &directory, name, observer, may_wait, hook);
        let changing = self.begin_directory_change(&directory, Precondition::Has(name), may_wait);
        let changing = changing.await?;
        let removed = self.change_names(may_wait, remove).await?;
        self.end_directory_change(changing, removed.directory_change.after);
        removed.flush.await?;
        self.reply.put(&change_info(removed.directory_change));
        Ok(())
    }

    /// Runs a REMOVE or RENAME, once the delegations of the affected files have been recalled.
    pub(super) async fn change_names<T>(
        &self,
        may_wait: MayWait,
        change: impl Fn(Hook<'_>) -> Result<T>,
    ) -> Outcome<T> {
        let mut deadline = self.retry_deadline();
        loop {
            let mut affected = AffectedFiles::default();
            let outcome = change(&mut |file, role, may_change| {
                let prepared = self.prepare_file(&mut affected, file, role, may_change);
                // A caller who may not make the change is told that, and nothing about the file.
                if prepared.is_err()
                    && let Err(error) = may_change()
                {
                    (affected.refusal, affected.lacks_pin) = (None, false);
                    return Err(error);
                }
                prepared
            });
            let (unlinked, refusal) = (affected.unlinked.take(), affected.refusal);
            let (open, lacks_pin) = (affected.open.take(), affected.lacks_pin);
            if let Some(pin) = affected.reclaimable.take().filter(|_| outcome.is_ok()) {
                self.service.removed_in_grace.keep(pin);
            }
            drop(affected);
            if outcome.is_ok()
                // An OPEN that raced with the removal has seen the file gone, or is seen here.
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
                Some((key, nfs4_state::Error::Delay)) if deadline.wait_for_recalls(key).await => {}
                Some((_, error)) => return Err(error.into()),
            }
        }
    }

    fn prepare_file(
        &self,
        affected: &mut AffectedFiles<'a>,
        file: &Node,
        role: EntryChange,
        may_change: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let key = convert::file_key(file.key());
        if self.state.delegations().is_delegated(key) {
            may_change()?;
        }
        let mut refuse = |error| {
            affected.refusal = Some((key, error));
            Error::Delay
        };
        if file.file_type() == FileType::Directory {
            let changing = (self.state).begin_attribute_change(self.requester(), key, None);
            affected.changing.push(changing.map_err(&mut refuse)?);
        }
        if file.file_type() == FileType::Regular {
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
            let state = self.state;
            let changing = state.begin_name_change(self.requester(), key);
            affected.changing.push(changing.map_err(&mut refuse)?);
            if role == EntryChange::Unlinked && state.may_be_reclaimed(key) {
                let pin = file.pin_for(PinUse::Precaution);
                affected.reclaimable = Some(pin.map_err(|_| refuse(nfs4_state::Error::Grace))?);
            }
        }
        if role == EntryChange::Unlinked {
            affected.unlinked = Some(file.clone());
        }
        Ok(())
    }

    /// Pins an open file, so that its openers can go on using it after its removal. Fails with the
    /// openers if each is over its quota of pins.
    fn pin_if_open(&self, file: &Node) -> std::result::Result<Option<PinnedOpen>, Vec<ClientId>> {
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
        if let Some(own) = self.sequencing.client_id() {
            return own == client;
        }
        let address = self.connection.peer.ip();
        let info = self.state.clients().info(client, self.now);
        info.is_some_and(|info| info.channels.iter().any(|it| it.peer.ip() == address))
    }
}
