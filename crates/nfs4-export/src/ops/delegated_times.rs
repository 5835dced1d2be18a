//! The times of a file whose delegation lets a client keep them (RFC 9754 section 5).

use super::*;

impl Exports {
    /// Sets the times that a delegation's holder reports, with the server's rights. A time in the
    /// future is taken as now, and one that is not after the file's is ignored. `caller` is `None`
    /// for the answer to a callback, which is not flushed.
    pub fn adopt_times(
        &self,
        caller: Option<&ExportCaller>,
        node: &Node,
        atime: Option<Timestamp>,
        mtime: Option<Timestamp>,
        may_wait: MayWait,
    ) -> Result<Flush> {
        may_wait.check();
        caller.map_or(Ok(()), ExportCaller::require_writable)?;
        times(atime, mtime).validate()?;
        let update = node.lock_for_update();
        let (status, now) = (node.status()?, sys::now());
        let advance = |reported: Option<Timestamp>, current| {
            Some(reported?.min(now)).filter(|&time| time > Timestamp::of(current))
        };
        let atime = advance(atime, status.stx_atime);
        let new = times(atime, advance(mtime, status.stx_mtime));
        if new == NewAttributes::default() {
            return Ok(Flush::ready());
        }
        set_as_server(node, &new)?;
        drop(update);
        Ok(caller.map_or_else(Flush::ready, |caller| Flush::of_metadata(caller, &[node])))
    }

    /// Sets mtime and ctime to now, and advances the change attribute.
    pub fn touch(&self, node: &Node, may_wait: MayWait) -> Result<()> {
        may_wait.check();
        let _update = node.lock_for_update();
        // Where ctime is fine-grained, it is sure to move only if it has been read.
        node.status()?;
        let new = NewAttributes {
            mtime: Some(NewTime::Now),
            ..NewAttributes::default()
        };
        set_as_server(node, &new)
    }

    /// Sets ctime alone to now, and advances the change attribute.
    pub fn touch_ctime(&self, node: &Node, may_wait: MayWait) -> Result<()> {
        may_wait.check();
        let _update = node.lock_for_update();
        // No call sets only ctime. Setting atime to what it is cannot undo a concurrent write.
        let atime = Timestamp::of(node.status()?.stx_atime);
        set_as_server(node, &times(Some(atime), None))
    }
}

fn times(atime: Option<Timestamp>, mtime: Option<Timestamp>) -> NewAttributes {
    NewAttributes {
        atime: atime.map(NewTime::At),
        mtime: mtime.map(NewTime::At),
        ..NewAttributes::default()
    }
}

fn set_as_server(node: &Node, new: &NewAttributes) -> Result<()> {
    let _own = OwnChange::of_attributes(node, new);
    new.apply(node, None, &mut Applied::empty())?;
    node.note_change();
    Ok(())
}
