//! RPCSEC_GSS: credentials, protected bodies and the sequence window, with a mechanism that an
//! attacker could satisfy, so that what follows its checks is reached too.
#![no_main]

use std::collections::HashSet;

use bytes::Bytes;
use nfs4_gss::{
    Error, GssCredential, InitResult, MAX_SEQUENCE, Mechanism, Seen, Window, protect, unprotect,
};
use nfs4_wire::{Decode, Encode, Reader, Writer};

struct Transparent;

impl Mechanism for Transparent {
    fn sign(&self, _: &[u8]) -> Result<Bytes, Error> {
        Ok(Bytes::new())
    }

    fn verify(&self, _: &[u8], _: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    fn encrypt(&self, message: &[u8]) -> Result<Bytes, Error> {
        Ok(Bytes::copy_from_slice(message))
    }

    fn decrypt(&self, message: &[u8]) -> Result<Bytes, Error> {
        self.encrypt(message)
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut window, mut accepted) = (Window::default(), HashSet::new());
    for &word in input.as_chunks().0 {
        let number = u32::from_be_bytes(word) % MAX_SEQUENCE;
        match window.record(number) {
            Seen::Never => assert!(accepted.insert(number)),
            Seen::Before => assert!(accepted.contains(&number)),
            Seen::TooOld => {}
        }
    }

    let mut reader = Reader::new(Bytes::copy_from_slice(input));
    let _ = reader.clone().get::<InitResult>();
    let Ok(credential) = reader.get::<GssCredential>() else {
        return;
    };
    assert_eq!(
        GssCredential::from_bytes(credential.to_bytes()).unwrap(),
        credential
    );
    if let Ok(body) = unprotect(&Transparent, &credential, reader) {
        let mut sealed = Writer::new();
        protect(&Transparent, &credential, &[body.rest()], &mut sealed).unwrap();
        assert_eq!(
            unprotect(&Transparent, &credential, Reader::new(sealed.into_bytes()))
                .unwrap()
                .rest(),
            body.rest()
        );
    }
});
