use std::any::type_name;

use nfs4_wire::{
    Attributes, CompoundResult, FileHandle, GetAttrResult, GetFhResult, OpCode, OpFailure,
    OpResult, ResultBody,
};

use crate::{Error, Result};

/// The results of a COMPOUND in which every operation succeeded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    pub results: Vec<OpResult>,
}

impl Reply {
    /// Turns a status other than OK into an error.
    pub fn check(compound: CompoundResult) -> Result<Self> {
        let status = compound.status;
        let has_failed = |result: &&OpResult| !result.status().is_ok();
        match compound.results.iter().find(has_failed) {
            None if status.is_ok() => Ok(Self {
                results: compound.results,
            }),
            None => Err(Error::Nfs(OpFailure::new(OpCode::ILLEGAL, status))),
            Some(OpResult::Failed(failure)) if failure.status == status => {
                Err(Error::Nfs(failure.clone()))
            }
            Some(result) => Err(Error::BadReply(format!(
                "{} failed with {}, but the COMPOUND's status is {status}",
                result.opcode(),
                result.status()
            ))),
        }
    }

    /// The first result of a type.
    pub fn get<T: ResultBody>(&self) -> Result<&T> {
        let found = self.results.iter().find_map(T::of);
        found.ok_or_else(|| Error::BadReply(format!("it has no {}", type_name::<T>())))
    }

    /// What the first GETFH returned, copied so that it keeps no receive buffer alive.
    pub fn handle(&self) -> Result<FileHandle> {
        let GetFhResult { handle } = self.get()?;
        Ok(FileHandle::copy_from_slice(handle))
    }

    /// What the first GETATTR returned.
    pub fn attributes(&self) -> Result<Attributes> {
        Ok(Attributes::from_fattr(&self.get::<GetAttrResult>()?.attrs)?)
    }
}
