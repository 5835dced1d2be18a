//! A directory's delegations, which no client reclaims, and so no grace period waits for.

use super::run::{Checked, Run, Violation, require};
use crate::fixture::*;

const DIRECTORY: FileKey = file(9);

impl Run<'_> {
    pub fn delegate_directory(&mut self, who: usize) {
        let peer = &self.peers[&who];
        if peer.v41.is_some()
            && let Ok(stateid) = peer.delegate_directory(DIRECTORY)
        {
            assert_eq!(self.directories.insert(who, stateid), None);
            if self.server.state.in_grace() {
                self.seen.note("delegated a directory in grace");
            }
        }
    }

    pub fn change_directory(&mut self, who: usize) -> Checked {
        let answer = self.peers[&who].change_directory(DIRECTORY);
        let is_delegated = self.directories.keys().any(|&it| it != who);
        let (expected, violation) = match is_delegated {
            true => (Err(Error::Delay), Violation::ConflictGranted),
            false => (Ok(()), Violation::NeedlessGrace),
        };
        self.seen
            .note(format_args!("change a directory {expected:?}"));
        require(answer == expected, violation, (who, answer))
    }

    pub fn return_recalled_directories(&mut self) {
        let recalled = self.server.state.delegations().recalled(DIRECTORY);
        self.directories.retain(|who, &mut stateid| {
            let is_recalled = recalled.iter().any(|it| it.stateid() == stateid);
            if is_recalled {
                self.peers[who].give_back(stateid, DIRECTORY).unwrap();
            }
            !is_recalled
        });
    }
}
