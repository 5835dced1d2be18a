//! In place of Kerberos in a build without it. Neither type has any values.

use bytes::Bytes;

use crate::{Accepted, Error, Mechanism};

fn absent() -> Error {
    Error("this build lacks Kerberos; build it with `--features kerberos`".into())
}

pub enum Acceptor {}

impl Acceptor {
    pub fn new() -> Result<Self, Error> {
        Err(absent())
    }

    pub fn accept(&self, _: &[u8]) -> Result<Accepted, Error> {
        match *self {}
    }
}

pub enum Context {}

impl Context {
    pub(crate) fn initiate(_: &str, _: &str) -> Result<(Vec<u8>, crate::initiator::Finish), Error> {
        Err(absent())
    }
}

impl Mechanism for Context {
    fn sign(&self, _: &[u8]) -> Result<Bytes, Error> {
        match *self {}
    }

    fn verify(&self, _: &[u8], _: &[u8]) -> Result<(), Error> {
        match *self {}
    }

    fn encrypt(&self, _: &[u8]) -> Result<Bytes, Error> {
        match *self {}
    }

    fn decrypt(&self, _: &[u8]) -> Result<Bytes, Error> {
        match *self {}
    }
}
