//! What the log says of an operation that has failed.

use nfs4_wire::{CreateHow, Op, OpCode, Status, attr};

use super::Compound;
use crate::nfs4::PROBE_TAG;
use crate::nfs4::mounts::Miss;
use crate::request::{Failure, audited};
use crate::runtime::{Escaped, limited};
use crate::state::show_file;

/// No longer name is valid.
const MAX_NAME_BYTES: usize = nfs4_export::Name::MAX_LEN;

impl Compound<'_> {
    /// The client's address, the user, and the running operation's file if it has one.
    pub(crate) fn describe(&self) -> String {
        self.sender.describe(self.describe_file())
    }

    fn describe_file(&self) -> Option<String> {
        let op = self.operations.current()?;
        let current = match &op {
            Op::PutFh(args) => {
                let handle = self.exports.verify(&args.handle).ok()?;
                return Some(show_file(self.exports, &handle, None));
            }
            Op::PutRootFh | Op::PutPubFh => return None,
            _ => self.handles.try_current()?,
        };
        let file = show_file(self.exports, &current.handle, current.node());
        let Some(name) = audited::entry_name(&op) else {
            return Some(file);
        };
        let name = Escaped(&name[..name.len().min(MAX_NAME_BYTES)]);
        Some(match file.starts_with('/') {
            true => format!("{}/{name}", file.trim_end_matches('/')),
            false => format!("{name} in {file}"),
        })
    }

    pub(super) fn log_failure(&self, failure: &Failure, opcode: OpCode) {
        let is_probe = || self.operations.header().tag == PROBE_TAG;
        match (opcode, failure.status) {
            (OpCode::PUTROOTFH, Status::PERM | Status::ACCESS | Status::WRONGSEC) if is_probe() => {
            }
            (OpCode::LOOKUP, Status::NOENT) => self.note_missing_name(),
            // ext4 gives each file one block for these, and the same error when that is full.
            (_, Status::NOSPC) if self.operations.current().is_some_and(stores_xattr) => limited!(
                warn,
                "refused {opcode} from {}: no space left, for the file's ACL and extended attributes or on the disk",
                self.describe()
            ),
            _ => failure.log(opcode, || self.describe()),
        }
    }

    fn note_missing_name(&self) {
        let is_hidden = || {
            let op = self.operations.current();
            let name = op.as_ref().and_then(audited::entry_name);
            name.is_some_and(|it| it.starts_with(b"."))
        };
        let miss = match self.handles.try_current() {
            // Desktops look for such names in each new mount.
            Some(current) if current.handle.is_pseudo() && is_hidden() => return,
            Some(current) if current.handle.is_pseudo() => Miss::OutsideExports,
            _ => Miss::InsideExport,
        };
        (self.service.mounts).note_miss(self.connection, self.now, miss, || self.describe());
    }

    pub(super) fn report_panic(&self, opcode: OpCode) -> Failure {
        self.service.metrics.count_panic();
        limited!(
            error,
            "{opcode} panicked, and answers SERVERFAULT to {}",
            self.describe()
        );
        Status::SERVERFAULT.into()
    }
}

/// Whether an operation sets an extended attribute, which an ACL is too.
fn stores_xattr(op: Op) -> bool {
    let attributes = match op {
        Op::SetXattr(_) => return true,
        Op::SetAttr(args) => args.attrs.bitmap,
        Op::Create(args) => args.attrs.bitmap,
        Op::Open(args) => match &args.create {
            Some(
                CreateHow::Unchecked(it) | CreateHow::Guarded(it) | CreateHow::Exclusive41(_, it),
            ) => it.bitmap,
            _ => return false,
        },
        _ => return false,
    };
    attributes.contains(attr::ACL)
}
