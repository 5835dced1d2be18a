//! The steps of a comparison. Paths start at the export, which is "".
//!
//! A request names its files by the handles that the client already has, however old they are.
//! A step that makes no sense by the time that it is taken does nothing.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Root,
    /// Runs the unprivileged server.
    Server,
    /// Has the same group as `Server`.
    Colleague,
    Stranger,
}

impl User {
    pub const ALL: [Self; 4] = [Self::Root, Self::Server, Self::Colleague, Self::Stranger];

    /// The uid and gid.
    pub fn ids(self) -> (u32, u32) {
        match self {
            Self::Root => (0, 0),
            Self::Server => (4000, 4000),
            Self::Colleague => (4001, 4000),
            Self::Stranger => (4002, 4002),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Request(User, Request),
    /// The number counts the open files, oldest first.
    OnOpen(usize, OnOpen),
    Local(Local),
    Event(Event),
}

#[derive(Clone, Debug)]
pub enum Request {
    Lookup(String),
    Getattr(String),
    List(String, BetweenPages),
    Open(String, Intent, OpenBy),
    Mkdir(String, u32),
    Remove(String),
    Rename(String, String),
    Link(String, String),
    Chmod(String, u32),
    Truncate(String, u64),
}

/// What is done to the files of one page of a listing before the next page is read.
#[derive(Clone, Copy, Debug)]
pub enum BetweenPages {
    Keep,
    Remove,
    RemoveLocally,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Read,
    Write,
    ReadWrite,
}

impl Intent {
    pub fn reads(self) -> bool {
        self != Self::Write
    }

    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

#[derive(Clone, Copy, Debug)]
pub enum OpenBy {
    Name,
    Handle,
    Create(u32),
    CreateNew(u32),
}

#[derive(Clone, Copy, Debug)]
pub enum OnOpen {
    Read,
    /// At this offset.
    Write(u64),
    Truncate(u64),
    Getattr,
    /// Of this one byte.
    Lock(u64, Lock),
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    Shared,
    Exclusive,
    Release,
}

/// A change that root makes on the server's machine.
#[derive(Clone, Debug)]
pub enum Local {
    Rename(String, String),
    Remove(String),
    /// Renames a new file onto the name.
    Replace(String),
    /// Removes the name if it exists, and then makes a file, which may get the same inode number.
    Recreate(String),
    Mkdir(String),
    Chmod(String, u32),
    Chown(String, User),
    Overwrite(String),
    /// Puts this many new files in a directory.
    Fill(String, usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// Uses the handles of all files that exist, and of some that are gone.
    UseEveryHandle,
    /// Compares what the server says about the file system with what it does.
    Describe,
    DropCaches,
    Restart,
    /// Mounts a tmpfs on a directory of the export and binds a file on another, or undoes that.
    ToggleInnerMounts,
    /// Mounts a tmpfs on the export for a while.
    Cover,
    /// Unmounts the export for a while. A plain unmount closes all files first.
    Away {
        lazily: bool,
        restart: bool,
    },
}
