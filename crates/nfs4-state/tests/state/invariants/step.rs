//! The steps of a run, and the settings that it starts with.

use crate::fixture::*;

/// The first two speak 4.0.
pub const CLIENTS: usize = 4;
pub const OWNERS: [&str; 2] = ["one", "two"];
pub const FILES: [FileKey; 2] = [file(1), file(2)];
pub const DIRECTORY: FileKey = file(3);
/// Locks fall within this many bytes.
pub const BYTES: u64 = 8;

#[derive(Clone, Copy)]
pub enum Step {
    Manage(Management, Args),
    Request(Request, Args),
    Surroundings(Change, Args),
}

/// What a client does to its ID, sessions and connections.
#[derive(Clone, Copy)]
pub enum Management {
    Introduce,
    Confirm,
    Bind,
    Destroy,
    CloseConnection,
    BreakCallbacks,
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    Open,
    Downgrade,
    Close,
    Lock,
    Unlock,
    TestLock,
    Free,
    Io,
    SetAttributes,
    Remove,
    Return,
    DelegateDirectory,
    ChangeDirectory,
    Complete,
    Renew,
}

#[derive(Clone, Copy)]
pub enum Change {
    Time,
    Storage,
    Background,
    Memory,
    Exports,
    File,
    LocalProgram,
    Mirror,
    Evict,
    Recall,
    Revoke,
    EndRequest,
    Inspect,
}

/// Each step takes the arguments that it needs.
#[derive(Clone, Copy)]
pub struct Args {
    pub who: usize,
    pub file: FileKey,
    pub owner: usize,
    /// Chooses among the client's stateids, or among cases.
    pub pick: usize,
    pub share: Share,
    pub range: Range,
    pub kind: LockKind,
    pub manner: Manner,
    pub flags: u8,
}

/// How a request is sent, and how the server runs it.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Plain,
    Repeated,
    OutOfOrder,
    Nonblocking,
    LeftInFlight,
    Dropped,
    Uncached,
}

impl Args {
    pub fn flag(self, bit: u8) -> bool {
        self.flags >> bit & 1 == 1
    }

    pub fn choose<T: Copy, const N: usize>(self, all: [T; N]) -> T {
        all[self.pick % N]
    }

    pub fn has_sessions(self) -> bool {
        self.who >= 2
    }
}

impl Step {
    pub fn is_restart(step: Encoded) -> bool {
        step[0] >= 251
    }

    pub fn decode([code, who, pick, share, span, flags]: Encoded) -> Self {
        let access = [1, 2, 3, 3][usize::from(share % 4)];
        let deny = if share < 208 { 0 } else { share / 4 % 4 };
        let args = Args {
            who: usize::from(who) % CLIENTS,
            file: FILES[usize::from(who / 4 % 2)],
            owner: usize::from(who / 8 % 2),
            pick: pick.into(),
            share: Share::from_bits(access, deny.into()).unwrap(),
            range: bytes(u64::from(span) % BYTES, u64::from(span / 8) % BYTES),
            kind: [LockKind::Read, LockKind::Write][usize::from(span / 128)],
            manner: match who / 16 {
                0..=8 => Manner::Plain,
                9..=10 => Manner::Nonblocking,
                11 => Manner::Repeated,
                12 => Manner::OutOfOrder,
                13 => Manner::LeftInFlight,
                14 => Manner::Dropped,
                _ => Manner::Uncached,
            },
            flags,
        };
        let request = |verb| Self::Request(verb, args);
        let manage = |verb| Self::Manage(verb, args);
        let change = |verb| Self::Surroundings(verb, args);
        match code / 4 {
            0..=11 => request(Request::Open),
            12..=13 => request(Request::Downgrade),
            14..=15 => request(Request::Close),
            16..=23 => request(Request::Lock),
            24..=25 => request(Request::Unlock),
            26 => request(Request::TestLock),
            27..=28 => request(Request::Free),
            29..=30 => request(Request::Io),
            31 => request(Request::SetAttributes),
            32 => request(Request::Remove),
            33 => request(Request::Return),
            34 => request(Request::DelegateDirectory),
            35 => request(Request::ChangeDirectory),
            36 => request(Request::Complete),
            37 => request(Request::Renew),
            38 => manage(Management::Introduce),
            39 => manage(Management::Confirm),
            40 => manage(Management::Bind),
            41 => manage(Management::Destroy),
            42 => manage(Management::CloseConnection),
            43 => manage(Management::BreakCallbacks),
            44..=48 => change(Change::Time),
            49 => change(Change::Storage),
            50 => change(Change::Background),
            51 => change(Change::Memory),
            52..=53 => change(Change::Exports),
            54 => change(Change::File),
            55 => change(Change::LocalProgram),
            56 => change(Change::Mirror),
            57 => change(Change::Evict),
            58 => change(Change::Recall),
            59 => change(Change::Revoke),
            60..=61 => change(Change::EndRequest),
            _ => change(Change::Inspect),
        }
    }
}

/// From the first step of a run.
pub struct Settings {
    features: u8,
    /// Which limits are so low that a few requests reach them.
    low_limits: u8,
    end: u8,
    damage: [u8; 2],
}

impl Settings {
    pub fn decode([_, features, low_limits, end, at, bits]: Encoded) -> Self {
        Self {
            features,
            low_limits: if features < 192 { 0 } else { low_limits },
            end,
            damage: [at, if end < 224 { 0 } else { bits }],
        }
    }

    /// Ends the last run by a crash or a planned stop, and starts the next from what that stored.
    pub fn restart(&self, server: &Server) -> Server {
        let stop = (!self.end.is_multiple_of(4)).then(|| server.stop(usize::MAX).to_bytes());
        let stop = stop.and_then(|mut it| PlannedStop::from_bytes(self.damaged(&mut it)));
        let mut records = server.records();
        for record in &mut records {
            self.damaged(&mut record.details);
        }
        let server = server.start(records, stop.unwrap_or_default(), |it| self.apply(it));
        match self.features % 32 == 31 {
            true => Server::around(StateManager::new(server.state.config().clone())),
            false => server,
        }
    }

    fn damaged<'a>(&self, stored: &'a mut [u8]) -> &'a [u8] {
        let [at, bits] = self.damage;
        if let Some(at) = usize::from(at).checked_rem(stored.len()) {
            stored[at] ^= bits;
        }
        stored
    }

    fn apply(&self, config: &mut Config) {
        let usual = Config::new(config.epoch, config.seed);
        let limit = |bit: u8, low, usual| match self.low_limits >> bit & 1 {
            1 => low,
            _ => usual,
        };
        config.early_grace = self.features & 3 != 0;
        config.mirror_locks = self.features & 4 == 0;
        config.defer_long_work = self.features & 8 == 0;
        config.max_delegations = limit(0, 2, usual.max_delegations);
        let (limits, usual) = (&mut config.limits, usual.limits);
        limits.clients = limit(1, 3, usual.clients);
        limits.unconfirmed_clients = limit(2, 1, usual.unconfirmed_clients);
        limits.sessions = limit(3, 1, usual.sessions);
        limits.owners = limit(4, 1, usual.owners);
        limits.opens = limit(5, 1, usual.opens);
        limits.locks = limit(6, 2, usual.locks);
    }
}
